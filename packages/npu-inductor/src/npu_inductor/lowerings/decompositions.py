"""Mends torch's decompositions where they differ from the eager operators.

Inductor has one table for all devices, so each entry passes on what is not on the npu.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._inductor import decomposition
from torch._ops import OpOverload

from npu_core.device import is_simulated
from npu_inductor.lowerings.index_checks import CHECKED_INDEX
from npu_inductor.lowerings.table import aten

Decomposition: TypeAlias = Callable[..., Any]

_NORMALISATIONS = (
    aten._batch_norm_with_update.default,
    aten._batch_norm_with_update_functional.default,
    aten._native_batch_norm_legit.default,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional.default,
    aten.native_batch_norm.default,
    aten.native_layer_norm.default,
)


def register_decompositions() -> None:
    table: dict[Any, Decomposition] = decomposition.decompositions
    for operator in (aten.index_select.default, aten.index_add.default, aten.index_copy.default):
        table[operator] = _refusing_negative_indices(table[operator])
    for operator in (aten.index_fill.int_Scalar, aten.index_fill.int_Tensor):
        table[operator] = _wrapping_negative_indices(table[operator])
    if is_simulated():
        for operator in _NORMALISATIONS:
            table[operator] = _with_the_cpus_statistics(operator, table[operator])
    decomposition.fast_random_decomps.cache_clear()


def _refusing_negative_indices(decompose: Decomposition) -> Decomposition:
    """torch decomposes these operators into plain indexing, which counts a negative index from the end."""

    def checking(x: Tensor, dim: int, index: Tensor, *args: Any, **kwargs: Any) -> Any:
        if index.device.type == "npu":
            index = CHECKED_INDEX(index, _size(x, dim))
        return decompose(x, dim, index, *args, **kwargs)

    return checking


def _wrapping_negative_indices(decompose: Decomposition) -> Decomposition:
    """`index_fill` takes them, but torch decomposes it into `index_copy`, which does not."""

    def wrapping(x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
        if index.device.type == "npu":
            size = _size(x, dim)
            index = torch.where((index < 0) & (index >= -size), index + size, index)
        return decompose(x, dim, index, value)

    return wrapping


def _size(x: Tensor, dim: int) -> int:
    return x.shape[dim] if x.dim() else 1


def _with_the_cpus_statistics(operator: OpOverload, decompose: Decomposition) -> Decomposition:
    """The simulated device saves statistics as the CPU does: in the parameters' dtype, and only when training."""
    names = [argument.name for argument in operator._schema.arguments[1:]]

    def normalising(x: Tensor, *args: Any) -> Any:
        results = decompose(x, *args)
        if x.device.type != "npu":
            return results
        result, mean, scale, *others = results
        dtype = next((arg.dtype for arg in args if isinstance(arg, Tensor)), x.dtype)
        if dict(zip(names, args, strict=True)).get("training", True):
            return result, mean.to(dtype), scale.to(dtype), *others
        return result, x.new_empty(0, dtype=dtype), x.new_empty(0, dtype=dtype), *others

    return normalising
