"""Packs quantisation parameters into the 64-bit words that the FIX pipe reads."""

from __future__ import annotations

import torch
from torch import Tensor

_SCALE_BITS = 0xFFFFE000
_SIGNED = 1 << 46
_OFFSET_SHIFT = 37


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
