"""The MX formats, in which each block of values shares a power of two that is stored as E8M0."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from npu_core.device.operators.checks import refusal, require_chip, require_choice, require_floats, require_rank
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import E8M0, FLOAT4, FLOAT4_E1M2, FLOAT4_E2M1, FLOAT8, DType, dtype_of
from npu_core.device.operators.encoding import decode, encode, value_range

BLOCK = 32
"""The values that share a scale in a matrix product."""

ROUNDED_DOWN, ROUNDED_UP_FOR_FLOAT8, ROUNDED_UP_FOR_FLOAT4 = range(3)
"""The values of `scale_alg`. The first is the OCP's rule, under which a block's largest values may saturate."""

_FRACTION_BITS = 23
_NAN_SCALE = 255


@operator(
    'npu_dynamic_mx_quant(Tensor input, *, int axis=-1, str round_mode="rint", int dst_type=296, int block_size=32,'
    " int? scale_alg=0, float dst_type_max=0.0, float max_low_bound=0.0) -> (Tensor, Tensor)",
    one_kernel=True,
)
def npu_dynamic_mx_quant(
    input: Tensor,
    axis: int,
    round_mode: str,
    dst_type: int,
    block_size: int,
    scale_alg: int | None,
    dst_type_max: float,
    max_low_bound: float,
) -> tuple[Tensor, Tensor]:
    """Quantises blocks along `axis` to 8-bit or 4-bit floats, and returns them with a power of two for each block.

    It needs a 950. The scales are uint8, in pairs along a new last axis, and 4-bit values are uint8 with two in each.
    """
    require_chip("Ascend950")
    require_floats(input=input)
    require_rank(range(1, 8), input=input)
    require_choice(range(-input.ndim, input.ndim), axis=axis)
    dtype, algorithm = dtype_of(dst_type), scale_alg or ROUNDED_DOWN
    require_choice((*FLOAT8, *FLOAT4), dst_type=dtype)
    require_choice(("rint", "floor", "round") if dtype in FLOAT4 else ("rint",), round_mode=round_mode)
    others = {FLOAT4_E1M2: (), FLOAT4_E2M1: (ROUNDED_UP_FOR_FLOAT4,)}.get(dtype, (ROUNDED_UP_FOR_FLOAT8,))
    require_choice((ROUNDED_DOWN, *others), scale_alg=algorithm)
    needs_one_size = algorithm == ROUNDED_UP_FOR_FLOAT4 or input.dtype == torch.float32
    require_choice([BLOCK] if needs_one_size else range(BLOCK, 1025, BLOCK), block_size=block_size)
    if input.dtype == torch.float32 and input.shape[axis] < BLOCK:
        raise refusal(f"the float32 input has {input.shape[axis]} values along the axis", f"at least {BLOCK}")
    require_largest_value(dst_type_max, dtype)
    if max_low_bound < 0 or (max_low_bound and algorithm != ROUNDED_UP_FOR_FLOAT8):
        raise refusal(f"max_low_bound is {max_low_bound}", "0, or more with scale_alg=1")
    return quantize_blocks(
        input.float(),
        dtype,
        axis=axis,
        block_size=block_size,
        rounding=round_mode,
        round_up_to=None if algorithm == ROUNDED_DOWN else dst_type_max or value_range(dtype)[1],
        least_maximum=max_low_bound,
    )


def require_largest_value(dst_type_max: float, dtype: DType) -> None:
    if dst_type_max and not (dtype == FLOAT4_E2M1 and 6 <= dst_type_max <= 12):
        raise refusal(f"dst_type_max is {dst_type_max}", "0, or 6 to 12 for float4_e2m1fn_x2")


def scale_pairs(size: int, block_size: int = BLOCK) -> int:
    return (size + 2 * block_size - 1) // (2 * block_size)


def quantize_blocks(
    values: Tensor,
    dtype: DType,
    *,
    axis: int = -1,
    block_size: int = BLOCK,
    rounding: str = "rint",
    round_up_to: float | None = None,
    least_maximum: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The codes and the scales. With `round_up_to`, a scale is the least that keeps its block within that value."""
    axis %= values.ndim
    size = values.shape[axis]
    pairs = scale_pairs(size, block_size)
    blocks = pad(values.movedim(axis, -1), (0, 2 * pairs * block_size - size)).unflatten(-1, (2 * pairs, block_size))
    exponents = _exponents(blocks.abs().amax(-1).clamp(min=least_maximum), dtype, round_up_to)
    is_padding = torch.arange(2 * pairs, device=values.device) * block_size >= size
    scales = exponents.masked_fill(is_padding, 0).to(torch.uint8)
    scaled = (blocks / decode(scales, E8M0)[..., None]).masked_fill((scales == _NAN_SCALE)[..., None], 0)
    codes = encode(scaled.flatten(-2).narrow(-1, 0, size).movedim(-1, axis), dtype, rounding)
    return codes, scales.unflatten(-1, (pairs, 2)).movedim(-2, axis)


def _exponents(maximum: Tensor, dtype: DType, round_up_to: float | None) -> Tensor:
    """E8M0 has the bias of float32, so a scale is the exponent field of one."""
    if round_up_to is None:
        largest_exponent = math.floor(math.log2(value_range(dtype)[1]))
        exponents = ((maximum.view(torch.int32) >> _FRACTION_BITS) - largest_exponent).clamp(min=0)
    else:
        bits = (maximum / round_up_to).view(torch.int32)
        exponents = (bits + (1 << _FRACTION_BITS) - 1) >> _FRACTION_BITS
        # The least scale is half the least normal float32.
        exponents = exponents.masked_fill(bits <= 1 << _FRACTION_BITS - 1, 0)
    return torch.where(maximum.isfinite(), exponents, _NAN_SCALE)
