"""The first half of a quantised expert in one call: the product, SwiGLU, and quantisation for the second product."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from npu_core.device.operators.checks import (
    FLOATS,
    is_950,
    refusal,
    require_absent,
    require_choice,
    require_dtype,
    require_multiple,
    require_rank,
    require_shape,
)
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import E8M0, FLOAT4_E2M1, INT4, DType, dtype_of, storage_dtype
from npu_core.device.operators.encoding import encode, value_range
from npu_core.device.operators.quantization.dtype_table import DTypeTable
from npu_core.device.operators.quantization.dynamic import divided
from npu_core.device.operators.quantization.experts import scaled_by_groups, typed
from npu_core.device.operators.quantization.factors import (
    Factor,
    product,
    product_in_halves,
    require_product,
    require_untransposed,
)
from npu_core.device.operators.quantization.groups import ENDS, SIZES, by_expert, has_values, read_groups
from npu_core.device.operators.quantization.microscaling import quantize_blocks
from npu_core.storage_formats import label_of

_BY_CHANNEL, _BY_GROUP, _MX = range(3)

_DTYPES = DTypeTable("""
    chips  x     weight  weight_scale  x_scale  quant_dtype  weight_assist_matrix  smooth_scale
    a3|a5  i8    i8      float         f32      i8           -                     -
    a3     i8    i4      i64           f32      i8           f32                   -
    a3     i4    i4      i64|f32       f32      i8           -                     -|f32
    a5     f8    f8      f32|bf16      f32      f8           -                     -
    a5     hif8  hif8    f32|bf16      f32      hif8         -                     -
    a5     f8    f8      e8m0          e8m0     f8           -                     -
    a5     e4m3  e2m1    e8m0          e8m0     e4m3         -                     -
    a5     e2m1  e2m1    e8m0          e8m0     f8|e2m1      -                     -
""")


@operator(
    "npu_grouped_matmul_swiglu_quant_v2(Tensor x, Tensor[] weight, Tensor[] weight_scale, Tensor x_scale,"
    " Tensor group_list, *, Tensor? smooth_scale=None, Tensor[]? weight_assist_matrix=None, Tensor? bias=None,"
    " int? dequant_mode=0, int? dequant_dtype=0, int? quant_mode=0, int? quant_dtype=1, int? group_list_type=0,"
    " int[]? tuning_config=None, int? x_dtype=None, int? weight_dtype=None, int? weight_scale_dtype=None,"
    " int? x_scale_dtype=None) -> (Tensor, Tensor)",
    one_kernel=True,
)
def npu_grouped_matmul_swiglu_quant_v2(
    x: Tensor,
    weight: Sequence[Tensor],
    weight_scale: Sequence[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    smooth_scale: Tensor | None,
    weight_assist_matrix: Sequence[Tensor] | None,
    bias: Tensor | None,
    dequant_mode: int | None,
    dequant_dtype: int | None,
    quant_mode: int | None,
    quant_dtype: int | None,
    group_list_type: int | None,
    tuning_config: Sequence[int] | None,
    x_dtype: int | None,
    weight_dtype: int | None,
    weight_scale_dtype: int | None,
    x_scale_dtype: int | None,
) -> tuple[Tensor, Tensor]:
    """Multiplies each group of rows by its expert's weight, applies SwiGLU, and quantises by row or in MX blocks.

    Rows after the last group hold poison. Before the 950, an int8 weight must be cast to FRACTAL_NZ, or have the five
    axes of that format. The 950 needs `dequant_dtype`, and `weight_scale_dtype` for MX scales.
    """
    require_absent("on every chip", bias=bias)
    require_rank(2, x=x)
    require_dtype([torch.int64], group_list=group_list)
    require_choice((ENDS, SIZES), group_list_type=group_list_type or ENDS)
    is_mx, result = weight_scale_dtype is not None, dtype_of(quant_dtype, torch.int8)
    require_choice([_MX if is_mx else _BY_CHANNEL], quant_mode=quant_mode or _BY_CHANNEL)
    dequantized = _dequantized_dtype(dequant_dtype, is_mx)
    require_choice(range(1, 129) if is_mx else [1], **{"the number of tensors in weight": len(weight)})
    is_stacked = not (is_mx and weight[0].ndim == 2)
    require_rank((3, 5) if is_stacked else 2, weight=weight[0])
    count = weight[0].shape[0] if is_stacked else len(weight)
    weights = by_expert("weight", [_in_logical_order(tensor) for tensor in weight], count, stacked=is_stacked)
    scales = by_expert("weight_scale", weight_scale, count, stacked=is_stacked)
    assists = weight_assist_matrix and by_expert("weight_assist_matrix", weight_assist_matrix, count, stacked=True)
    groups = read_groups("group_list", group_list, group_list_type or ENDS, count, x.shape[0])

    tokens = Factor.of("x", x, x_dtype)
    first = Factor.of("weight", weights[0], weight_dtype)
    _DTYPES.require(
        x=tokens.dtype,
        weight=first.dtype,
        weight_scale=typed(scales[0], weight_scale_dtype),
        x_scale=typed(x_scale, x_scale_dtype),
        quant_dtype=result,
        weight_assist_matrix=weight_assist_matrix[0] if weight_assist_matrix else None,
        smooth_scale=smooth_scale,
    )
    _require_layout(tokens, first, weight[0], is_mx)
    rows, columns = x.shape[0], first.shape[1]
    require_shape((count, columns // 2), (count,), smooth_scale=smooth_scale)
    is_in_halves = (tokens.dtype, first.dtype) == (torch.int8, INT4)
    if is_mx:
        require_choice([_MX], dequant_mode=dequant_mode)
        tokens = tokens.with_mx_rows("x_scale", x_scale)
    else:
        require_dtype([torch.float32], x_scale=x_scale)
        require_choice((_BY_CHANNEL, _BY_GROUP) if is_in_halves else [_BY_CHANNEL], dequant_mode=dequant_mode or 0)
        require_rank(3 if dequant_mode == _BY_GROUP else 2, weight_scale=weight_scale[0])
        require_shape((rows,), x_scale=x_scale)
        tokens = tokens.scaled_by_row(x_scale)

    def scaled_weight(expert: int) -> Factor:
        factor = Factor.of("weight", weights[expert], weight_dtype)
        require_shape(first.codes.shape, weight=factor.codes)
        if is_mx:
            return factor.with_mx_columns("weight_scale", scales[expert])
        return scaled_by_groups(factor, "weight_scale", scales[expert])

    for number in range(len(weight)):
        scaled_weight(number)  # Weights that get no rows must fit too.
    activated = x.new_empty((groups[-1].stop, columns // 2), dtype=torch.float32)
    for group in groups:
        if group.stop > group.start:
            factors = tokens.rows(group.span), scaled_weight(group.expert)
            if is_in_halves and assists is not None:
                require_shape((columns,), weight_assist_matrix=assists[group.expert])
                values = product_in_halves(*factors, assists[group.expert])
            else:
                values = product(*factors)
            gate, up = values.to(dequantized).float().chunk(2, -1)
            smoothing = 1 if smooth_scale is None else smooth_scale[group.expert]
            activated[group.span] = torch.nn.functional.silu(gate) * up * smoothing
    return _quantized(activated, result, is_mx, rows)


def _dequantized_dtype(dequant_dtype: int | None, is_mx: bool) -> torch.dtype:
    """The default, 0, means float32 before the 950. There torch_npu reads it as uint8, and refuses it."""
    if dequant_dtype is None or (dequant_dtype == 0 and not is_950()):
        return torch.float32
    dtype = dtype_of(dequant_dtype)
    require_choice(FLOATS if is_950() and not is_mx else [torch.float32], dequant_dtype=dtype)
    return storage_dtype(dtype)


def _in_logical_order(weight: Tensor) -> Tensor:
    """Five axes are those of FRACTAL_NZ: the experts, strips of columns, fractals, and a fractal's rows and columns."""
    if weight.ndim != 5:
        return weight
    experts, strips, fractals, rows, columns = weight.shape
    # The view of a tensor that was cast has those axes on a chip, but here its bytes are in logical order.
    is_cast = has_values(weight) and (label := label_of(weight)) is not None and len(label.shape) != 5
    return (weight if is_cast else weight.permute(0, 2, 3, 1, 4)).reshape(experts, fractals * rows, strips * columns)


def _require_layout(tokens: Factor, first: Factor, stored: Tensor, is_mx: bool) -> None:
    require_product(tokens, first)
    require_untransposed(tokens)
    depth, columns = first.shape
    require_multiple(128 if is_mx else 2, n=columns)
    if is_950():
        return
    require_choice(range(2, 10241), n=columns)
    if first.dtype is INT4:
        require_choice(range(1, 20000), k=depth)
    elif stored.ndim != 5 and has_values(stored) and label_of(stored) is None:
        raise refusal("the int8 weight is in the format ND", "FRACTAL_NZ, from torch_npu.npu_format_cast(weight, 29)")


def _quantized(values: Tensor, dtype: DType, is_mx: bool, rows: int) -> tuple[Tensor, Tensor]:
    if not is_mx:
        scale = values.abs().amax(-1, keepdim=True) / value_range(dtype)[1]
        return _with_rows(encode(divided(values, scale), dtype), rows), _with_rows(scale[:, 0], rows)
    codes, scales = (_with_rows(tensor, rows) for tensor in quantize_blocks(values, dtype))
    return codes.view(FLOAT4_E2M1) if dtype == FLOAT4_E2M1 else codes, scales.view(E8M0)


def _with_rows(written: Tensor, rows: int) -> Tensor:
    """The rows that no group covers stay as they were allocated."""
    whole = written.new_empty((rows, *written.shape[1:]))
    whole[: written.shape[0]] = written
    return whole
