"""FlatQuant's transform, which evens out a token's values before they are quantised to four bits."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.device.operators.checks import (
    HALVES,
    by_chip,
    refusal,
    require_choice,
    require_dtype,
    require_multiple,
    require_rank,
    require_same_dtype,
    require_shape,
)
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import E8M0, FLOAT4_E2M1, INT4, dtype_of
from npu_core.device.operators.encoding import as_words, encode, value_range
from npu_core.device.operators.quantization.dynamic import divided
from npu_core.device.operators.quantization.microscaling import quantize_blocks, require_largest_value


@operator(
    "npu_kronecker_quant(Tensor x, Tensor kronecker_p1, Tensor kronecker_p2, float? clip_ratio=None,"
    " int? dst_dtype=None, float? dst_type_max=None) -> (Tensor out, Tensor quant_scale)",
    one_kernel=True,
)
def npu_kronecker_quant(
    x: Tensor,
    kronecker_p1: Tensor,
    kronecker_p2: Tensor,
    clip_ratio: float | None,
    dst_dtype: int | None,
    dst_type_max: float | None,
) -> tuple[Tensor, Tensor]:
    """Quantises `kronecker_p1 @ x @ kronecker_p2` to int4, with a scale for each matrix of `x`.

    The matrices have at most 256 rows and columns. The 950 also gives MX blocks of E2M1, for which CANN's formula does
    not use `clip_ratio`, and an empty `kronecker_p2` leaves that factor out.
    """
    dtype = dtype_of(dst_dtype, torch.int32)
    require_choice(by_chip(a3=[torch.int32], a5=[torch.int32, FLOAT4_E2M1]), dst_dtype=dtype)
    require_dtype(HALVES, x=x)
    require_same_dtype(x=x, kronecker_p1=kronecker_p1, kronecker_p2=kronecker_p2)
    require_rank(3, x=x)
    tokens, rows, columns = x.shape
    require_choice(range(1, 262145), **{"x.shape[0]": tokens})
    require_choice(range(1, 257), **{"x.shape[1]": rows, "x.shape[2]": columns})
    require_multiple(2 if dtype == FLOAT4_E2M1 else 8, **{"x.shape[2]": columns})
    require_shape((rows, rows), kronecker_p1=kronecker_p1)
    clip_ratio = 1.0 if clip_ratio is None else clip_ratio
    if not 0 < clip_ratio <= 1:
        raise refusal(f"clip_ratio is {clip_ratio}", "more than 0 and at most 1")
    require_largest_value(dst_type_max or 0.0, dtype)

    # Each product leaves the cube unit in the dtype of x.
    if dtype != FLOAT4_E2M1 or kronecker_p2.shape != (0, 0):
        require_shape((columns, columns), kronecker_p2=kronecker_p2)
        x = (x.float() @ kronecker_p2.float()).to(x.dtype)
    values = (kronecker_p1.float() @ x.float()).to(x.dtype).float()
    if dtype == FLOAT4_E2M1:
        codes, scales = quantize_blocks(values.flatten(1), dtype, round_up_to=dst_type_max or None)
        return codes.view(FLOAT4_E2M1), scales.view(E8M0)
    scale = values.abs().amax((1, 2), keepdim=True) / (value_range(INT4)[1] / clip_ratio)
    return as_words(encode(divided(values, scale), INT4)), scale.flatten()
