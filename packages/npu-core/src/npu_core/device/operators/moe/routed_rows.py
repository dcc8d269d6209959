"""The rows and the scales that `npu_moe_init_routing_v2` gives in each `quant_mode`."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.device.operators import checks
from npu_core.device.operators.dtypes import E8M0, FLOAT4_E2M1, FLOAT8, HIFLOAT8, INT4, DType, dtype_of, element_type
from npu_core.device.operators.encoding import encode, to_hifloat8, value_range
from npu_core.device.operators.quantization.dynamic import divided
from npu_core.device.operators.quantization.norms import quantize_rows

_E5M2, _E4M3 = torch.float8_e5m2, torch.float8_e4m3fn
_NONE, _STATIC, _DYNAMIC, _HIFLOAT8_CAST, _HIFLOAT8_STATIC, _HIFLOAT8_DYNAMIC, _DYNAMIC_INT4 = -1, 0, 1, 6, 7, 8, 13
_MX_MODES = {2: _E5M2, 3: _E4M3, 9: FLOAT4_E2M1, 16: _E5M2, 17: _E4M3}
"""32 columns share a power of two, which is stored as its exponent."""
_GROUP_MODES = {4: _E5M2, 5: _E4M3, 14: _E5M2, 15: _E4M3}
"""128 columns share a power of two, which is stored as float32."""
_BLOCK_MODES = {11: _E5M2, 12: _E4M3}
"""128 columns share any float32."""
_CLAMPING_MODES, _LEAST_MAGNITUDE = (14, 15, 16, 17), 1e-4
_MX_BLOCK, _GROUP = 32, 128
_MANTISSA_BITS = 23


def check_quant_mode(mode: int, x: Tensor, x_dtype: int | None, is_padded: bool) -> None:
    everywhere = (_NONE, _STATIC, _DYNAMIC)
    checks.require_choice((*range(-1, 10), *range(11, 18)) if checks.is_950() else everywhere, quant_mode=mode)
    if is_padded and mode not in everywhere:
        raise checks.refusal(f"quant_mode is {mode}", "-1, 0 or 1 with drop_pad_mode=1")
    if mode == _NONE:
        narrow = (*FLOAT8, HIFLOAT8, FLOAT4_E2M1) if checks.is_950() else ()
        checks.require_choice((*checks.FLOATS, torch.int8, *narrow), **{"the dtype of x": element_type(x, x_dtype)})
    elif mode == _DYNAMIC_INT4:
        checks.require_dtype((torch.bfloat16, torch.float32), x=x)
        checks.require_choice((INT4,), x_dtype=dtype_of(x_dtype, INT4))
    elif dtype_of(x_dtype, x.dtype) is INT4:
        raise checks.refusal(f"x_dtype is int4 with quant_mode={mode}", "it only with quant_mode=13")
    else:
        checks.require_dtype(checks.FLOATS if mode in everywhere else checks.HALVES, x=x)


def routed_rows(
    x: Tensor,
    tokens: Tensor,
    experts: Tensor,
    expert_count: int,
    mode: int,
    scale: Tensor | None,
    offset: Tensor | None,
    x_dtype: int | None,
) -> tuple[Tensor, Tensor | None]:
    """`tokens` and `experts` hold the token and the active expert of each row. Modes that use no `scale` ignore it."""
    if mode == _NONE:
        checks.require_absent("without quantisation", offset=offset)
        return x[tokens], None if scale is None else _checked_row_scales(scale, x, element_type(x, x_dtype))[tokens]
    rows = x[tokens].float()
    if x.shape[0] == 0 and mode == _DYNAMIC:
        scale = None  # torch_npu returns before the scale is looked at.
    if mode in (_STATIC, _HIFLOAT8_STATIC):
        factors = {"scale": scale, "offset": offset} if mode == _STATIC else {"scale": scale}
        checks.require_given(f"with quant_mode={mode}", **factors)
        checks.require_dtype((torch.float32,), **factors)
        checks.require_shape((1,), **factors)
        assert scale is not None
        if mode == _HIFLOAT8_STATIC:
            return encode(rows * scale, HIFLOAT8), None
        assert offset is not None
        return encode((rows.half() * scale.half() + offset.half()).float(), torch.int8), None
    if mode in (_DYNAMIC, _DYNAMIC_INT4):
        checks.require_absent(f"with quant_mode={mode}", offset=offset)
        checks.require_dtype((torch.float32,), scale=scale)
        checks.require_shape((1, x.shape[1]), (expert_count if mode == _DYNAMIC else 1, x.shape[1]), scale=scale)
        if scale is not None:
            rows = rows * scale.expand(expert_count, -1)[experts]
        return quantize_rows(rows, torch.int8 if mode == _DYNAMIC else INT4)
    if mode == _HIFLOAT8_CAST:
        return to_hifloat8(rows), None
    if mode == _HIFLOAT8_DYNAMIC:
        return quantize_rows(rows, HIFLOAT8)
    return _quantize_blocks(rows, mode, x.dtype)


def _checked_row_scales(scale: Tensor, x: Tensor, dtype: DType) -> Tensor:
    """The scales of rows that are quantised already."""
    if dtype not in (*FLOAT8, FLOAT4_E2M1):
        checks.require_dtype((torch.float32,), scale=scale)
        checks.require_shape(x.shape[:1], scale=scale)
        return scale
    width = x.shape[1] * (2 if dtype == FLOAT4_E2M1 else 1)
    checks.require_dtype((E8M0, torch.uint8), scale=scale)
    checks.require_shape((x.shape[0], -(-width // (2 * _MX_BLOCK)), 2), scale=scale)
    return scale.view(torch.uint8)


def _quantize_blocks(rows: Tensor, mode: int, source_dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    dtype, width = (_MX_MODES | _GROUP_MODES | _BLOCK_MODES)[mode], rows.shape[1]
    size = _MX_BLOCK if mode in _MX_MODES else _GROUP
    count = -(-width // size)
    blocks = torch.nn.functional.pad(rows, (0, count * size - width)).unflatten(1, (count, size))
    largest = blocks.abs().amax(-1)
    if mode in _MX_MODES and source_dtype == torch.float16:
        largest = (largest.view(torch.int32) & -(1 << 16)).view(torch.float32)  # The chip cuts it to bfloat16.
    if mode in _CLAMPING_MODES:
        largest = largest.clamp(min=_LEAST_MAGNITUDE)
    # MX's own rule puts the largest magnitude into the top binade, which for E2M1 starts at 4.
    scales = largest / (4 if dtype == FLOAT4_E2M1 else value_range(dtype)[1])
    if mode not in _BLOCK_MODES:
        scales = _power_of_two(scales, round_up=dtype != FLOAT4_E2M1)
    codes = encode(divided(blocks, scales[..., None]).flatten(1)[:, :width], dtype)
    if mode in _GROUP_MODES:
        return codes, scales
    pairs = torch.nn.functional.pad(scales, (0, count % 2)).unflatten(1, ((count + 1) // 2, 2))
    if mode in _BLOCK_MODES:
        return codes, pairs
    exponents = (pairs.view(torch.int32) >> _MANTISSA_BITS).to(torch.uint8)
    return codes, exponents if dtype == FLOAT4_E2M1 else exponents.flatten(1).view(E8M0)


def _power_of_two(values: Tensor, round_up: bool) -> Tensor:
    mantissa = (1 << _MANTISSA_BITS) - 1
    bits = values.view(torch.int32) + (mantissa if round_up else 0)
    return torch.where(values.isfinite(), (bits & ~mantissa).view(torch.float32), values)
