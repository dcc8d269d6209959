"""The product of two quantised matrices."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from npu_core.device.operators.checks import (
    Refusal,
    is_950,
    refusal,
    require_multiple,
    require_rank,
    require_shape,
)
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import E8M0, FLOAT4_E2M1, FOUR_BITS, INT4, dtype_of, element_type, storage_dtype
from npu_core.device.operators.quantization.dtype_table import DTypeTable
from npu_core.device.operators.quantization.factors import (
    Factor,
    integer_sums,
    product,
    product_in_halves,
    require_product,
    require_untransposed,
)
from npu_core.device.operators.quantization.microscaling import BLOCK
from npu_core.device.operators.quantization.scale_words import WORDS, pack_scales, to_int8

_COLUMNS = "chips x1 x2 pertoken_scale output_dtype scale bias offset y_scale"
_BY_CHANNEL = DTypeTable(f"""
    {_COLUMNS}
    a3|a5  i8    i8    -      i8        i64       -|i32           -|f32  -
    a3|a5  i8    i8    -      f16       i64       -|i32           -      -
    a5     i8    i8    -      bf16      i64       -|i32           -      -
    a3|a5  i8    i8    -      i32       f32|bf16  -|i32           -      -
    a3|a5  i8    i8    -|f32  bf16      f32|bf16  -|i32|bf16|f32  -      -
    a3|a5  i8    i8    f32    f16       f32       -|i32|f16|f32   -      -
    a3|a5  i4    i4    -      f16       i64       -|i32           -      -
    a3|a5  i4    i4    f32    bf16      f32|bf16  -|i32|bf16|f32  -      -
    a3|a5  i4    i4    f32    f16       f32       -|i32|f16|f32   -      -
    a3     i8    i4    f32    f16|bf16  i64       -               f32    -
    a5     f8    f8    -      float     i64       -|f32           -      -
    a5     f8    f8    f32    float     f32       -|f32           -      -
    a5     hif8  hif8  -      float     i64       -|f32           -      -
    a5     hif8  hif8  f32    float     f32       -|f32           -      -
""")
_BY_GROUP = DTypeTable(f"""
    {_COLUMNS}
    a3     i8    i4    f32  f16|bf16  i64   -  f32  -
    a3|a5  i4    i4    f32  f16|bf16  f32   -  f16  -
    a5     e4m3  e2m1  -    f16       f16   -  -    i64
    a5     e4m3  e2m1  -    bf16      bf16  -  -    i64
""")
_BY_BLOCK = DTypeTable(f"""
    {_COLUMNS}
    a3|a5  i8    i8    f32  bf16   f32  f32  -  -
    a5     f8    f8    f32  float  f32  -    -  -
    a5     hif8  hif8  f32  float  f32  -    -  -
""")
_MX = DTypeTable(
    f"""
    {_COLUMNS}
    a5  f8    f8    e8m0  float  e8m0  -|f32   -  -
    a5  e2m1  e2m1  e8m0  float  e8m0  -|f32   -  -
    a5  e4m3  e2m1  e8m0  f16    e8m0  -|f16   -  -
    a5  e4m3  e2m1  e8m0  bf16   e8m0  -|bf16  -  -
    """,
    "MX scales",
)

INT4_GROUP = 256
"""The rows of an int4 weight that share a scale."""
TILE = 128
"""The side of a block with one float32 scale."""


@operator(
    "npu_quant_matmul(Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None, Tensor? pertoken_scale=None,"
    " Tensor? bias=None, int? output_dtype=None, int? x1_dtype=None, int? x2_dtype=None,"
    " int? pertoken_scale_dtype=None, int? scale_dtype=None, int[]? group_sizes=None, Tensor? y_scale=None) -> Tensor",
    one_kernel=True,
)
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    offset: Tensor | None,
    pertoken_scale: Tensor | None,
    bias: Tensor | None,
    output_dtype: int | None,
    x1_dtype: int | None,
    x2_dtype: int | None,
    pertoken_scale_dtype: int | None,
    scale_dtype: int | None,
    group_sizes: Sequence[int] | None,
    y_scale: Tensor | None,
) -> Tensor:
    """Multiplies quantised matrices, with `pertoken_scale` for `x1` and `scale` for `x2`.

    Scales are for rows and columns, for groups of 256 rows of an int4 weight, for blocks of 128, or on the 950 for MX
    blocks. An int32 bias is added before the scales, and a float one after them. Without `pertoken_scale`, a float32
    scale keeps 10 bits of its fraction, except from int8 to bfloat16. An int32 result is not scaled. An int64 scale
    brings its own offset, and `offset` is then not read. With int8 times int4, `offset` must be 8 times the sum of
    each scaled column.
    """
    require_rank(range(2, 7), x1=x1, x2=x2)
    left = Factor.of("x1", x1, x1_dtype)
    right = Factor.of("x2", x2, x2_dtype, beside=left)
    result = dtype_of(output_dtype, torch.int8)
    is_in_halves = (left.dtype, right.dtype) == (torch.int8, INT4)
    keeps_float_scale = result == torch.int32 or (result == torch.bfloat16 and left.dtype == right.dtype == torch.int8)
    if scale.dtype == torch.float32 and pertoken_scale is None and not keeps_float_scale:
        scale = pack_scales(scale, offset)

    scale_type = element_type(scale, scale_dtype)
    if scale_type == E8M0:
        table = _MX
    elif scale.ndim < 2 or (scale.dtype in WORDS and not is_in_halves):
        table = _BY_CHANNEL
    else:
        table = _BY_GROUP if right.dtype in FOUR_BITS else _BY_BLOCK
    table.require(
        x1=left.dtype,
        x2=right.dtype,
        pertoken_scale=None if pertoken_scale is None else element_type(pertoken_scale, pertoken_scale_dtype),
        output_dtype=result,
        scale=scale_type,
        bias=bias,
        offset=offset,
        y_scale=y_scale,
    )
    _require_shapes(left, right, bias)

    if table is _BY_CHANNEL:
        left, right = _by_channel(left, right, pertoken_scale, scale, offset, group_sizes)
    elif table is _BY_GROUP:
        left, right = _by_group(left, right, pertoken_scale, scale, offset, y_scale, group_sizes)
    else:
        assert pertoken_scale is not None
        left, right = (_mx if table is _MX else _by_block)(left, right, pertoken_scale, scale, group_sizes)

    if result == torch.int32:
        return integer_sums(left, right) + (0 if bias is None else bias)
    if is_in_halves:
        assert offset is not None
        require_shape(right.shape[-1:], offset=offset)
        values = product_in_halves(left, right, offset)
    else:
        # The FIX pipe applies a packed scale, after the cube unit has added the bias.
        values = product(left, right, bias, bias_in_sums=scale.dtype in WORDS)
    return to_int8(values, scale) if result == torch.int8 else values.to(storage_dtype(result))


def require_group_sizes(group_sizes: Sequence[int] | None, actual: tuple[int, int, int]) -> None:
    """The sizes along m, n and k. CANN works out those that are 0 from the shapes of the scales."""
    given = list(group_sizes or (0, 0, 0))
    if len(given) != 3 or any(size not in (0, wanted) for size, wanted in zip(given, actual, strict=True)):
        raise refusal(f"group_sizes is {given}", f"{list(actual)} with these scales, or 0 for any of them")


def _require_shapes(left: Factor, right: Factor, bias: Tensor | None) -> None:
    require_product(left, right)
    if left.shape[-1] == 0:
        raise refusal("x1 has no columns", "at least one")
    is_mixed = right.dtype in FOUR_BITS and left.dtype not in FOUR_BITS
    if is_mixed or left.dtype is INT4:
        require_untransposed(left)
        require_rank(2, x2=right.codes)
    if is_mixed:
        require_rank(2, x1=left.codes)
        (require_untransposed if right.dtype is INT4 else _require_transposed)(right)
    try:
        batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except RuntimeError:
        raise Refusal(f"the batches of x1 {left.shape} and x2 {right.shape} do not broadcast") from None
    columns = right.shape[-1]
    shapes: list[tuple[int, ...]] = [(columns,)]
    if len(batch) == 1 and left.dtype is not INT4:
        shapes.append((batch[0], 1, columns))
    elif not batch and is_950():
        shapes.append((1, columns))
    require_shape(*shapes, bias=bias)


def _by_channel(
    left: Factor,
    right: Factor,
    pertoken_scale: Tensor | None,
    scale: Tensor,
    offset: Tensor | None,
    group_sizes: Sequence[int] | None,
) -> tuple[Factor, Factor]:
    require_group_sizes(group_sizes, (0, 0, 0))
    rows, columns = left.shape[-2], right.shape[-1]
    require_shape((1,), (columns,), (1, columns), scale=scale)
    require_shape((1,), (columns,), offset=offset)
    if pertoken_scale is not None:
        shapes: list[tuple[int, ...]] = [(rows,)]
        if left.dtype not in (torch.int8, INT4):
            shapes.append((1,))
        elif left.dtype != right.dtype:
            shapes.append((rows, 1))
        require_shape(*shapes, pertoken_scale=pertoken_scale)
        left = left.scaled_by_row(pertoken_scale)
    return left, right.scaled_by_column(scale)


def _by_group(
    left: Factor,
    right: Factor,
    pertoken_scale: Tensor | None,
    scale: Tensor,
    offset: Tensor | None,
    y_scale: Tensor | None,
    group_sizes: Sequence[int] | None,
) -> tuple[Factor, Factor]:
    depth, columns = right.shape
    group = INT4_GROUP if right.dtype is INT4 else BLOCK
    require_group_sizes(group_sizes, (1, 1, group))
    require_multiple(1024 if left.dtype is INT4 else group, k=depth)
    require_shape(right.grid((group, 1)), scale=scale)
    require_shape((left.shape[-2], 1), pertoken_scale=pertoken_scale)
    require_shape((1, columns), y_scale=y_scale)
    zero_points = None
    if left.dtype is INT4 and offset is not None:
        _require_transposed(right)
        require_multiple(256, n=columns)
        require_shape(scale.shape, offset=offset)
        zero_points = -offset
    elif left.dtype == torch.int8 and depth >= 29576:
        raise refusal(f"k is {depth}", "less than 29576 for int8 times int4")
    right = right.scaled_by_block(scale, (group, 1), zero_points)
    if y_scale is not None:
        right = right.scaled_by_column(y_scale)
    return left if pertoken_scale is None else left.scaled_by_row(pertoken_scale), right


def _by_block(
    left: Factor, right: Factor, pertoken_scale: Tensor, scale: Tensor, group_sizes: Sequence[int] | None
) -> tuple[Factor, Factor]:
    """Each row of x1 has its own scales. Only 8-bit floats may share them among 128 rows."""
    is_by_row = left.dtype == torch.int8 or pertoken_scale.shape[-2:-1] == left.shape[-2:-1]
    left_size, right_size = (1 if is_by_row else TILE, TILE), (TILE, TILE)
    require_shape((*left.shape[:-2], *left.grid(left_size)), pertoken_scale=pertoken_scale)
    require_shape((*right.shape[:-2], *right.grid(right_size)), scale=scale)
    # With one row, both heights of block mean the same.
    height = group_sizes[0] if group_sizes and group_sizes[0] == TILE and left.shape[-2] == 1 else left_size[0]
    require_group_sizes(group_sizes, (height, TILE, TILE))
    _require_same_order(left, "pertoken_scale", pertoken_scale, -2)
    _require_same_order(right, "scale", scale, -2)
    if not is_950():
        require_untransposed(left)
        _require_transposed(right)
        require_multiple(4 * TILE, k=right.shape[-2])
        require_multiple(2 * TILE, n=right.shape[-1])
    return left.scaled_by_block(pertoken_scale, left_size), right.scaled_by_block(scale, right_size)


def _mx(
    left: Factor, right: Factor, pertoken_scale: Tensor, scale: Tensor, group_sizes: Sequence[int] | None
) -> tuple[Factor, Factor]:
    require_group_sizes(group_sizes, (1, 1, BLOCK))
    scaled = left.with_mx_rows("pertoken_scale", pertoken_scale), right.with_mx_columns("scale", scale)
    if right.codes.dtype != torch.float32:
        _require_same_order(left, "pertoken_scale", pertoken_scale, -3)
        _require_same_order(right, "scale", scale, -3)
    if left.dtype == FLOAT4_E2M1 and left.shape[-1] <= 2:
        raise refusal(f"k is {left.shape[-1]}", "more than 2 for 4-bit floats")
    return scaled


def _require_transposed(factor: Factor) -> None:
    if not factor.is_transposed:
        raise refusal(f"{factor.name} is not a transposed view", "the transpose of a contiguous (n, k) tensor here")


def _require_same_order(factor: Factor, name: str, scale: Tensor, axis: int) -> None:
    """The kernel has one flag for whether a matrix and its scales are transposed."""
    orders = [
        bool(tensor.stride(at + 1) == tensor.stride(at) * tensor.shape[at])
        for tensor, at in ((factor.codes, -2), (scale, axis))
        if tensor.shape[at] != 1 or tensor.shape[at + 1] != 1
    ]
    if len(set(orders)) > 1:
        raise Refusal(f"{factor.name} and {name} must both be transposed views, or neither")
