"""Quantisation with float32 scales that are found from the values."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from npu_core.device.operators.checks import (
    HALVES,
    Refusal,
    by_chip,
    refusal,
    require_absent,
    require_choice,
    require_dtype,
    require_given,
    require_rank,
    require_same_dtype,
    require_shape,
)
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import FLOAT8, HIFLOAT8, INT4, DType, dtype_of
from npu_core.device.operators.encoding import as_words, encode, value_range
from npu_core.device.operators.quantization.groups import ENDS, read_groups

_PARAMETERS = (
    "Tensor input, *, Tensor? smooth_scales=None, Tensor? group_index=None, int? dst_type=None,"
    ' str quant_mode="pertoken", float dst_type_max=0.0'
)


@operator(f"npu_dynamic_quant({_PARAMETERS}) -> (Tensor, Tensor)")
def npu_dynamic_quant(dst_type: int | None, dst_type_max: float, **arguments: Any) -> tuple[Tensor, Tensor]:
    """Scales each row so that its largest magnitude is the largest value of `dst_type`, and returns it with the scale.

    The input is float16 or bfloat16, and is first multiplied by `smooth_scales`. `torch.quint4x2` gives int32 with
    eight values in each. Only the 950 has the 8-bit floats, and the modes `perchannel` and `pertensor`.
    """
    dtype, _, greatest = _target(dst_type, dst_type_max)
    values, axes = _smoothed(**arguments)
    scale = values.abs().amax(axes, keepdim=True) * (1 / greatest)
    return _codes(divided(values, scale), dtype), _without(axes, scale)


@operator(f"npu_dynamic_quant_asymmetric({_PARAMETERS}) -> (Tensor, Tensor, Tensor)")
def npu_dynamic_quant_asymmetric(
    dst_type: int | None, dst_type_max: float, **arguments: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Maps the range of each row onto that of `dst_type`, and returns it with the scale and the offset.

    Its limits are those of `npu_dynamic_quant`.
    """
    dtype, least, greatest = _target(dst_type, dst_type_max)
    values, axes = _smoothed(**arguments)
    high, low = values.amax(axes, keepdim=True), values.amin(axes, keepdim=True)
    scale = (high - low) * (1 / (greatest - least))
    offset = greatest - high / scale
    return _codes(values / scale + offset, dtype), _without(axes, scale), _without(axes, offset)


def divided(values: Tensor, scale: Tensor) -> Tensor:
    """A row of zeros has the scale 0, and stays zeros."""
    return values / torch.where(scale == 0, 1, scale)


def _target(dst_type: int | None, dst_type_max: float) -> tuple[DType, float, float]:
    """The dtype of the result, and the range to fill. `dst_type_max` narrows that of HiF8 alone."""
    dtype = dtype_of(dst_type, torch.int8)
    integers = (torch.int8, torch.quint4x2)
    require_choice(by_chip(a3=[*integers], a5=[*integers, *FLOAT8, HIFLOAT8]), dst_type=dtype)
    if not 0 <= dst_type_max <= (limit := by_chip(a3=0, a5=32768)):
        raise refusal(f"dst_type_max is {dst_type_max}", f"0 to {limit}" if limit else "0")
    dtype = INT4 if dtype == torch.quint4x2 else dtype
    least, greatest = (-dst_type_max, dst_type_max) if dtype is HIFLOAT8 and dst_type_max else value_range(dtype)
    return dtype, least, greatest


def _smoothed(
    input: Tensor, smooth_scales: Tensor | None, group_index: Tensor | None, quant_mode: str
) -> tuple[Tensor, list[int]]:
    """The float32 values to quantise, and the axes along which they share a scale."""
    require_dtype(HALVES, input=input)
    require_rank(range(2, 9), input=input)
    require_same_dtype(input=input, smooth_scales=smooth_scales)
    require_choice(by_chip(a3=["pertoken"], a5=["pertoken", "perchannel", "pertensor"]), quant_mode=quant_mode)
    axes = {"pertoken": [-1], "perchannel": [-2], "pertensor": list(range(input.ndim))}[quant_mode]
    if quant_mode != "pertoken":
        require_absent(f"with quant_mode={quant_mode!r}", group_index=group_index)
    if group_index is not None:
        require_given("with group_index", smooth_scales=smooth_scales)
    if smooth_scales is None:
        return input.float(), axes
    if group_index is not None:
        factors = _factors_of_rows(input, smooth_scales, group_index)
    elif quant_mode == "perchannel":
        require_shape((input.shape[-2],), smooth_scales=smooth_scales)
        factors = smooth_scales[:, None]
    else:
        require_shape((input.shape[-1],), smooth_scales=smooth_scales)
        factors = smooth_scales
    return input.float() * factors.float(), axes


def _factors_of_rows(input: Tensor, smooth_scales: Tensor, group_index: Tensor) -> Tensor:
    require_dtype([torch.int32], group_index=group_index)
    require_shape((None, input.shape[-1]), smooth_scales=smooth_scales)
    rows = input.flatten(0, -2).shape[0]
    end = read_groups("group_index", group_index, ENDS, smooth_scales.shape[0], rows)[-1].stop
    if end != rows:
        raise Refusal(f"group_index ends at {end}, and must end at the number of rows, {rows}")
    positions = torch.arange(rows, dtype=torch.int32, device=input.device)
    return smooth_scales[torch.searchsorted(group_index.contiguous(), positions, right=True)].view(input.shape)


def _codes(values: Tensor, dtype: DType) -> Tensor:
    return as_words(encode(values, dtype)) if dtype is INT4 else encode(values, dtype)


def _without(axes: list[int], statistic: Tensor) -> Tensor:
    """The one scale of a whole tensor keeps one axis."""
    return statistic.squeeze(axes[0]) if len(axes) == 1 else statistic.reshape(1)
