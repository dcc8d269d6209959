"""The operators that read and change a tensor's storage format, as torch_npu has them with CANN 9.1."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from npu_core.chips import BLOCK_BYTES, Arch, current_chip
from npu_core.device.npu.switches import config
from npu_core.device.operators.definition import Operator, operator
from npu_core.storage_formats import FRACTAL, PLAIN, Format, default_format, format_of, set_label
from npu_core.torch_compat.schemas import is_fake

_DTYPES = "*, int? customize_dtype=None, int? input_dtype=None"
_BY_BLOCK = {int(format.name.rpartition("_")[2]): format for format in FRACTAL - {Format.FRACTAL_NZ}}
_UNKNOWN = {Format.UNDEFINED, Format.NC1HWC0_C04, Format.HWCN, Format.NC, Format.NCL}
"""`torch_npu.Format` names these, but torch_npu has no storage shape for them."""
_NUMBERS_BY_BITS = {
    4: (285, 296, 297),
    8: (0, 1, 11, 23, 24, 44, 258, 260, 268, 290, 291, 292, 293),
    16: (2, 5, 15, 27, 257, 262, 263, 283),
    32: (3, 6, 28, 256, 259, 264),
    64: (4, 7, 29, 265, 266, 267),
}
"""A dtype arrives as its number: torch's own, or CANN's plus 256."""


def _format(tensor: Tensor) -> Format:
    if tensor.device.type != "npu":
        raise RuntimeError(f"only npu tensors have a format, and this one is on {tensor.device}")
    return format_of(tensor)


@operator("get_npu_format(Tensor self) -> int", shapes=lambda input: torch.library.get_ctx().new_dynamic_size())
def get_npu_format(input: Tensor) -> int:
    """The number of a tensor's storage format.

    A compiled graph serves tensors of any format, so the compiler cannot know the result.
    """
    return int(_format(input))


class _Cast(Operator):
    def kernel(self, *args: Any, **kwargs: Any) -> Tensor:
        arguments = self.bind(args, kwargs)
        format, block = _stored_as(**arguments)
        copy: Tensor = super().kernel(*args, **kwargs)
        if format is not _format(copy):
            set_label(copy, format, block)
        return copy


def _copy(input: Tensor, **_: int | None) -> Tensor:
    """`npu_format_cast`, but it always copies."""
    return input.clone()


cast = _Cast(
    f"_npu_format_cast(Tensor self, int acl_format, {_DTYPES}) -> Tensor",
    _copy,
    gradients=("input",),
    one_kernel=True,
)


@operator(f"npu_format_cast(Tensor self, int acl_format, {_DTYPES}) -> Tensor", composite=True)
def npu_format_cast(input: Tensor, acl_format: int, **dtypes: int | None) -> Tensor:
    """A contiguous copy in another format, or the tensor itself if it has that format."""
    if not is_fake(input) and not input.is_meta and _format(input) == acl_format:
        return input
    copy: Tensor = torch.ops.npu._npu_format_cast(input, acl_format, **dtypes)
    return copy


@operator(f"npu_format_cast.Tensor(Tensor self, Tensor dst, {_DTYPES}) -> Tensor", composite=True)
def npu_format_cast_like(input: Tensor, dst: Tensor, **dtypes: int | None) -> Tensor:
    copy: Tensor = npu_format_cast.formula(input, torch.ops.npu.get_npu_format(dst), **dtypes)
    return copy


@operator(f"npu_format_cast_.acl_format(Tensor(a!) self, int acl_format, {_DTYPES}) -> Tensor(a!)", composite=True)
def npu_format_cast_(input: Tensor, acl_format: int, **dtypes: int | None) -> Tensor:
    """Gives a tensor a new storage in another format. Its other views keep the old one."""
    with torch.no_grad():
        copy = npu_format_cast.formula(input, acl_format, **dtypes)
        return input if copy is input else input.set_(copy)


@operator(f"npu_format_cast_(Tensor(a!) self, Tensor src, {_DTYPES}) -> Tensor(a!)", composite=True)
def npu_format_cast_from(input: Tensor, src: Tensor, **_: int | None) -> Tensor:
    """`npu_format_cast` in place. Given `src`, the tensor keeps its format and gets the values of `src`."""
    return input.copy_(src)


@operator(
    "empty_with_format(int[] size, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None,"
    " bool? pin_memory=None, int acl_format=2, int? base_addr_aligned_kb=None) -> Tensor",
    composite=True,
)
def empty_with_format(size: Sequence[int], acl_format: int, base_addr_aligned_kb: int | None, **options: Any) -> Tensor:
    """`torch.empty` in a storage format."""
    plain = torch.empty(size, **{name: value for name, value in options.items() if value is not None})
    made: Tensor = npu_format_cast.formula(plain, acl_format)
    return made


def _stored_as(input: Tensor, acl_format: int, **dtypes: int | None) -> tuple[Format, int]:
    """The format that a cast really gives, and the columns of one fractal."""
    if acl_format not in set(Format) - _UNKNOWN:
        raise RuntimeError(f"unknown format type: {acl_format}")
    format, plain = Format(acl_format), default_format(input)
    if format in PLAIN:
        return format, 0
    if format in FRACTAL and input.ndim < 2:
        return Format.ND, 0
    # CANN's newer operator makes fractals whatever the switch says. All else takes the old way, which obeys it.
    is_newer = format in FRACTAL and (input.ndim != 4 or current_chip().arch is Arch.A5)
    if not (is_newer or config.allow_internal_format):
        warnings.warn(f"the tensor stays {plain}: {format} needs torch.npu.config.allow_internal_format", stacklevel=1)
        return plain, 0
    return _fractals(input, format, **dtypes) if format in FRACTAL else (format, 0)


def _fractals(
    input: Tensor, format: Format, customize_dtype: int | None, input_dtype: int | None
) -> tuple[Format, int]:
    """A line of a fractal holds 32 bytes of `customize_dtype`. By default, wide elements count as float16."""
    own_bits = 8 * input.itemsize if input_dtype is None else _bits(input_dtype)
    line_bits = min(own_bits, 16) if input_dtype is None else own_bits
    if customize_dtype is not None:
        line_bits = _bits(customize_dtype)
    elif format is not Format.FRACTAL_NZ:
        return format, next(block for block, named in _BY_BLOCK.items() if named is format)
    block = BLOCK_BYTES * 8 // line_bits
    if own_bits == 4 and line_bits < 32:
        block //= 2  # The tensor holds them in pairs.
    is_named = current_chip().arch is Arch.A5 and customize_dtype is not None and line_bits != own_bits
    return _BY_BLOCK[block] if is_named else Format.FRACTAL_NZ, block


def _bits(dtype: int) -> int:
    for bits, numbers in _NUMBERS_BY_BITS.items():
        if dtype in numbers:
            return bits
    raise RuntimeError(f"the dtype with the number {dtype} cannot be laid out in fractals")
