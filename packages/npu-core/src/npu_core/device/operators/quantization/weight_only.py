"""The product of 16-bit floats with a quantised weight, which the chip converts back first."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.device.operators.checks import (
    Refusal,
    is_950,
    not_simulated,
    refusal,
    require_choice,
    require_rank,
    require_shape,
)
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import E8M0, FLOAT4_E2M1, INT4, DType
from npu_core.device.operators.quantization.dtype_table import DTypeTable
from npu_core.device.operators.quantization.factors import Factor, product, require_product, require_untransposed
from npu_core.device.operators.quantization.microscaling import BLOCK
from npu_core.device.operators.quantization.scale_words import WORDS, pack_scales, to_int8

_DTYPES = DTypeTable("""
    chips  x     weight     antiquant_scale  antiquant_offset  bias        quant_scale
    a3     f16   i8|i4      f16              -|f16             -|f16       -|f32|i64
    a3     bf16  i8|i4      bf16             -|bf16            -|f32       -|f32|i64
    a5     f16   i8|i4      f16              -|f16             -|f16       -
    a5     bf16  i8|i4      bf16             -|bf16            -|bf16|f32  -
    a5     f16   e4m3|hif8  f16              -                 -|f16       -
    a5     bf16  e4m3|hif8  bf16             -                 -|bf16      -
    a5     f16   e2m1       e8m0             -                 -|f16       -
    a5     bf16  e2m1       e8m0             -                 -|bf16      -
""")


@operator(
    "npu_weight_quant_batchmatmul(Tensor x, Tensor weight, Tensor antiquant_scale, Tensor? antiquant_offset=None,"
    " Tensor? quant_scale=None, Tensor? quant_offset=None, Tensor? bias=None, int antiquant_group_size=0,"
    " int inner_precise=0, int? weight_dtype=None) -> Tensor",
    one_kernel=True,
)
def npu_weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None,
    quant_scale: Tensor | None,
    quant_offset: Tensor | None,
    bias: Tensor | None,
    antiquant_group_size: int,
    inner_precise: int,
    weight_dtype: int | None,
) -> Tensor:
    """Computes `x @ ((weight + antiquant_offset) * antiquant_scale) + bias`, with the weight rounded to `x`'s dtype.

    Despite the name, both are matrices. Before the 950, `quant_scale` makes the result int8. `inner_precise=1` lets a
    chip be less exact, and changes nothing here. An int64 `antiquant_scale` is not simulated.
    """
    require_rank(2, x=x, weight=weight)
    require_choice((0, 1), inner_precise=inner_precise)
    if antiquant_scale.dtype in WORDS and not is_950():
        raise not_simulated("an int64 antiquant_scale")
    left = Factor.of("x", x)
    right = Factor.of("weight", weight, weight_dtype, beside=left)
    _DTYPES.require(
        x=x,
        weight=right.dtype,
        antiquant_scale=antiquant_type(antiquant_scale),
        antiquant_offset=antiquant_offset,
        bias=bias,
        quant_scale=quant_scale,
    )
    require_product(left, right)
    if is_950():
        require_untransposed(left)
    if x.numel() == 0 or weight.numel() == 0:
        raise refusal("x or weight is empty", "matrices with elements")
    depth, columns = right.shape
    require_shape((columns,), (1, columns), bias=bias)
    by_column = (1,), (1, 1), (columns,), (1, columns)
    if antiquant_group_size or right.dtype == FLOAT4_E2M1:
        if right.dtype not in (torch.int8, INT4):
            require_choice([BLOCK if right.dtype == FLOAT4_E2M1 else 0], antiquant_group_size=antiquant_group_size)
        if antiquant_group_size % BLOCK or not 0 < antiquant_group_size < depth:
            raise refusal(f"antiquant_group_size is {antiquant_group_size}", f"0, or a multiple of 32 below k={depth}")
        require_shape(right.grid((antiquant_group_size, 1)), antiquant_scale=antiquant_scale)
    else:
        require_shape(*by_column, antiquant_scale=antiquant_scale)
    right = antiquantized(right, antiquant_scale, antiquant_offset, antiquant_group_size, x.dtype)
    if quant_scale is None:
        if quant_offset is not None:
            raise Refusal("quant_offset needs a quant_scale")
        return product(left, right, bias).to(x.dtype)
    require_shape(*by_column, quant_scale=quant_scale)
    require_shape(quant_scale.shape, quant_offset=quant_offset)
    words = quant_scale if quant_scale.dtype in WORDS else pack_scales(quant_scale, quant_offset)
    return to_int8(product(left, right.scaled_by_column(words), bias, bias_in_sums=True), words)


def antiquant_type(scale: Tensor) -> DType:
    """No argument names the dtype of this scale, so torch_npu takes bytes for E8M0."""
    return E8M0 if scale.dtype == torch.uint8 else scale.dtype


def antiquantized(weight: Factor, scale: Tensor, offset: Tensor | None, group: int, dtype: torch.dtype) -> Factor:
    """`group` rows share a scale, or all of them if it is 0."""
    require_shape(scale.shape, antiquant_offset=offset)
    scale = scale.view(E8M0) if scale.dtype == torch.uint8 else scale
    return weight.scaled_by_block(scale, (group or 1, 1), offset, dtype)
