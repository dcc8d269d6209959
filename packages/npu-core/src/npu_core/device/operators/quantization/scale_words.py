"""The 64-bit words in which the FIX pipe, which writes out the cube unit's sums, reads a scale and an offset."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.device.operators.checks import refusal, require_choice, require_dtype, require_rank, require_shape
from npu_core.device.operators.definition import operator
from npu_core.device.operators.encoding import encode

WORDS = (torch.int64, torch.uint64)

_DROPPED_BITS = 13
_SCALE_MASK = 0xFFFFFFFF >> _DROPPED_BITS << _DROPPED_BITS
_OFFSET_SHIFT, _OFFSET_MASK = 37, 0x1FF
_INT9_RANGE = (-256, 255)
_SIGNED_RESULT = 1 << 46


@operator("npu_trans_quant_param(Tensor scale, Tensor? offset=None, int? round_mode=0) -> Tensor", one_kernel=True)
def npu_trans_quant_param(scale: Tensor, offset: Tensor | None, round_mode: int | None) -> Tensor:
    """Packs the top 19 bits of each float32 scale and a 9-bit offset into an int64, for the quantised products.

    `round_mode` 0 cuts the scale off, and 1 rounds it to the nearest.
    """
    require_choice((None, 0, 1), round_mode=round_mode)
    return pack_scales(scale, offset, rounded=round_mode == 1)


def pack_scales(scale: Tensor, offset: Tensor | None, *, rounded: bool = False) -> Tensor:
    require_dtype([torch.float32], scale=scale, offset=offset)
    require_rank((1, 2), scale=scale)
    if scale.numel() == 0:
        raise refusal("scale is empty", "at least one element")
    bits = scale.view(torch.int32).long()
    if rounded:
        # Just under half a step, and one more after an odd step, takes ties to even.
        bits = bits + (1 << _DROPPED_BITS - 1) - 1 + (bits >> _DROPPED_BITS & 1)
    words = bits & _SCALE_MASK | _SIGNED_RESULT
    if offset is None:
        return words
    if scale.ndim == 2:
        require_shape((1, None), scale=scale)
        require_shape(scale.shape, (1, 1), offset=offset)
    else:
        require_shape((None,) if scale.shape[0] == 1 else scale.shape, (1,), offset=offset)
    return words | (offset.round().clamp(*_INT9_RANGE).long() & _OFFSET_MASK) << _OFFSET_SHIFT


def scales_in(words: Tensor) -> Tensor:
    return (words.view(torch.int64) & _SCALE_MASK).int().view(torch.float32)


def to_int8(scaled: Tensor, words: Tensor) -> Tensor:
    """The FIX pipe rounds a scaled sum to 9 bits before it adds the offset."""
    field = words.view(torch.int64) >> _OFFSET_SHIFT & _OFFSET_MASK
    offsets = torch.where(field > _INT9_RANGE[1], field - (_OFFSET_MASK + 1), field)
    return encode(scaled.round().clamp(*_INT9_RANGE) + offsets, torch.int8)
