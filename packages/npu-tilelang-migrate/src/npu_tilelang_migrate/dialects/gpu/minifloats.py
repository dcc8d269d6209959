"""Converts between float32 and the codes of the floats of 8 and 4 bits, in the scalars of the tile IR."""

from __future__ import annotations

import math

from npu_core import ir
from npu_tilelang_migrate.model.minifloats import Minifloat

_F32, _U32 = ir.DType.F32, ir.DType.U32
_MANTISSA_BITS, _BIAS, _EXPONENT_MASK = 23, 127, 0x7F800000


def encoded(builder: ir.Builder, value: ir.Expr, form: Minifloat) -> ir.Expr:
    """Adding a power of two whose last place is the format's step at this size rounds, and leaves a count of steps."""
    value = builder.let("value", ir.cast(value, _F32))
    size = builder.let("size", ir.minimum(ir.apply("abs", value), form.largest))
    dropped, least = _MANTISSA_BITS - form.mantissa_bits, _BIAS + 1 - form.bias << _MANTISSA_BITS
    binade = builder.let("binade", ir.maximum(ir.apply("and", ir.bitcast(size, _U32), _EXPONENT_MASK), least))
    power = binade + (dropped << _MANTISSA_BITS)
    steps = ir.bitcast(size + ir.bitcast(power, _F32), _U32) - power
    sign = ir.apply("and", ir.apply("shr", ir.bitcast(value, _U32), 32 - form.bits), form.sign_bit)
    code = sign + steps + ir.apply("shr", binade - least, dropped)
    return ir.cast(ir.select(ir.apply("ne", value, value), form.magnitude_mask, code), ir.DType.U8)


def decoded(builder: ir.Builder, code: ir.Expr, form: Minifloat) -> ir.Expr:
    code = builder.let("code", ir.cast(code, _U32))
    digits = builder.let("digits", ir.apply("and", code, form.magnitude_mask))
    moved = ir.apply("shl", digits, _MANTISSA_BITS - form.mantissa_bits) + (_BIAS - form.bias << _MANTISSA_BITS)
    is_subnormal = ir.apply("lt", digits, 1 << form.mantissa_bits)
    size = ir.select(is_subnormal, ir.cast(digits, _F32) * form.least, ir.bitcast(moved, _F32))
    size = ir.select(ir.apply("gt", digits, form.largest_code), math.nan, size)
    if form.has_infinity:
        size = ir.select(ir.apply("eq", digits, form.largest_code + 1), math.inf, size)
    size = builder.let("size", size)
    return ir.select(ir.apply("eq", code, digits), size, -size)
