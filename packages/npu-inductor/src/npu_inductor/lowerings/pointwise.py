"""The pointwise operators that Inductor would round in another way than eager."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import inductor_prims, lowering
from torch._inductor.virtualized import V, ops
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND

from npu_inductor.lowerings.table import Value, aten, lowers, prims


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


@lowers(aten._foreach_div.Scalar)
def _divide_each(tensors: Sequence[Value], divisor: Value) -> Value:
    return [_divide(tensor, divisor) for tensor in tensors]


@lowers(aten._foreach_div_.Scalar)
def _divide_each_in_place(tensors: Sequence[Value], divisor: Value) -> Value:
    return [lowering.mutate_to(tensor, _divide(tensor, divisor), unsafe_alias=True) for tensor in tensors]


@lowers(prims.convert_element_type.default)
def _convert(x: Value, dtype: torch.dtype) -> Value:
    """Inductor draws `rand` in float32 whatever its dtype, and rounding must not take it to 1."""
    source = V.graph.current_node.args[0]
    is_draw = isinstance(source, torch.fx.Node) and source.target is inductor_prims.random and source.args[2] == "rand"
    if not is_draw or dtype not in (torch.float16, torch.bfloat16):
        return None
    return lowering.to_dtype(_pointwise(ops.minimum, x, 1 - torch.finfo(dtype).eps / 2), dtype)
