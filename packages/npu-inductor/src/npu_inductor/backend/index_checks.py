"""Operators that refuse a negative index. torch decomposes them into plain indexing, which counts it from the end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import Tensor
from torch._inductor import decomposition, lowering
from torch._inductor.virtualized import ops

from npu_inductor.backend.lowerings import Value, aten, lowers

_STRICT = (aten.index_select.default, aten.index_add.default, aten.index_copy.default)


@torch.library.custom_op("npu_inductor::checked_index", mutates_args=())
def _checked(index: Tensor, size: int) -> Tensor:
    outside = index[(index < 0) | (index >= size)]
    if len(outside):
        raise IndexError(f"index {int(outside[0])} is out of bounds for a dimension of size {size}")
    return index.clone()


@_checked.register_fake
def _result(index: Tensor, size: int) -> Tensor:
    return torch.empty_like(index)


@lowers(torch.ops.npu_inductor.checked_index.default)
def _lower(index: Value, size: sympy.Expr) -> Value:
    def check(value: Any) -> Any:
        return ops.index_expr(ops.indirect_indexing(value, size, wrap_neg=False), index.get_dtype())

    return lowering.make_pointwise(check)(index)


def register_index_checks() -> None:
    """Inductor has one table of decompositions for all devices, so each entry passes on what is not on the npu."""
    table: dict[Any, Callable[..., Any]] = decomposition.decompositions
    table.update({operator: _strictly(table[operator]) for operator in _STRICT})
    decomposition.fast_random_decomps.cache_clear()


def _strictly(decompose: Callable[..., Any]) -> Callable[..., Any]:
    def checking(x: Tensor, dim: int, index: Tensor, *args: Any, **kwargs: Any) -> Any:
        if index.device.type == "npu":
            index = torch.ops.npu_inductor.checked_index(index, x.shape[dim] if x.dim() else 1)
        return decompose(x, dim, index, *args, **kwargs)

    return checking
