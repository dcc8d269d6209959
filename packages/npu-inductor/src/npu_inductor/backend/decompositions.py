"""Mends torch's decompositions where they differ from the eager operators.

Inductor has one table for all devices, so each entry passes on what is not on the npu.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._inductor import decomposition

from npu_core.device import is_simulated
from npu_inductor.backend.index_checks import CHECKED_INDEX

Decomposition: TypeAlias = Callable[..., Any]

aten = torch.ops.aten


def register_decompositions() -> None:
    table: dict[Any, Decomposition] = decomposition.decompositions
    for operator in (aten.index_select.default, aten.index_add.default, aten.index_copy.default):
        table[operator] = _refusing_negative_indices(table[operator])
    if is_simulated():
        for name in ("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_functional"):
            operator = getattr(aten, name).default
            table[operator] = _with_the_cpus_statistics(table[operator])
        operator = aten._native_batch_norm_legit.no_stats
        table[operator] = _with_the_cpus_statistics(table[operator])
    decomposition.fast_random_decomps.cache_clear()


def _refusing_negative_indices(decompose: Decomposition) -> Decomposition:
    """torch decomposes these operators into plain indexing, which counts a negative index from the end."""

    def checking(x: Tensor, dim: int, index: Tensor, *args: Any, **kwargs: Any) -> Any:
        if index.device.type == "npu":
            index = CHECKED_INDEX(index, x.shape[dim] if x.dim() else 1)
        return decompose(x, dim, index, *args, **kwargs)

    return checking


def _with_the_cpus_statistics(decompose: Decomposition) -> Decomposition:
    """The simulated device's batch norm saves statistics as the CPU's does: none unless it is training."""

    def normalising(x: Tensor, *args: Any) -> Any:
        result, mean, scale, *running = decompose(x, *args)
        *_, is_training, _momentum, _eps = args
        if x.device.type == "npu" and not is_training:
            mean, scale = x.new_empty(0), x.new_empty(0)
        return result, mean, scale, *running

    return normalising
