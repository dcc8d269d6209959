"""Packs quantisation parameters into the 64-bit words that the FIX pipe reads, and floats into HiF8."""

from __future__ import annotations

import torch
from torch import Tensor

_SCALE_BITS = 0xFFFFE000
_SIGNED = 1 << 46
_OFFSET_SHIFT = 37

hifloat8 = 290
"""torch has no such dtype, so it is a number, and tensors hold its codes as uint8."""


def npu_trans_quant_param(scale: Tensor, offset: Tensor | None = None, round_mode: int = 0) -> Tensor:
    """The top 19 bits of each float32 scale, a 9-bit offset at bit 37, and bit 46 set."""
    if scale.dtype != torch.float32 or (offset is not None and offset.dtype != torch.float32):
        raise ValueError("scale and offset must be float32")
    if round_mode != 0:
        raise NotImplementedError("the simulated device has only round_mode 0, which truncates the scale")
    words = scale.view(torch.int32).long() & _SCALE_BITS | _SIGNED
    if offset is None:
        return words
    return words | (offset.round().clamp(-256, 255).long() & 0x1FF) << _OFFSET_SHIFT


def to_hifloat8(values: Tensor) -> Tensor:
    """The nearest code, with ties away from zero. What is too large becomes infinite."""
    sizes, codes = torch.tensor([_hifloat8_size(code) for code in range(128)]).sort()
    exact = values.float().cpu()
    nearest = codes[torch.bucketize(exact.abs(), (sizes[:-1] + sizes[1:]) / 2, right=True)]
    signed = torch.where((exact < 0) & (nearest > 0), nearest + 128, nearest)
    return torch.where(exact.isnan(), 128, signed).to(values.device, torch.uint8)


def _hifloat8_size(code: int) -> float:
    """A prefix gives the width of the exponent, which is a sign and a magnitude without its leading one."""
    if code < 8:
        return 2.0 ** (code - 23) if code else 0.0
    width = sum(code >= start for start in (16, 32, 64, 96))
    steps, lead = 1 << min(3, 5 - width), 1 << width >> 1
    field = code // steps % (1 << width)
    return (1 + code % steps / steps) * 2.0 ** (-field if field & lead else field | lead)
