"""The factors of a quantised product: codes, and the scales that say what they stand for."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from npu_core.device.operators.checks import Refusal, is_950, refusal, require_shape
from npu_core.device.operators.dtypes import E8M0, FLOAT4_E2M1, FOUR_BITS, INT4, DType, element_type
from npu_core.device.operators.encoding import decode
from npu_core.device.operators.quantization.microscaling import BLOCK, scale_pairs
from npu_core.device.operators.quantization.scale_words import WORDS, scales_in

_MAX_LINE_ON_A3 = 65535
_INTEGERS = (torch.int8, INT4)


@dataclass(frozen=True)
class Blocks:
    """A scale for each block of a matrix, and an offset that is added to the codes first."""

    scale: Tensor
    size: tuple[int, int]
    offset: Tensor | None = None
    computed_in: torch.dtype = torch.float32

    def applied_to(self, values: Tensor) -> Tensor:
        if self.offset is not None:
            values = values + self._spread(self.offset.float(), values)
            # The vector unit adds in float16, and takes bfloat16 through float32.
            values = values.half().float() if self.computed_in == torch.float16 else values
        return (values * self._spread(self.scale, values)).to(self.computed_in).float()

    def _spread(self, grid: Tensor, values: Tensor) -> Tensor:
        for axis, size in zip((-2, -1), self.size, strict=True):
            if size != 1:
                grid = grid.repeat_interleave(size, axis).narrow(axis, 0, values.shape[axis])
        return grid


@dataclass(frozen=True)
class Factor:
    """A matrix, or a batch of them. Nothing is decoded before `values`."""

    name: str
    codes: Tensor
    dtype: DType
    packed_axis: int = -1
    scale: Tensor | None = None
    """A scale that is the same all along the depth of the product. It multiplies the sums, as on the chip."""
    blocks: Blocks | None = None
    """Scales that are applied before the product."""

    @classmethod
    def of(cls, name: str, tensor: Tensor, dtype: int | None = None, *, beside: Factor | None = None) -> Factor:
        """int32 holds eight int4 values. So does float32 hold E2M1, in a weight `beside` an input of another dtype."""
        element = element_type(tensor, dtype)
        if element == torch.int32:
            element = INT4
        elif element == torch.float32 and beside is not None and beside.dtype != torch.float32:
            element = FLOAT4_E2M1
        return cls(name, tensor, element, -2 if is_transposed(tensor) else -1)

    @property
    def shape(self) -> tuple[int, ...]:
        """In values, not in the elements that hold them."""
        shape = list(self.codes.shape)
        if self.dtype in FOUR_BITS:
            shape[self.packed_axis] *= 2 * self.codes.element_size()
        return tuple(shape)

    @property
    def is_transposed(self) -> bool:
        return self.packed_axis == -2

    def values(self) -> Tensor:
        values = decode(self.codes, self.dtype, self.packed_axis)
        return values if self.blocks is None else self.blocks.applied_to(values)

    def rows(self, span: slice) -> Factor:
        """For a matrix that is not transposed, and has scales for each row."""
        scale = None if self.scale is None else self.scale[span]
        blocks = self.blocks and replace(self.blocks, scale=self.blocks.scale[span])
        return replace(self, codes=self.codes[span], scale=scale, blocks=blocks)

    def scaled_by_row(self, scale: Tensor) -> Factor:
        return replace(self, scale=scale_values(scale).reshape(-1, 1))

    def scaled_by_column(self, scale: Tensor) -> Factor:
        return replace(self, scale=scale_values(scale).reshape(1, -1))

    def scaled_by_block(
        self,
        scale: Tensor,
        size: tuple[int, int],
        offset: Tensor | None = None,
        computed_in: torch.dtype = torch.float32,
    ) -> Factor:
        return replace(self, blocks=Blocks(scale_values(scale), size, offset, computed_in))

    def grid(self, size: tuple[int, int]) -> tuple[int, int]:
        """How many blocks of a size cover one matrix."""
        return (self.shape[-2] + size[0] - 1) // size[0], (self.shape[-1] + size[1] - 1) // size[1]

    def with_mx_rows(self, name: str, scale: Tensor) -> Factor:
        """For the left factor. Its scales lie in pairs along the depth."""
        *batch, rows, depth = self.shape
        require_shape(*_with_or_without(batch, (rows, scale_pairs(depth), 2)), **{name: scale})
        return self.scaled_by_block(scale.view(E8M0).float().flatten(-2), (1, BLOCK))

    def with_mx_columns(self, name: str, scale: Tensor) -> Factor:
        """For the right factor. Each pair of scales along the depth lies side by side in the last axis."""
        *batch, depth, columns = self.shape
        require_shape(*_with_or_without(batch, (scale_pairs(depth), columns, 2)), **{name: scale})
        return self.scaled_by_block(scale.view(E8M0).float().transpose(-1, -2).flatten(-3, -2), (BLOCK, 1))


def is_transposed(tensor: Tensor) -> bool:
    """torch_npu's test, which also tells it along which axis 4-bit values are packed."""
    if tensor.ndim < 2 or (tensor.shape[-1] == 1 and tensor.shape[-2] == 1):
        return False
    return bool(tensor.stride(-2) == 1 and tensor.stride(-1) == tensor.shape[-2])


def scale_values(scale: Tensor) -> Tensor:
    return scales_in(scale) if scale.dtype in WORDS else scale.float()


def require_product(left: Factor, right: Factor) -> None:
    if left.shape[-1] != right.shape[-2]:
        raise Refusal(f"{left.name} and {right.name} hold {left.shape} and {right.shape} values, which do not multiply")
    for factor in (left, right):
        line = factor.shape[factor.packed_axis]
        if not is_950() and line > _MAX_LINE_ON_A3:
            raise refusal(f"the innermost axis of {factor.name} has {line} values", f"at most {_MAX_LINE_ON_A3}")


def require_untransposed(*factors: Factor) -> None:
    for factor in factors:
        if factor.is_transposed:
            raise refusal(f"{factor.name} is a transposed view", "a contiguous tensor here")


def integer_sums(left: Factor, right: Factor) -> Tensor:
    """float32 would round sums above 2**24, and torch's product of integers is slow."""
    device = left.codes.device
    return (left.values().to(device, torch.float64) @ right.values().to(device, torch.float64)).int()


def product(left: Factor, right: Factor, bias: Tensor | None = None, *, bias_in_sums: bool = False) -> Tensor:
    """In float32. An integer bias is added to the sums, and a float one after the scales unless `bias_in_sums`."""
    if all(factor.dtype in _INTEGERS and factor.blocks is None for factor in (left, right)):
        sums = integer_sums(left, right)
    else:
        sums = left.values() @ right.values()
    if bias is not None and (bias_in_sums or not bias.is_floating_point()):
        sums, bias = sums + bias, None
    result = sums.float()
    for scale in (right.scale, left.scale):
        if scale is not None:
            result = result * scale
    return result if bias is None else result + bias.float()


def product_in_halves(left: Factor, right: Factor, assist: Tensor) -> Tensor:
    """int8 times int4, which the chip computes from the two halves of each byte.

    To make the low half signed it subtracts 8. `assist` makes up for that if it is 8 times each column's sum.
    """
    shifted = replace(left, codes=left.codes.float() - 8, dtype=torch.float32, scale=None)
    result = product(shifted, right, assist)
    return result if left.scale is None else result * left.scale


def _with_or_without(batch: list[int], shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [shape, (*batch, *shape)]
