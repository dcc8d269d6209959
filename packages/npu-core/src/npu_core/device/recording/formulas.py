"""Makes one task of a call of one of torch_npu's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from npu_core.device.inside_kernel import inside_kernel
from npu_core.device.recording import streams
from npu_core.device.recording.capture import UpdatableCall, capture_of
from npu_core.device.recording.events import Flag
from npu_core.device.recording.tasks import Accesses, StreamId, Task, freeze, hold
from npu_core.storage_formats import share_label
from npu_core.torch_compat.schemas import tree_leaves, tree_map_only

_UPDATABLE = {
    "npu_fused_infer_attention_score",
    "npu_fused_infer_attention_score_v2",
    "_npu_paged_attention",
    "npu_multi_head_latent_attention",
}
"""The operators that `auto_dispatch_capture` prepares for updates, by torch_npu's `_npugraph_handlers`."""


def record_formula(
    stream: StreamId,
    name: str,
    formula: Callable[..., Any],
    meta_kernel: Callable[..., Any],
    arguments: dict[str, Any],
    accesses: Accesses,
) -> Any:
    """Record a call, and return the tensors that each run of its task fills."""
    results, made = _allocate_results(meta_kernel, arguments, stream.device)
    frozen = freeze(arguments)
    # A result that is an argument needs no copy.
    held = {tensor: hold(tensor) for tensor in made}
    targets = [held.get(leaf) if isinstance(leaf, Tensor) else leaf for leaf in tree_leaves(results)]

    def run() -> None:
        for target, result in zip(targets, tree_leaves(formula(**frozen)) or [None], strict=True):
            _store(name, result, target)

    capture = capture_of(stream)
    if capture and capture.updates_attention and name.partition("::")[2].partition(".")[0] in _UPDATABLE:
        call = UpdatableCall(frozen, Flag())
        capture.recording.updatable.append(call)
        streams.give(stream, call.flag.taking())
    streams.give(stream, Task(name, run), Accesses(accesses.reads, [*accesses.writes, *made]))
    return results


def _allocate_results(
    meta_kernel: Callable[..., Any], arguments: dict[str, Any], device: int
) -> tuple[Any, list[Tensor]]:
    """The results, and those of them that are new. An `out=` gets the size that the meta kernel gives it."""
    twins: dict[Tensor, Tensor] = {}
    made: list[Tensor] = []

    def to_meta(tensor: Tensor) -> Tensor:
        if tensor.is_cpu:
            return tensor
        twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        share_label(tensor, twin)
        twins[twin] = tensor
        return twin

    def to_device(result: Tensor) -> Tensor:
        if result in twins:
            return twins[result]
        made.append(torch.empty_like(result, device=torch.device("npu", device)))
        return made[-1]

    with inside_kernel():
        predicted = meta_kernel(**tree_map_only(Tensor, to_meta, arguments))
    for twin, tensor in twins.items():
        if twin.shape != tensor.shape:
            tensor.resize_(twin.shape)
    return tree_map_only(Tensor, to_device, predicted), made


def _store(name: str, result: Any, target: Any) -> None:
    if isinstance(target, Tensor) and target.shape == result.shape:
        target.copy_(result)
    elif isinstance(target, Tensor) or (target is not None and target != result):
        found, captured = (tuple(x.shape) if isinstance(x, Tensor) else x for x in (result, target))
        raise RuntimeError(
            f"{name} cannot be part of a graph with these arguments: it tells the host {found}, and the capture has "
            f"gone on with {captured}"
        )
