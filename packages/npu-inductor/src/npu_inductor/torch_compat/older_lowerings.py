"""Corrects lowerings and decompositions that later releases have corrected themselves. Needed for torch 2.10 to 2.12.

Each function says what is wrong without it, and the tables say up to which release.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V, ops

from npu_core.torch_compat.release import TORCH

aten = torch.ops.aten


def corrected_lowerings() -> dict[Any, Callable[..., Any]]:
    """Lowerings for npu tensors, to use in place of Inductor's."""
    table: dict[Any, Callable[..., Any]] = {}
    if TORCH <= (2, 12):
        table[aten.as_strided.default] = _as_strided
        table[aten.as_strided_copy.default] = lambda *args, **kwargs: lowering.clone(_as_strided(*args, **kwargs))
        table[aten.gather.default] = _gather
        table[aten.embedding.default] = _embedding
    if TORCH <= (2, 11):
        comparisons = (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)
        table |= {packet.Scalar: _compare_with_rounded(packet.Scalar) for packet in comparisons}
    if TORCH <= (2, 10):
        table[aten.select_scatter.default] = _select_scatter
    return table


def corrected_decompositions() -> dict[Any, Callable[..., Any]]:
    """Wrappers that take torch's decomposition, and then the operator's arguments, for any device."""
    table: dict[Any, Callable[..., Any]] = {}
    if TORCH <= (2, 12):
        table[aten.narrow_copy.default] = _narrow_copy
    if TORCH <= (2, 10):
        table[aten.view_copy.dtype] = _view_copy
    return table


def _as_strided(x: Any, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    """Inductor takes no offset for 0 rather than for the view's own, and counts one from an input's first element."""
    is_view = isinstance(x.data, ir.BaseView)
    if storage_offset is not None:
        base = x.data.unwrap_view() if is_view else x
        storage_offset -= _offset_of_input(base.maybe_get_name())
    elif is_view and (layout := x.maybe_get_layout()) is not None:
        storage_offset = layout.offset
    return lowering.as_strided(x, size, stride, storage_offset)


def _offset_of_input(name: str | None) -> sympy.Expr:
    """Where an input of the graph starts in its storage. Any other buffer starts at 0."""
    for node in V.graph.graph.find_nodes(op="placeholder"):
        if V.graph.qualify_name(node.target) == name:
            offset = node.meta["val"].storage_offset()
            return sympy.Integer(offset) if isinstance(offset, int) else offset.node.expr
    return sympy.S.Zero


def _gather(x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    size = x.get_size()[dim] if x.get_size() else 1
    return lowering.lowerings[aten.gather.default](x, dim, _not_negative(index, size), sparse_grad=sparse_grad)


def _embedding(weight: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    checked = _not_negative(indices, weight.get_size()[0])
    return lowering.lowerings[aten.embedding.default](weight, checked, *args, **kwargs)


def _not_negative(index: Any, size: Any) -> Any:
    """Inductor counts a negative index from the end, where eager raises an error."""

    def check(value: Any) -> Any:
        return ops.index_expr(ops.indirect_indexing(value, size, wrap_neg=False), index.get_dtype())

    return lowering.make_pointwise(check)(index)


def _compare_with_rounded(operator: Any) -> Callable[[Any, Any], Any]:
    """Eager rounds the number to the tensor's dtype first, so a float16 that was filled with 0.1 equals 0.1."""

    def compare(x: Any, number: Any) -> Any:
        if x.get_dtype() in (torch.float16, torch.bfloat16) and isinstance(number, int | float):
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                number = torch.tensor(number, dtype=x.get_dtype(), device="cpu").item()
        return lowering.lowerings[operator](x, number)

    return compare


def _select_scatter(x: Any, source: Any, dim: int, index: Any) -> Any:
    """Inductor leaves out the cast of a source of another dtype."""
    return lowering.lowerings[aten.select_scatter.default](x, lowering.to_dtype(source, x.get_dtype()), dim, index)


def _narrow_copy(stock: Callable[..., Tensor], x: Tensor, *args: Any) -> Tensor:
    """The result is contiguous in eager, whatever the strides of `x`."""
    return stock(x, *args).contiguous() if x.device.type == "npu" else stock(x, *args)


def _view_copy(stock: Callable[..., Tensor], x: Tensor, dtype: torch.dtype) -> Tensor:
    """Inductor converts the values, where eager keeps the bits."""
    return x.clone().view(dtype) if x.device.type == "npu" else stock(x, dtype)
