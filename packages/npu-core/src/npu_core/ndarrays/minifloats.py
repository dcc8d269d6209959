"""Converts between f32 and the codes of 8-bit floats, which arrays hold as u8."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npu_core import ir
from npu_core.ndarrays.emitter import ArrayEmitter
from npu_core.ndarrays.value import NdArray

F32, I32 = ir.DType.F32, ir.DType.I32
_F32_MANTISSA, _F32_BIAS = 23, 127
_SIGN, _NAN = 0x80, 0x7F


@dataclass(frozen=True)
class Format:
    mantissa_bits: int
    bias: int
    largest_code: int
    has_infinity: bool
    """If so, it is the code after the largest. All codes beyond are NaN."""

    @property
    def shift(self) -> int:
        return _F32_MANTISSA - self.mantissa_bits

    @property
    def unit(self) -> float:
        """The least subnormal."""
        return 2.0 ** (1 - self.bias - self.mantissa_bits)

    @property
    def rebias(self) -> int:
        """What a code grows by when its exponent takes the bias of f32."""
        return (_F32_BIAS - self.bias) << self.mantissa_bits


E4M3 = Format(3, 7, 0x7E, has_infinity=False)
E5M2 = Format(2, 15, 0x7B, has_infinity=True)


def decoded(out: ArrayEmitter, codes: NdArray, format: Format) -> NdArray:
    def value(byte: ir.Expr) -> ir.Expr:
        code = ir.apply("and", byte, _NAN)
        normal = ir.bitcast(ir.apply("shl", code + format.rebias, format.shift), F32)
        size = ir.select(ir.apply("lt", code, 1 << format.mantissa_bits), ir.cast(code, F32) * format.unit, normal)
        size = ir.select(ir.apply("gt", code, format.largest_code), math.nan, size)
        if format.has_infinity:
            size = ir.select(ir.apply("eq", code, format.largest_code + 1), math.inf, size)
        return ir.select(ir.apply("ge", byte, _SIGN), -size, size)

    return out.apply(lambda byte: value(ir.cast(byte, I32)), out.computed(codes))


def encoded(out: ArrayEmitter, values: NdArray, format: Format, towards_zero: bool) -> NdArray:
    """Ties go to the even code. What is too large, infinity too, becomes the largest finite value."""

    def code(value: ir.Expr) -> ir.Expr:
        size = ir.apply("abs", value)
        bits = ir.bitcast(size, I32)
        if not towards_zero:
            bits = bits + ((1 << format.shift - 1) - 1) + ir.apply("and", ir.apply("shr", bits, format.shift), 1)
        normal = ir.minimum(ir.apply("shr", bits, format.shift) - format.rebias, format.largest_code)
        subnormal = ir.cast(ir.apply("trunc" if towards_zero else "round", size / format.unit), I32)
        found = ir.select(ir.apply("lt", size, 2.0 ** (1 - format.bias)), subnormal, normal)
        sign = ir.apply("and", ir.apply("shr", ir.bitcast(value, I32), 24), _SIGN)
        return ir.cast(ir.select(ir.apply("ne", value, value), _NAN, found) + sign, ir.DType.U8)

    return out.apply(code, out.computed(values))
