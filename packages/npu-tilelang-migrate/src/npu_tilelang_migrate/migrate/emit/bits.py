"""Gets at the bits of floats, and makes floats of bits, by exact arithmetic.

npuir has no bit cast: the compiler drops the result of `T.vbitcast`. So a logarithm finds the exponent, and a product
with a power of two shows the mantissa. Neither step depends on the last bits of `T.vln` or `T.vexp`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from npu_core import ir
from npu_tilelang_migrate.migrate.transform.storage import ORDERINGS, from_bits, of_unsigned, to_bits
from npu_tilelang_migrate.model.minifloats import MINIFLOATS, Minifloat

_F32, _I32 = ir.DType.F32, ir.DType.I32
_IEEE = {
    "float32": Minifloat(32, 23, 127, 0x7F7FFFFF, has_infinity=True),
    "float16": Minifloat(16, 10, 15, 0x7BFF, has_infinity=True),
}
_LN2 = math.log(2)


def _power_of_two(whole: ir.Expr, factor: int = 1, offset: int = 0) -> ir.Expr:
    """`2 ** (whole * factor + offset)`, for a normal result. Rounding to bfloat16 removes the error of `exp`.

    The estimate is made a little too large, so that the least power is never a subnormal on the way.
    """
    estimate = ir.apply("exp", whole * (factor * _LN2) + (offset * _LN2 + 2**-10))
    return ir.cast(ir.cast(estimate, ir.DType.BF16), _F32)


def _exponent(size: ir.Expr, form: Minifloat, lower_by: float = 0.0) -> ir.Expr:
    """Near a power of two it may be off by one. Subnormals have the exponent of the least normal number."""
    estimate = ir.apply("log", size) * (1 / _LN2)
    return ir.maximum(ir.apply("floor", estimate - lower_by if lower_by else estimate), 1.0 - form.bias)


def _with_sign_of(value: ir.Expr, digits: ir.Expr, form: Minifloat) -> ir.Expr:
    """As a signed integer. The reciprocal shows the sign of a zero, and NaN gets the bits that the GPU's has."""
    signed = ir.select(ir.apply("lt", value + 1.0 / value, 0.0), digits + -form.sign_bit, digits)
    return ir.select(ir.apply("eq", value, value), signed, form.magnitude_mask)


def _nearest_code(form: Minifloat, value: ir.Expr) -> ir.Expr:
    """Where the exponent is off by one, the number rounds to the same power of two in the steps of either."""
    size = ir.minimum(ir.apply("abs", value), form.largest)
    exponent, steps_in_binade = _exponent(size, form), 1 << form.mantissa_bits
    steps = ir.apply("round", size * _power_of_two(exponent, -1, form.mantissa_bits))
    return _with_sign_of(value, (exponent + (form.bias - 1)) * steps_in_binade + steps, form)


def _value_of_code(form: Minifloat, code: ir.Expr) -> ir.Expr:
    is_negative, steps_in_binade = ir.apply("lt", code, 0.0), 1 << form.mantissa_bits
    digits = ir.select(is_negative, code + form.sign_bit, code)
    doublings = ir.apply("relu", ir.apply("floor", digits * (1 / steps_in_binade)) - 1.0)
    size = (digits - doublings * steps_in_binade) * _power_of_two(doublings, 1, 1 - form.bias - form.mantissa_bits)
    size = _with_specials(digits, size, form)
    return ir.select(is_negative, size * -1.0, size)


def _with_specials(digits: ir.Expr, size: ir.Expr, form: Minifloat) -> ir.Expr:
    if form.largest_code < form.magnitude_mask:
        size = ir.select(ir.apply("gt", digits, form.largest_code), math.nan, size)
    return ir.select(ir.apply("eq", digits, form.largest_code + 1), math.inf, size) if form.has_infinity else size


def _exact_bits(form: Minifloat, value: ir.Expr) -> ir.Expr:
    """The exponent is taken too low by at most one, which leaves a factor below 4.

    The code grows with that factor at one rate up to 2, and at half of it from there. Infinity follows the largest.
    """
    size = ir.apply("abs", value)
    exponent = ir.minimum(_exponent(size, form, lower_by=0.5), form.bias - 1.0)
    factor = ir.minimum(size * _power_of_two(exponent, -1), 4.0)
    fraction = ir.minimum(factor - 1.0, factor * 0.5) * (1 << form.mantissa_bits)
    digits = ir.cast(exponent + form.bias, _I32) * (1 << form.mantissa_bits) + ir.cast(fraction, _I32)
    return _with_sign_of(value, digits, form)


def _value_of_bits(form: Minifloat, bits: ir.Expr) -> ir.Expr:
    digits = ir.apply("and", bits, form.magnitude_mask)
    field = ir.maximum(ir.apply("shr", digits, form.mantissa_bits), 1)
    factor = ir.cast(digits - (field - 1) * (1 << form.mantissa_bits), _F32) * 2.0**-form.mantissa_bits
    size = _with_specials(digits, factor * _power_of_two(ir.cast(field, _F32), 1, -form.bias), form)
    return ir.select(ir.apply("eq", ir.apply("and", bits, form.sign_bit), 0), size, size * -1.0)


def _shifted_without_sign(bits: ir.Expr, count: ir.Expr) -> ir.Expr:
    """A shift to the right that brings zeros in."""
    width, shifted = bits.dtype.bits, ir.apply("shr", bits, count)
    if (known := ir.static(count)) is not None:
        return ir.apply("and", shifted, (1 << max(width - known, 0)) - 1) if known else bits
    copies_of_sign = ir.apply("shl", ir.apply("shr", ir.const(1 << width - 1, bits.dtype), count), 1)
    return ir.apply("and", shifted, ir.apply("not", copies_of_sign))


def _ordered_without_sign(op: str, *values: ir.Expr) -> ir.Expr:
    """With their top bits flipped, signed integers compare as the unsigned ones would."""
    top = values[0].dtype.limits[0]
    found = ir.apply(op, *(_flipped(value, top) for value in values))
    return found if op in ir.COMPARISONS else _flipped(found, top)


def _flipped(value: ir.Expr, bits: int) -> ir.Expr:
    known = ir.static(value)
    return ir.apply("xor", value, bits) if known is None else ir.const(known ^ bits, value.dtype)


OPERATIONS: dict[str, tuple[Callable[..., ir.Expr], str | None]] = {
    **{to_bits(name): (functools.partial(_nearest_code, form), "float32") for name, form in MINIFLOATS.items()},
    **{from_bits(name): (functools.partial(_value_of_code, form), "float32") for name, form in MINIFLOATS.items()},
    **{to_bits(name): (functools.partial(_exact_bits, form), "float32") for name, form in _IEEE.items()},
    **{from_bits(name): (functools.partial(_value_of_bits, form), "int32") for name, form in _IEEE.items()},
    **{
        of_unsigned(op, dtype): (functools.partial(_ordered_without_sign, op), dtype)
        for op in ORDERINGS
        for dtype in ("int32", "int64")
    },
    "lshr": (_shifted_without_sign, None),
    "as_unsigned": (lambda bits: ir.apply("and", bits, 2**32 - 1), "int64"),
    "low_word": (lambda bits: ir.cast(bits, _I32), "int64"),
}
"""For each, its formula and the dtype in which that takes its operands, if not that of the result.

The code of a narrow float is a whole number in float32, through which a cast to or from int8 goes anyway.
"""
ENCODINGS = {to_bits(name) for name in MINIFLOATS}
DECODINGS = {from_bits(name) for name in MINIFLOATS}
