"""Turns float32 values into the codes of the narrow dtypes, and back. Everything here also runs on meta tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from npu_core.device.operators.checks import refusal
from npu_core.device.operators.dtypes import FLOAT4, FLOAT4_E1M2, FLOAT4_E2M1, FOUR_BITS, HIFLOAT8, INT4, DType

ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "rint": torch.round,
    "round": lambda x: torch.where((x - x.trunc()).abs() == 0.5, x.trunc() + x.sign(), x.round()),
    "floor": torch.floor,
    "ceil": torch.ceil,
    "trunc": torch.trunc,
}
"""By CANN's names. `rint` takes ties to even, and `round` away from zero."""

_LARGEST: dict[DType, float] = {INT4: 7, HIFLOAT8: 32768, FLOAT4_E2M1: 6, FLOAT4_E1M2: 1.75}
_SIGN_OF_FLOAT4, _SIGN_OF_HIFLOAT8 = 8, 128


def value_range(dtype: DType) -> tuple[float, float]:
    """The least and the greatest finite value."""
    if dtype in _LARGEST:
        return -8 if dtype is INT4 else -_LARGEST[dtype], _LARGEST[dtype]
    assert isinstance(dtype, torch.dtype)
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return limits.min, limits.max


def encode(values: Tensor, dtype: DType, rounding: str = "rint") -> Tensor:
    """Round float32 values as a quantising kernel does: they saturate, and NaN becomes 0 in a dtype that has none.

    4-bit codes come back two to a byte along the last axis. `rounding` is for integers and 4-bit floats: the chip
    rounds to 8-bit floats in one way each.
    """
    least, greatest = value_range(dtype)
    values = values.clamp(least, greatest)
    if dtype is HIFLOAT8:
        return to_hifloat8(values)
    if isinstance(dtype, torch.dtype) and dtype.is_floating_point and dtype not in FLOAT4:
        return values.to(dtype)
    values = torch.where(values != values, 0, values)
    if dtype in FLOAT4:
        return pack_nibbles(_to_float4(values, dtype, ROUNDINGS[rounding]))
    whole = ROUNDINGS[rounding](values)
    if not isinstance(dtype, torch.dtype):
        return pack_nibbles(whole.to(torch.int8))
    # float32 rounds the greatest int32 up, to a number that would overflow.
    return whole.long().clamp(max=greatest).to(dtype) if dtype == torch.int32 else whole.to(dtype)


def decode(tensor: Tensor, dtype: DType, packed_axis: int = -1) -> Tensor:
    """The float32 values of a tensor whose bytes are of `dtype`. 4-bit codes make `packed_axis` longer."""
    if dtype in FOUR_BITS:
        codes = unpack_nibbles(tensor.transpose(packed_axis, -1)).transpose(packed_axis, -1)
        return ((codes ^ 8).float() - 8) if dtype is INT4 else _from_float4(codes, dtype)
    if dtype is HIFLOAT8:
        return torch.tensor(_hifloat8_values(), dtype=torch.float32, device=tensor.device)[
            tensor.view(torch.uint8).int()
        ]
    assert isinstance(dtype, torch.dtype)
    return (tensor if tensor.dtype == dtype else tensor.view(dtype)).float()


def pack_nibbles(codes: Tensor) -> Tensor:
    """The low four bits of each integer, two to a byte with the first one low."""
    if codes.shape[-1] % 2:
        raise refusal(f"the last axis has {codes.shape[-1]} 4-bit values", "an even number")
    nibbles = (codes & 15).to(torch.uint8)
    return (nibbles[..., 0::2] | (nibbles[..., 1::2] << 4)).contiguous()


def as_words(pairs: Tensor) -> Tensor:
    """Bytes of two int4 values as int32 of eight, which is how operators pass int4 to each other."""
    if pairs.shape[-1] % 4:
        raise refusal(f"the last axis has {2 * pairs.shape[-1]} 4-bit values", "a multiple of 8")
    return torch.unflatten(pairs, -1, (-1, 4)).view(torch.int32).squeeze(-1)


def unpack_nibbles(packed: Tensor) -> Tensor:
    """The 4-bit codes along the last axis of a tensor of any dtype, as uint8."""
    octets = packed.unsqueeze(-1).view(torch.uint8).flatten(-2)
    return torch.stack((octets & 15, octets >> 4), -1).flatten(-2)


def to_hifloat8(values: Tensor) -> Tensor:
    """The nearest code, with ties away from zero. What is too large becomes infinite."""
    table = sorted((_hifloat8_size(code), code) for code in range(_SIGN_OF_HIFLOAT8))
    sizes = torch.tensor([size for size, _ in table], dtype=torch.float32, device=values.device)
    codes = torch.tensor([code for _, code in table], dtype=torch.uint8, device=values.device)
    nearest = codes[torch.bucketize(values.abs().contiguous(), (sizes[:-1] + sizes[1:]) / 2, right=True)]
    signed = torch.where((values < 0) & (nearest > 0), nearest + _SIGN_OF_HIFLOAT8, nearest)
    return torch.where(values.isnan(), _SIGN_OF_HIFLOAT8, signed)


def _hifloat8_size(code: int) -> float:
    """A prefix gives the width of the exponent, which is a sign and a magnitude without its leading one."""
    if code < 8:
        return 2.0 ** (code - 23) if code else 0.0
    width = sum(code >= start for start in (16, 32, 64, 96))
    steps, lead = 1 << min(3, 5 - width), 1 << width >> 1
    field = code // steps % (1 << width)
    return (1 + code % steps / steps) * 2.0 ** (-field if field & lead else field | lead)


@functools.cache
def _hifloat8_values() -> list[float]:
    """The greatest magnitude stands for infinity, and negative zero for NaN."""
    sizes = [size if size <= _LARGEST[HIFLOAT8] else math.inf for size in map(_hifloat8_size, range(_SIGN_OF_HIFLOAT8))]
    return [*sizes, math.nan, *(-size for size in sizes[1:])]


def _to_float4(values: Tensor, dtype: DType, rounded: Callable[[Tensor], Tensor]) -> Tensor:
    """E1M2 counts in quarters. E2M1 counts in halves up to 2, in ones up to 4, and then in twos."""
    if dtype is FLOAT4_E1M2:
        magnitude = rounded(values * 4).abs()
    else:
        size = values.abs()
        steps = torch.where(size < 2, values * 2, torch.where(size < 4, values, values / 2))
        magnitude = rounded(steps).abs() + 2 * (size >= 2) + 2 * (size >= 4)
    return (magnitude + _SIGN_OF_FLOAT4 * values.signbit()).to(torch.uint8)


def _from_float4(codes: Tensor, dtype: DType) -> Tensor:
    magnitude = (codes & 7).float()
    if dtype is FLOAT4_E1M2:
        size = magnitude / 4
    else:
        size = torch.maximum(torch.maximum(magnitude / 2, magnitude - 2), 2 * magnitude - 8)
    return torch.where(codes >= _SIGN_OF_FLOAT4, -size, size)
