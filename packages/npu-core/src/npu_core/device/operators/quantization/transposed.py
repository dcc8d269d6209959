"""Batched products whose batch is the middle axis of the result, as the heads are in attention."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from npu_core.device.operators.checks import (
    is_950,
    refusal,
    require_absent,
    require_choice,
    require_multiple,
    require_rank,
    require_shape,
)
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import E8M0, HIFLOAT8, dtype_of, element_type, storage_dtype
from npu_core.device.operators.encoding import encode
from npu_core.device.operators.quantization.dtype_table import DTypeTable
from npu_core.device.operators.quantization.factors import Factor, product, require_product
from npu_core.device.operators.quantization.matmul import require_group_sizes
from npu_core.device.operators.quantization.microscaling import BLOCK
from npu_core.device.operators.quantization.scale_words import scales_in, to_int8

_IN_ORDER, _BATCH_SECOND, _TRANSPOSED = [0, 1, 2], [1, 0, 2], [0, 2, 1]
_SIZES_ON_A3 = range(1, 65536)

_PLAIN = DTypeTable("""
    chips  input    weight   scale
    a3|a5  f16|f32  f16|f32  -
    a3|a5  bf16     bf16     -
    a3|a5  f16      f16      i64
""")
_QUANTIZED = DTypeTable("""
    chips  x1    x2    x2_scale  x1_scale  dtype
    a5     f8    f8    f32       f32       f16|bf16
    a5     e4m3  e4m3  e8m0      e8m0      f16|bf16
    a5     hif8  hif8  i64       -|i64     f16|bf16|hif8
""")


@operator(
    "npu_transpose_batchmatmul(Tensor input, Tensor weight, *, Tensor? bias=None, Tensor? scale=None,"
    " int[]? perm_x1=None, int[]? perm_x2=None, int[]? perm_y=None, int? batch_split_factor=1) -> Tensor",
    one_kernel=True,
)
def npu_transpose_batchmatmul(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    scale: Tensor | None,
    perm_x1: Sequence[int] | None,
    perm_x2: Sequence[int] | None,
    perm_y: Sequence[int] | None,
    batch_split_factor: int | None,
) -> Tensor:
    """Multiplies batches of matrices after permuting their axes, and gives the result as (m, batch, n).

    No chip takes a bias. Before the 950, k and n are multiples of 16. With `scale` the result is int8, and its
    shape is (m, 1, batch * n).
    """
    _PLAIN.require(input=input, weight=weight, scale=scale)
    require_absent("on every chip", bias=bias)
    require_rank(3, input=input, weight=weight)
    left_order = _order("perm_x1", perm_x1, _IN_ORDER, _BATCH_SECOND)
    right_order = _order("perm_x2", perm_x2, _IN_ORDER, _TRANSPOSED)
    _order("perm_y", perm_y, _BATCH_SECOND)
    left = Factor("input", input.permute(left_order), input.dtype)
    right = Factor("weight", weight.permute(right_order), weight.dtype)
    batch, rows, depth, columns = _sizes(left, right)
    parts = 1 if batch_split_factor is None else batch_split_factor
    if parts < 1 or batch % parts or (scale is not None and parts != 1):
        raise refusal(f"batch_split_factor is {parts}", f"a divisor of the batch, {batch}, and only 1 with scale")
    if not is_950():
        require_choice(_SIZES_ON_A3, batch=batch, n=columns)
        require_multiple(16, k=depth, n=columns)
        if scale is not None:
            require_choice(_SIZES_ON_A3, **{"batch * n": batch * columns})
        is_long = left_order == _BATCH_SECOND and batch * depth > _SIZES_ON_A3[-1]
        is_basic = left_order == _BATCH_SECOND and scale is None and parts == 1
        if (is_long or right_order == _TRANSPOSED) and not is_basic:
            found = "batch * k is above 65535" if is_long else f"perm_x2 is {right_order}"
            raise refusal(found, "that only with perm_x1=[1, 0, 2], no scale and batch_split_factor=1")

    values = product(left, right).transpose(0, 1)
    if scale is not None:
        require_shape((batch * columns,), scale=scale)
        return to_int8(values.flatten(1) * scales_in(scale), scale)[:, None]
    if parts > 1:
        values = values.reshape(rows, parts, batch // parts * columns).transpose(0, 1)
    return values.to(input.dtype)


@operator(
    "npu_transpose_quant_batchmatmul(Tensor x1, Tensor x2, int dtype, *, Tensor? bias=None, Tensor? x1_scale=None,"
    " Tensor? x2_scale=None, int[]? group_sizes=None, int[]? perm_x1=None, int[]? perm_x2=None, int[]? perm_y=None,"
    " int? batch_split_factor=1, int? x1_dtype=None, int? x2_dtype=None) -> Tensor",
    one_kernel=True,
)
def npu_transpose_quant_batchmatmul(
    x1: Tensor,
    x2: Tensor,
    dtype: int,
    bias: Tensor | None,
    x1_scale: Tensor | None,
    x2_scale: Tensor | None,
    group_sizes: Sequence[int] | None,
    perm_x1: Sequence[int] | None,
    perm_x2: Sequence[int] | None,
    perm_y: Sequence[int] | None,
    batch_split_factor: int | None,
    x1_dtype: int | None,
    x2_dtype: int | None,
) -> Tensor:
    """Multiplies (m, batch, k) by (batch, k, n) in 8-bit floats, and gives the scaled result as (m, batch, n).

    It needs a 950, and takes no bias. With MX scales, k is a multiple of 64. With float32 scales, k is 512 and
    n is 128.
    """
    result, left_type, right_type = dtype_of(dtype), element_type(x1, x1_dtype), element_type(x2, x2_dtype)
    _QUANTIZED.require(x1=left_type, x2=right_type, x2_scale=x2_scale, x1_scale=x1_scale, dtype=result)
    assert x2_scale is not None
    require_absent("on every chip", bias=bias)
    require_rank(3, x1=x1, x2=x2)
    require_choice((None, 1), batch_split_factor=batch_split_factor)
    _order("perm_y", perm_y, _BATCH_SECOND)
    right_orders = [_IN_ORDER] if x2_scale.dtype == torch.float32 else [_IN_ORDER, _TRANSPOSED]
    right_order = _order("perm_x2", perm_x2, *right_orders)
    left = Factor("x1", x1.permute(_order("perm_x1", perm_x1, _BATCH_SECOND)), left_type)
    right = Factor("x2", x2.permute(right_order), right_type)
    batch, rows, depth, columns = _sizes(left, right)

    if x2_scale.dtype == E8M0 and x1_scale is not None:
        require_group_sizes(group_sizes, (1, 1, BLOCK))
        require_multiple(2 * BLOCK, k=depth)
        pairs = depth // (2 * BLOCK)
        require_shape((rows, batch, pairs, 2), x1_scale=x1_scale)
        require_shape([*((batch, pairs, columns)[axis] for axis in right_order), 2], x2_scale=x2_scale)
        left = left.with_mx_rows("x1_scale", x1_scale.transpose(0, 1))
        right = right.with_mx_columns("x2_scale", x2_scale.permute(*right_order, 3))
    else:
        if left_type is not HIFLOAT8:
            require_choice([512], k=depth)
            require_choice([128], n=columns)
        require_shape((1,) if left_type is HIFLOAT8 else (rows,), x1_scale=x1_scale)
        require_shape((columns,), x2_scale=x2_scale)
        left = left if x1_scale is None else left.scaled_by_row(x1_scale)
        right = right.scaled_by_column(x2_scale)
    values = product(left, right).transpose(0, 1)
    return encode(values, result) if result is HIFLOAT8 else values.to(storage_dtype(result))


def _order(name: str, given: Sequence[int] | None, default: list[int], *others: list[int]) -> list[int]:
    order = default if given is None else list(given)
    require_choice([default, *others], **{name: order})
    return order


def _sizes(left: Factor, right: Factor) -> tuple[int, int, int, int]:
    """The batch, m, k and n."""
    require_product(left, right)
    batch, rows, depth = left.shape
    require_choice([batch], **{f"the batch of {right.name}": right.shape[0]})
    return batch, rows, depth, right.shape[2]
