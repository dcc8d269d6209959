"""What a grouped product does for one expert, in each way of quantising."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from npu_core.device.operators.checks import (
    is_950,
    not_simulated,
    refusal,
    require_choice,
    require_multiple,
    require_shape,
)
from npu_core.device.operators.dtypes import E8M0, FLOAT4_E2M1, INT4, DType, element_type, storage_dtype
from npu_core.device.operators.quantization.dtype_table import DTypeTable
from npu_core.device.operators.quantization.factors import (
    Factor,
    integer_sums,
    product,
    product_in_halves,
    require_product,
    require_untransposed,
)
from npu_core.device.operators.quantization.matmul import INT4_GROUP, TILE
from npu_core.device.operators.quantization.microscaling import BLOCK
from npu_core.device.operators.quantization.scale_words import to_int8
from npu_core.device.operators.quantization.weight_only import antiquant_type, antiquantized

_DTYPES = DTypeTable("""
    chips  x     weight     output_dtype  scale     per_token_scale  antiquant_scale  antiquant_offset  bias
    a3|a5  f16   f16        f16           -         -                -                -                 -|f16
    a5     f16   f16        f16           -         -                -                -                 f32
    a3|a5  bf16  bf16       bf16          -         -                -                -                 -|f32
    a5     bf16  bf16       bf16          -         -                -                -                 bf16
    a3|a5  f32   f32        f32           -         -                -                -                 -|f32
    a3|a5  i8    i8         i8            i64       -                -                -                 -|i32
    a3|a5  i8    i8         i32           -         -                -                -                 -|i32
    a3     i8    i8         bf16          bf16      -|f32            -                -                 -|i32
    a3     i8    i8         f16           f32       -|f32            -                -                 -|i32
    a5     i8    i8         f16|bf16|i32  i64       -                -                -                 -|i32
    a5     i8    i8         bf16          bf16|f32  -|f32            -                -                 -|i32|bf16|f32
    a5     i8    i8         f16           f32       -|f32            -                -                 -|i32|f16|f32
    a3     i4    i4         f16|bf16      i64       -|f32            -                -                 -
    a3|a5  i8    i4         f16|bf16      i64       f32              -                -                 f32
    a5     f8    f8         float         i64       -                -                -                 -
    a5     f8    f8         float         f32       -|f32            -                -                 -
    a5     hif8  hif8       float         i64       -                -                -                 -
    a5     hif8  hif8       float         f32       -|f32            -                -                 -
    a5     f8    f8         float         e8m0      e8m0             -                -                 -
    a5     e2m1  e2m1       float         e8m0      e8m0             -                -                 -|f32
    a5     e1m2  e1m2       float         e8m0      e8m0             -                -                 -|f32
    a3     f16   i8         f16           -         -                f16              f16               -|f16
    a3     bf16  i8         bf16          -         -                bf16             bf16              -|f32
    a3     f16   i4         f16           -         -                f16              -|f16             -|f16
    a3     bf16  i4         bf16          -         -                bf16             -|bf16            -|f32
    a5     f16   i8|i4      f16           -         -                f16              -|f16             -|f16
    a5     bf16  i8|i4      bf16          -         -                bf16             -|bf16            -|bf16|f32
    a5     f16   f8|hif8    f16           -         -                f16              -                 -|f16
    a5     bf16  f8|hif8    bf16          -         -                bf16             -                 -|bf16|f32
    a5     f16   e2m1       f16           -         -                e8m0             -                 -|f16
    a5     bf16  e2m1       bf16          -         -                e8m0             -                 -|bf16|f32
    a5     e4m3  e2m1       f16           -         e8m0             e8m0             -                 -|f16
    a5     e4m3  e2m1       bf16          -         e8m0             e8m0             -                 -|bf16
""")


@dataclass(frozen=True)
class Expert:
    """One group's part of each list argument of `npu_grouped_matmul`."""

    weight: Factor
    bias: Tensor | None
    scale: Tensor | None
    antiquant_scale: Tensor | None
    antiquant_offset: Tensor | None

    def require_dtypes(self, x: Factor, per_token_scale: Tensor | None, result: DType) -> None:
        _DTYPES.require(
            x=x.dtype,
            weight=self.weight.dtype,
            output_dtype=result,
            scale=self.scale,
            per_token_scale=per_token_scale,
            antiquant_scale=None if self.antiquant_scale is None else antiquant_type(self.antiquant_scale),
            antiquant_offset=self.antiquant_offset,
            bias=self.bias,
        )

    def scaled_weight(self, x: Factor) -> Factor:
        require_product(x, self.weight)
        require_shape(self.weight.shape[1:], bias=self.bias)
        if self.antiquant_scale is not None:
            return self._antiquantized(x, self.antiquant_scale)
        if self.scale is None:
            return self.weight
        if self.scale.dtype == E8M0:
            return self.weight.with_mx_columns("scale", self.scale)
        if self.weight.dtype is INT4:
            return self._int4_weight(x, self.scale)
        if x.blocks is not None:
            require_shape(self.weight.grid((TILE, TILE)), scale=self.scale)
            return self.weight.scaled_by_block(self.scale, (TILE, TILE))
        require_shape(self.weight.shape[1:], *([(), (1,)] if is_950() else []), scale=self.scale)
        return self.weight.scaled_by_column(self.scale)

    def apply(self, x: Factor, result: DType) -> Tensor:
        """An integer result has its own dtype. Others are left in float32, for the activation."""
        weight = self.scaled_weight(x)
        if result == torch.int32:
            return integer_sums(x, weight) + (0 if self.bias is None else self.bias)
        if (x.dtype, weight.dtype) == (torch.int8, INT4) and self.bias is not None:
            return product_in_halves(x, weight, self.bias)
        values = product(x, weight, self.bias)
        return to_int8(values, self.scale) if result == torch.int8 and self.scale is not None else values

    def _int4_weight(self, x: Factor, scale: Tensor) -> Factor:
        depth, columns = self.weight.shape
        if x.dtype is INT4:
            return scaled_by_groups(self.weight, "scale", scale)
        require_untransposed(self.weight)
        require_multiple(INT4_GROUP, k=depth)
        require_shape((columns,), (1, columns), (depth // INT4_GROUP, columns), scale=scale)
        if depth > 18432:
            raise refusal(f"k is {depth}", "at most 18432 for int8 times int4")
        return scaled_by_groups(self.weight, "scale", scale)

    def _antiquantized(self, x: Factor, scale: Tensor) -> Factor:
        if x.blocks is not None:
            return self.weight.with_mx_columns("antiquant_scale", scale)
        columns = self.weight.shape[1]
        if self.weight.dtype == FLOAT4_E2M1:
            require_shape(self.weight.grid((BLOCK, 1)), antiquant_scale=scale)
            group = BLOCK
        elif self.weight.dtype is INT4 and scale.ndim == 2:
            group = _rows_in_group(self.weight, "antiquant_scale", scale)
            if is_950():
                require_choice((32, 64, 128, 256), **{"the number of rows that share an antiquant_scale": group})
        else:
            require_shape((columns,), antiquant_scale=scale)
            group = 0
        return antiquantized(self.weight, scale, self.antiquant_offset, group, storage_dtype(x.dtype))


def typed(scale: Tensor | None, dtype: int | None) -> Tensor | None:
    """A scale as the dtype that an argument such as `scale_dtype` names."""
    return None if scale is None else scale.view(storage_dtype(element_type(scale, dtype)))


def scaled_by_groups(weight: Factor, name: str, scale: Tensor) -> Factor:
    """`scale` has one row for each equal share of the weight's rows, or only the axis of the columns."""
    if scale.ndim == 1:
        require_shape(weight.shape[1:], **{name: scale})
        return weight.scaled_by_column(scale)
    return weight.scaled_by_block(scale, (_rows_in_group(weight, name, scale), 1))


def scaled_tokens(x: Factor, scale: Tensor | None) -> Factor:
    """`per_token_scale` has MX blocks, blocks of 128 for 8-bit floats, or one value for each row."""
    if scale is None:
        return x
    if scale.dtype == E8M0:
        return x.with_mx_rows("per_token_scale", scale)
    rows = x.shape[0]
    if x.dtype in (torch.int8, INT4):
        require_shape((rows,), (rows, 1), per_token_scale=scale)
    elif scale.shape == x.grid((1, TILE)):
        return x.scaled_by_block(scale, (1, TILE))
    elif scale.ndim == 1 and scale.shape[0] != rows:
        raise not_simulated("a per_token_scale with one value for each group")
    else:
        require_shape((rows,), x.grid((1, TILE)), per_token_scale=scale)
    return x.scaled_by_row(scale)


def _rows_in_group(weight: Factor, name: str, scale: Tensor) -> int:
    depth, columns = weight.shape
    require_shape((None, columns), **{name: scale})
    if scale.shape[0] == 0 or depth % scale.shape[0]:
        raise refusal(f"{name} has {scale.shape[0]} rows for each expert", f"a divisor of k={depth}")
    return depth // scale.shape[0]
