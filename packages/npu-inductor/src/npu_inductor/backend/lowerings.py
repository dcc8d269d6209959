"""The lowerings that differ from Inductor's own on the npu. One that returns None leaves the operator to Inductor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import sympy
import torch
from torch._inductor import inductor_prims, ir, lowering
from torch._inductor.virtualized import V, ops
from torch._ops import OpOverload
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, canonicalize_dims, get_computation_dtype
from torch.utils._sympy.functions import Max

Value: TypeAlias = Any
"""A tensor of Inductor's IR, or a number."""
Axes: TypeAlias = Sequence[int] | int | None
F = TypeVar("F", bound=Callable[..., Any])

aten, prims = torch.ops.aten, torch.ops.prims

LOWERINGS: dict[OpOverload, Callable[..., Any]] = {}


def lowers(*operators: OpOverload) -> Callable[[F], F]:
    def register(function: F) -> F:
        LOWERINGS.update(dict.fromkeys(operators, function))
        return function

    return register


def stock(operator: OpOverload, *args: Value, **kwargs: Value) -> Value:
    return lowering.lowerings[operator](*args, **kwargs)


def _pointwise(function: Callable[..., Any], *args: Value) -> Value:
    """`function` of floats, after broadcasting and type promotion."""
    promoted, _ = lowering.transform_args(list(args), {}, True, ELEMENTWISE_TYPE_PROMOTION_KIND.INT_TO_FLOAT, False)
    return lowering.make_pointwise(function)(*promoted)


def _is_float(value: Value) -> bool:
    return not (lowering.is_integer_type(value) or lowering.is_boolean_type(value))


@lowers(aten.div.Tensor, aten.div.Scalar, aten.true_divide.Tensor, aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    """Inductor multiplies by a constant divisor's reciprocal, after which 49 / 49 is not 1."""
    if rounding_mode and not (_is_float(a) or _is_float(b)):
        return None
    if rounding_mode == "floor":
        return _pointwise(ops.floordiv, a, b)
    if rounding_mode == "trunc":
        return _pointwise(lambda x, y: ops.trunc(ops.truediv(x, y)), a, b)
    if isinstance(b, int | float) and abs(math.frexp(b)[0]) == 0.5 and 2.0**-64 < abs(b) < 2.0**64:
        return _pointwise(ops.mul, a, 1 / b)
    return _pointwise(ops.truediv, a, b)


@lowers(prims.convert_element_type.default)
def _convert(x: Value, dtype: torch.dtype) -> Value:
    """Inductor draws `rand` in float32 whatever its dtype, and rounding must not take it to 1."""
    source = V.graph.current_node.args[0]
    is_draw = isinstance(source, torch.fx.Node) and source.target is inductor_prims.random and source.args[2] == "rand"
    if not is_draw or dtype not in (torch.float16, torch.bfloat16):
        return None
    return lowering.to_dtype(_pointwise(ops.minimum, x, 1 - torch.finfo(dtype).eps / 2), dtype)


def _axes(x: Value, dim: Axes) -> list[int]:
    rank = len(x.get_size())
    named = [dim] if isinstance(dim, int) else list(dim or range(rank))
    return list(canonicalize_dims(rank, named)) if rank else []


def _average(x: Value, axes: list[int], keepdim: bool, correction: float = 0) -> Value:
    total = stock(aten.sum.dim_IntList, x, axes, keepdim)
    count = sympy.prod(x.get_size()[axis] for axis in axes) - sympy.sympify(correction)
    count = Max(count, 0) if correction else count
    return lowering.make_pointwise(lambda value: ops.truediv(value, ops.index_expr(count, torch.float32)))(total)


@lowers(aten.mean.default, aten.mean.dim)
def _mean(x: Value, dim: Axes = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Value:
    dtype = dtype or x.get_dtype()
    wide = lowering.to_dtype(x, get_computation_dtype(dtype))
    return lowering.to_dtype(_average(wide, _axes(x, dim), keepdim), dtype)


@lowers(aten.var_mean.correction)
def _var_mean(x: Value, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False) -> Value:
    """In two passes, which is as accurate as Welford's update and needs only sums."""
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


def _extreme_and_position(reduction: OpOverload, x: Value, dim: int | None, keepdim: bool) -> tuple[Value, Value]:
    """The first position that holds the extreme. A NaN is the extreme wherever there is one."""
    axes, size = _axes(x, dim), x.get_size()
    extreme = stock(reduction, x, axes, True)
    values, extremes = x.make_loader(), stock(aten.expand.default, extreme, size).make_loader()

    def candidate(index: Sequence[sympy.Expr]) -> Any:
        value, position = values(index), sympy.S.Zero
        for axis in axes:
            position = position * size[axis] + index[axis]
        # The extreme is rounded if it passes through memory.
        is_extreme = ops.eq(ops.to_dtype(value, x.get_dtype()), ops.to_dtype(extremes(index), x.get_dtype()))
        if x.get_dtype().is_floating_point:
            is_extreme = ops.logical_or(is_extreme, ops.isnan(value))
        beyond = ops.constant(torch.iinfo(torch.int64).max, torch.int64)
        return ops.where(is_extreme, ops.index_expr(position, torch.int64), beyond)

    candidates = ir.Pointwise.create(device=x.get_device(), dtype=torch.int64, inner_fn=candidate, ranges=size)
    position = stock(aten.amin.default, candidates, axes, keepdim)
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
