"""The floats of 8 and 4 bits. Torch names them alike, and CUDA's conversions define how a number becomes one."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Minifloat:
    """A sign bit, an exponent and a mantissa, with subnormals.

    A conversion to one rounds to the nearest, with ties to even. It saturates at `largest`, infinities too. NaN becomes
    the code `magnitude_mask`, which in a format without NaN is the largest number.
    """

    bits: int
    mantissa_bits: int
    bias: int
    largest_code: int
    has_infinity: bool = False
    """Whether the code after the largest is infinity. All other codes above the largest are NaN."""

    @property
    def sign_bit(self) -> int:
        return 1 << self.bits - 1

    @property
    def magnitude_mask(self) -> int:
        return self.sign_bit - 1

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def least(self) -> float:
        """The smallest subnormal, which is also the step between subnormals."""
        return self.least_normal / (1 << self.mantissa_bits)

    @property
    def largest(self) -> float:
        return self.size_of(self.largest_code)

    def size_of(self, code: int) -> float:
        """The number that a finite code without its sign stands for."""
        doublings = max((code >> self.mantissa_bits) - 1, 0)
        return (code - (doublings << self.mantissa_bits)) * self.least * 2.0**doublings

    def nearest_code(self, number: float) -> int:
        if math.isnan(number):
            return self.magnitude_mask
        size = min(abs(number), self.largest)
        code = min(range(self.largest_code + 1), key=lambda code: (abs(self.size_of(code) - size), code % 2))
        return code + self.sign_bit if math.copysign(1, number) < 0 else code


MINIFLOATS = {
    "float8_e4m3fn": Minifloat(8, 3, 7, 0x7E),
    "float8_e5m2": Minifloat(8, 2, 15, 0x7B, has_infinity=True),
    "float4_e2m1fn": Minifloat(4, 1, 1, 0x7),
}
