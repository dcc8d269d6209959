"""Matrix products."""

from __future__ import annotations

import math

from npu_core import ir
from npu_core.ndarrays.products import product
from npu_core.ndarrays.value import AXES, NdArray
from npu_core.tracing.values import Value
from npu_triton import dtypes
from npu_triton.arithmetic import binary
from npu_triton.builtins import shapes
from npu_triton.builtins.arguments import require_choice
from npu_triton.conversion import as_dtype, bitcast, cast, to_tensor
from npu_triton.errors import CompilationError, UnsupportedLanguageConstruct
from npu_triton.values import Builtin, Emitter, Tensor

_FACTORS = (dtypes.int8, dtypes.float16, dtypes.bfloat16, dtypes.float32)
_SCALED_FORMATS = {"bf16": dtypes.bfloat16, "fp16": dtypes.float16, "e4m3": dtypes.float8e4nv, "e5m2": dtypes.float8e5}
_SCALED_GROUP = 32
_NAN_SCALE = 0xFF


@Builtin
def dot(
    out: Emitter,
    input: Value,
    other: Value,
    acc: Value = None,
    input_precision: Value = None,
    allow_tf32: Value = None,
    max_num_imprecise_acc: Value = None,
    out_dtype: Value = dtypes.float32,
) -> Tensor:
    """There is no smallest size. Products are exact in float32, also where "hf32" lets the chip round its factors."""
    left, right = to_tensor(out, input), to_tensor(out, other)
    require_choice(input_precision, "input_precision", None, "ieee", "hf32", "tf32")
    if not 2 <= len(left.shape) == len(right.shape) or (*left.shape[:-2], left.shape[-1]) != right.shape[:-1]:
        raise shapes.shape_error(f"{left.describe()} cannot be multiplied by {right.describe()}", "[m, k] takes [k, n]")
    if left.dtype.is_fp8() and right.dtype.is_fp8():
        left, right = cast(out, left, dtypes.float16), cast(out, right, dtypes.float16)
    if left.dtype != right.dtype or left.dtype not in _FACTORS or as_dtype(out_dtype).is_bf16():
        message = f"`dot` cannot multiply {left.dtype} by {right.dtype} into {out_dtype}"
        hint = f"both factors need the same one of {', '.join(map(str, _FACTORS))}; cast the result afterwards"
        raise CompilationError(message, hint=hint, kind="WRONG_DTYPE")
    result = Tensor.of(product(out, left.array, right.array)).checked()
    if left.dtype.is_fp16() and as_dtype(out_dtype).is_fp16():
        result = cast(out, result, dtypes.float16)
    return _added(out, acc, result)


@Builtin
def dot_scaled(
    out: Emitter,
    lhs: Value,
    lhs_scale: Value,
    lhs_format: Value,
    rhs: Value,
    rhs_scale: Value,
    rhs_format: Value,
    acc: Value = None,
    fast_math: Value = False,
    lhs_k_pack: Value = True,
    rhs_k_pack: Value = True,
    out_dtype: Value = dtypes.float32,
) -> Tensor:
    """Each 32 elements along k are scaled by a power of two."""
    left = _scaled(out, lhs, lhs_scale, lhs_format, fast_math)
    right = shapes.trans.lower(out, _scaled(out, shapes.trans.lower(out, rhs), rhs_scale, rhs_format, fast_math))
    return _added(out, acc, cast(out, dot.lower(out, left, right), as_dtype(out_dtype)))


def _scaled(out: Emitter, value: Value, scale: Value, format: Value, fast_math: Value) -> Tensor:
    if format not in _SCALED_FORMATS:
        hint = f"it has {', '.join(_SCALED_FORMATS)}"
        raise UnsupportedLanguageConstruct(f"the toolkit does not have `dot_scaled` of {format!r}", hint=hint)
    factor = cast(out, bitcast(out, value, _SCALED_FORMATS[format]), dtypes.float32)
    if scale is None:
        return factor
    scales, last = to_tensor(out, scale), len(factor.shape) - 1
    if scales.shape != (*factor.shape[:-1], max(factor.shape[-1] // _SCALED_GROUP, 1)) or not scales.dtype.is_int():
        raise shapes.shape_error(f"{scales.describe()} cannot hold the scales of {factor.describe()}")

    def power(scale: ir.Expr) -> ir.Expr:
        # The code is an exponent with a bias of 127. With 16-bit factors, Triton-Ascend takes an int8 as it is.
        code = ir.apply("and", ir.cast(scale, ir.DType.I32), _NAN_SCALE)
        is_biased = _SCALED_FORMATS[format].is_fp8() or scales.dtype.is_int_unsigned()
        value = ir.apply("exp2", ir.cast(code - 127 if is_biased else scale, ir.DType.F32))
        return value if fast_math else ir.select(ir.apply("eq", code, _NAN_SCALE), math.nan, value)

    powers = out.computed(out.apply(power, scales.array))
    repeated: NdArray = powers.viewed(factor.shape, (*AXES[:last], AXES[last] // _SCALED_GROUP))
    return binary(out, "mul", factor, Tensor.of(repeated))


def _added(out: Emitter, acc: Value, result: Tensor) -> Tensor:
    if acc is None:
        return result
    total = to_tensor(out, acc)
    if (total.shape, total.dtype) != (result.shape, result.dtype):
        raise CompilationError(
            f"`acc` is {total.describe()}, and the product is {result.describe()}", kind="WRONG_DTYPE"
        )
    return binary(out, "add", total, result)
