"""Means, variances, products and the positions of extremes, from the four reductions that kernels have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V, ops
from torch._ops import OpOverload
from torch._prims_common import canonicalize_dims, get_computation_dtype
from torch.utils._sympy.functions import Max

from npu_inductor.lowerings.table import Value, aten, lowers, prims, stock

Axes: TypeAlias = Sequence[int] | int | None


def _axes(x: Value, dim: Axes) -> list[int]:
    rank = len(x.get_size())
    named = [dim] if isinstance(dim, int) else list(dim or range(rank))
    return list(canonicalize_dims(rank, named)) if rank else []


def _average(x: Value, axes: list[int], keepdim: bool, correction: float = 0) -> Value:
    total = stock(aten.sum.dim_IntList, x, axes, keepdim)
    count = sympy.prod(x.get_size()[axis] for axis in axes) - sympy.sympify(correction)
    count = Max(count, sympy.S.Zero) if correction else count
    return lowering.make_pointwise(lambda value: ops.truediv(value, ops.index_expr(count, torch.float32)))(total)


@lowers(aten.mean.default, aten.mean.dim)
def _mean(x: Value, dim: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Value:
    dtype = dtype or x.get_dtype()
    wide = lowering.to_dtype(x, get_computation_dtype(dtype))
    return lowering.to_dtype(_average(wide, _axes(x, dim), keepdim), dtype)


@lowers(aten.var_mean.correction)
def _var_mean(x: Value, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False) -> Value:
    """It takes two sweeps, which is as accurate as Welford's update and needs only sums."""
    axes, wide = _axes(x, dim), lowering.to_dtype(x, torch.float32)
    mean = _average(wide, axes, keepdim=True)
    deviation = stock(aten.sub.Tensor, wide, mean)
    squares = stock(aten.mul.Tensor, deviation, deviation)
    variance = _average(squares, axes, keepdim, 1 if correction is None else correction)
    mean = mean if keepdim else stock(aten.squeeze.dims, mean, axes)
    return lowering.to_dtype(variance, x.get_dtype()), lowering.to_dtype(mean, x.get_dtype())


@lowers(aten.var.correction)
def _var(x: Value, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False) -> Value:
    return _var_mean(x, dim, correction=correction, keepdim=keepdim)[0]


@lowers(prims.var.default)
def _prims_var(x: Value, dims: Axes, correction: float | None = 1, *, output_dtype: torch.dtype | None = None) -> Value:
    return lowering.to_dtype(_var(x, dims, correction=correction), output_dtype or x.get_dtype())


@lowers(aten.prod.default, aten.prod.dim_int)
def _product(x: Value, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Value:
    """A zero among finite factors gives zero, even where a part of the product has overflowed before the two meet."""
    dtype = dtype or x.get_dtype()
    if not dtype.is_floating_point or 0 in x.get_size():
        return None

    def rank(factor: Any) -> Any:
        is_finite = ops.lt(ops.abs(factor), ops.constant(math.inf, dtype))
        is_zero = ops.eq(factor, ops.constant(0, dtype))
        return ops.where(is_finite, ops.to_dtype(is_zero, dtype), ops.constant(2, dtype))

    def restore_zero(product: Any, highest_rank: Any) -> Any:
        is_lost = ops.logical_and(ops.isnan(product), ops.eq(highest_rank, ops.constant(1, dtype)))
        return ops.where(is_lost, ops.constant(0, dtype), product)

    factors, axes = lowering.to_dtype(x, dtype), _axes(x, dim)
    highest_rank = lowering.make_reduction("max")(lowering.make_pointwise(rank)(factors), axes, keepdim)
    return lowering.make_pointwise(restore_zero)(lowering.prod(factors, axes, keepdim), highest_rank)


def holds_extreme(value: Any, extreme: Any, dtype: torch.dtype) -> Any:
    """Whether an element is the extreme or a NaN. Both are rounded, as an extreme that was stored has been."""
    is_equal = ops.eq(ops.to_dtype(value, dtype), ops.to_dtype(extreme, dtype))
    return ops.logical_or(is_equal, ops.isnan(value)) if dtype.is_floating_point else is_equal


def _extreme_and_position(reduction: OpOverload, x: Value, dim: int | None, keepdim: bool) -> tuple[Value, Value]:
    """The first position that holds the extreme. A NaN is the extreme wherever there is one."""
    axes, size = _axes(x, dim), x.get_size()
    extreme = stock(reduction, x, axes, True)
    values, extremes = x.make_loader(), stock(aten.expand.default, extreme, size).make_loader()
    # Positions of 32 bits take half the vectors, where they surely suffice.
    fits = V.graph.sizevars.statically_known_lt(sympy.prod(size[axis] for axis in axes), torch.iinfo(torch.int32).max)
    dtype = torch.int32 if fits else torch.int64

    def candidate(index: Sequence[sympy.Expr]) -> Any:
        position = sympy.S.Zero
        for axis in axes:
            position = position * size[axis] + index[axis]
        is_extreme = holds_extreme(values(index), extremes(index), x.get_dtype())
        beyond = ops.constant(torch.iinfo(dtype).max, dtype)
        return ops.where(is_extreme, ops.index_expr(position, dtype), beyond)

    candidates = ir.Pointwise.create(device=x.get_device(), dtype=dtype, inner_fn=candidate, ranges=size)
    position = lowering.to_dtype(stock(aten.amin.default, candidates, axes, keepdim), torch.int64)
    return extreme if keepdim else stock(aten.squeeze.dims, extreme, axes), position


@lowers(aten.max.dim)
def _max(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return _extreme_and_position(aten.amax.default, x, dim, keepdim)


@lowers(aten.min.dim)
def _min(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return _extreme_and_position(aten.amin.default, x, dim, keepdim)


@lowers(aten.argmax.default)
def _argmax(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return _max(x, dim, keepdim)[1]


@lowers(aten.argmin.default)
def _argmin(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return _min(x, dim, keepdim)[1]
