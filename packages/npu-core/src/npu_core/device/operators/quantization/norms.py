"""RMS normalisation of a sum, quantised in up to two ways."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from npu_core.device.operators import checks
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import FLOAT8, HIFLOAT8, INT4, DType, dtype_of, storage_dtype
from npu_core.device.operators.encoding import encode, value_range
from npu_core.device.operators.norms import require_summands, rms_norm
from npu_core.device.operators.quantization.dynamic import divided
from npu_core.device.operators.unwritten import poison_like

_INT4_PER_WORD = 8


@operator(
    "npu_add_rms_norm_quant(Tensor x1, Tensor x2, Tensor gamma, Tensor scales1, Tensor? zero_points1, "
    "Tensor? beta=None, Tensor? scales2=None, Tensor? zero_points2=None, *, int axis=-1, float epsilon=1e-06, "
    "bool div_mode=True, int? dst_type=None) -> (Tensor, Tensor, Tensor)"
)
def npu_add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None,
    beta: Tensor | None,
    scales2: Tensor | None,
    zero_points2: Tensor | None,
    axis: int,
    epsilon: float,
    div_mode: bool,
    dst_type: int | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The normalised `x1 + x2` quantised with each pair of scales and zero points, and the sum.

    The scales, the zero points and `beta` have the shape of `gamma`. The 910B and the 910_93 give int8, from float16
    with float32 scales and int32 zero points, or from bfloat16 throughout. Without `scales2`, their second result holds
    poison. The 950 also takes float32, gives 8-bit floats too, and lets `scales2` default to 1.
    """
    scales = {"scales1": scales1, "scales2": scales2}
    zero_points = {"zero_points1": zero_points1, "zero_points2": zero_points2}
    checks.require_choice((-1,), axis=axis)
    checks.require_dtype(checks.by_chip(a3=checks.HALVES, a5=checks.FLOATS), x1=x1)
    require_summands(x1, x2, gamma)
    checks.require_same_dtype(gamma=gamma, beta=beta)
    checks.require_shape(gamma.shape, beta=beta, **scales, **zero_points)
    if checks.is_950():
        checks.require_dtype(dict.fromkeys((x1.dtype, torch.float32)), **scales)
        checks.require_dtype((scales1.dtype, torch.int32), **zero_points)
    else:
        is_half = x1.dtype == torch.float16
        checks.require_dtype((torch.float32 if is_half else x1.dtype,), **scales)
        checks.require_dtype((torch.int32 if is_half else x1.dtype,), **zero_points)
    dtype = dtype_of(dst_type, torch.int8)
    checks.require_choice(_result_dtypes(), dst_type=dtype)
    y, total = _normalised_sum(x1, x2, gamma, beta, epsilon)

    def quantize(scale: Tensor | None, zero_point: Tensor | None) -> Tensor:
        scaled = y if scale is None else y / scale if div_mode else y * scale
        return encode(scaled if zero_point is None else scaled + zero_point, dtype)

    first = quantize(scales1, zero_points1)
    has_second = scales2 is not None or checks.is_950()
    return first, quantize(scales2, zero_points2) if has_second else poison_like(first), total


@operator(
    "npu_add_rms_norm_dynamic_quant(Tensor x1, Tensor x2, Tensor gamma, *, Tensor? smooth_scale1=None, "
    "Tensor? smooth_scale2=None, Tensor? beta=None, float epsilon=1e-6, bool[2]? output_mask=None, int? y_dtype=None) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)
def npu_add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    smooth_scale1: Tensor | None,
    smooth_scale2: Tensor | None,
    beta: Tensor | None,
    epsilon: float,
    output_mask: Sequence[bool] | None,
    y_dtype: int | None,
) -> tuple[Tensor, ...]:
    """The normalised `x1 + x2` quantised row by row with each smoothing scale, the sum, and the rows' scales.

    All inputs are float16, or all are bfloat16. The results are int8, or int4 with eight to an int32, or on the 950
    8-bit floats. A result that `output_mask` leaves out is one element of poison.
    """
    per_column = {"gamma": gamma, "beta": beta, "smooth_scale1": smooth_scale1, "smooth_scale2": smooth_scale2}
    checks.require_dtype(checks.HALVES, x1=x1)
    checks.require_rank(range(2, 9), x1=x1)
    require_summands(x1, x2, gamma)
    checks.require_same_dtype(**per_column)
    checks.require_shape(x1.shape[-1:], **per_column)
    dtype = dtype_of(y_dtype, torch.int8)
    dtype = INT4 if dtype == torch.quint4x2 else dtype
    checks.require_choice((*_result_dtypes(), INT4), y_dtype=dtype)
    if dtype is INT4:
        checks.require_multiple(_INT4_PER_WORD, **{"the last size of x1": x1.shape[-1]})
    wanted = _wanted_results(output_mask, smooth_scale1, smooth_scale2)
    y, total = _normalised_sum(x1, x2, gamma, beta, epsilon)

    def quantize(is_wanted: bool, smoothing: Tensor | None) -> tuple[Tensor, Tensor]:
        if not is_wanted:
            stored = torch.int32 if dtype is INT4 else storage_dtype(dtype)
            return poison_like(y.new_zeros((), dtype=stored)), poison_like(y.new_zeros(()))
        codes, scale = quantize_rows(y if smoothing is None else y * smoothing, dtype)
        return codes.view(torch.int32) if dtype is INT4 else codes, scale

    (y1, scale1), (y2, scale2) = map(quantize, wanted, (smooth_scale1, smooth_scale2))
    return y1, y2, total, scale1, scale2


def quantize_rows(x: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """The codes of float32 values, and the scales that take each row's largest magnitude to the dtype's."""
    scale = x.abs().amax(-1, keepdim=True) / value_range(dtype)[1]
    return encode(divided(x, scale), dtype), scale.squeeze(-1)


def _result_dtypes() -> tuple[DType, ...]:
    return (torch.int8, *FLOAT8, HIFLOAT8) if checks.is_950() else (torch.int8,)


def _normalised_sum(x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    total = x1.float() + x2.float()
    y = rms_norm(total, gamma, eps)[0]
    return y if beta is None else y + beta, total.to(x1.dtype)


def _wanted_results(mask: Sequence[bool] | None, first: Tensor | None, second: Tensor | None) -> Sequence[bool]:
    if mask is None:
        if second is not None:
            checks.require_given("with smooth_scale2 and no output_mask", smooth_scale1=first)
        return True, second is not None
    checks.require_choice(([True, False], [False, True], [True, True]), output_mask=list(mask))
    for is_wanted, name, smoothing in zip(mask, ("smooth_scale1", "smooth_scale2"), (first, second), strict=True):
        if not is_wanted:
            checks.require_absent("if output_mask leaves its result out", **{name: smoothing})
    return mask
