"""Sends a call to the eager graph if its tensors lie in memory in a way that the compiled one was not made for.

Dynamo's guards hold sizes and strides, but neither storage offsets nor which tensors overlap.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from npu_core.base.logs import log
from npu_core.torch_compat.renamed import address_for_reading
from npu_inductor.torch_compat.compiled_wrappers import wrap_compiled


def log_eager(reason: str) -> None:
    log.warning(f"A graph runs eagerly, because {reason}.")


def graph_inputs(model: torch.nn.Module, example: Sequence[Any]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A function from a call's arguments to AOTAutograd's inputs.

    Those start with the tensors that the graph holds itself, such as an optimizer's state, and have no lists.
    """
    named = (*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False))
    held = [tensor for _, tensor in named]
    is_nested = any(isinstance(value, list | tuple | dict) for value in example)
    return lambda args: [*held, *(pytree.tree_leaves(args) if is_nested else args)]


def guard_calls(
    compiled: Callable[..., Any],
    eager: Callable[..., Any],
    inputs_of: Callable[[Sequence[Any]], Sequence[Any]],
    written: Sequence[int],
    offsets: dict[int, int],
) -> Callable[..., Any]:
    """`written` has the positions of the inputs that the graph writes, and `offsets` the offsets that it depends on."""
    if not written and not offsets:
        return compiled
    log_once, positions = functools.cache(log_eager), frozenset(written)

    def reason_for_eager(args: Sequence[Any]) -> str | None:
        if positions and _may_share_storage(args) and _writes_overlap(args, positions):
            return "it writes to an argument that overlaps another"
        if any(_may_overlap_itself(tensor) for _, tensor in _plain_tensors([args[at] for at in positions])):
            return "it writes to a tensor whose elements share memory"
        if any(args[at].storage_offset() != offset for at, offset in offsets.items()):
            return "it uses `as_strided`, and an argument's storage offset has changed"
        if offsets and any(_is_part_of_its_storage(args[at]) for at in positions):
            return "it uses `as_strided`, and writes to an argument that is part of a larger tensor"
        return None

    def call(*args: Any) -> Any:
        if (reason := reason_for_eager(inputs_of(args))) is None:
            return compiled(*args)
        log_once(reason)
        return eager(*args)

    return wrap_compiled(call, compiled)


def _is_part_of_its_storage(tensor: Tensor) -> bool:
    """`as_strided` can then reach elements that are not the argument's, and the graph knows nothing of those."""
    return tensor.nbytes < tensor.untyped_storage().nbytes()


def _may_overlap_itself(tensor: Tensor) -> bool:
    """Whether a dimension steps by less than those with smaller strides span, as after `expand` or `unfold`."""
    if tensor.is_contiguous():
        return False
    span = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += (size - 1) * stride
    return False


def _may_share_storage(args: Sequence[Any]) -> bool:
    """Whether two arguments have one storage. This quick test spares nearly all calls the exact one."""
    storages = [torch._C._storage_id(tensor) for _, tensor in _plain_tensors(args)]  # type: ignore[attr-defined]
    return len(set(storages)) < len(storages)


def _writes_overlap(args: Sequence[Any], written: frozenset[int]) -> bool:
    tensors = [(address_for_reading(tensor), at, tensor) for at, tensor in _plain_tensors(args) if tensor.numel()]
    unfinished: list[tuple[int, int, Tensor]] = []
    for start, at, tensor in sorted(tensors, key=operator.itemgetter(0)):
        unfinished = [earlier for earlier in unfinished if earlier[0] > start]
        for _, other_at, other in unfinished:
            if (at in written or other_at in written) and not _interleave(other, tensor):
                return True
        unfinished.append((start + _byte_span(tensor), at, tensor))
    return False


def _interleave(left: Tensor, right: Tensor) -> bool:
    """Whether two tensors keep to different parts of each row, for some length of a row, as the parts of a split do."""
    distance = address_for_reading(right) - address_for_reading(left)
    rows = (stride * left.itemsize for stride in left.stride() if stride)
    return any(_byte_span(left, row) <= distance % row <= row - _byte_span(right, row) for row in rows)


def _byte_span(tensor: Tensor, row: int | None = None) -> int:
    """The bytes from a tensor's start to its end, without the dimensions that step by whole rows."""
    steps = zip(tensor.shape, (stride * tensor.itemsize for stride in tensor.stride()), strict=True)
    return tensor.itemsize + sum((size - 1) * step for size, step in steps if row is None or step % row)


def _plain_tensors(args: Sequence[Any]) -> Iterator[tuple[int, Tensor]]:
    for at, value in enumerate(args):
        if type(value) is not Tensor and is_traceable_wrapper_subclass(value):
            parts = [getattr(value, name) for name in value.__tensor_flatten__()[0]]
            yield from ((at, tensor) for _, tensor in _plain_tensors(parts))
        elif isinstance(value, Tensor) and value.layout is torch.strided:
            yield at, value
