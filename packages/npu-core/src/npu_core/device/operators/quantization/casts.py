"""Conversions with no scale, or with scales that the caller gives."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.device.operators.checks import (
    FLOATS,
    by_chip,
    refusal,
    require_chip,
    require_choice,
    require_dtype,
    require_rank,
    require_same_dtype,
    require_shape,
)
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import (
    E8M0,
    FLOAT4,
    FLOAT4_E2M1,
    FLOAT8,
    FOUR_BITS,
    HIFLOAT8,
    INT4,
    DType,
    dtype_of,
    element_type,
    storage_dtype,
)
from npu_core.device.operators.encoding import as_words, decode, encode, pack_nibbles, to_hifloat8
from npu_core.device.operators.quantization.dtype_table import DTypeTable

_NARROW = (*FLOAT8, HIFLOAT8, E8M0, *FOUR_BITS)
_QUANTIZED: dict[DType, DType] = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}

_DIVIDING = DTypeTable("""
    chips  input  scales    zero_points      dtype
    a3     f32    f32|bf16  -|i8|u8|i32      i8|u8|i32
    a3     f16    f32|f16   -|i8|u8|i32      i8|u8|i32
    a3     bf16   f32|bf16  -|i8|u8|i32      i8|u8|i32
    a3     bf16   bf16      bf16             i8|u8|i32
    a5     f32    float     -|i8|u8|i32|f32  i8|u8|i32|f8|hif8
    a5     f16    f32|f16   -|i8|u8|i32|f32  i8|u8|i32|f8|hif8
    a5     bf16   f32|bf16  -|i8|u8|i32|f32  i8|u8|i32|f8|hif8
    a5     bf16   bf16      bf16             i8|u8|i32|f8|hif8
""")


@operator("npu_dtype_cast(Tensor self, int dtype, int? input_dtype=None) -> Tensor", gradients=("input",))
def npu_dtype_cast(input: Tensor, dtype: int, input_dtype: int | None) -> Tensor:
    """Converts to a dtype of torch or of torch_npu, where `input_dtype` says what the input's bytes mean.

    HiF8 comes back as uint8, and 4-bit values as uint8 with two in each. Only the 950 has these and the 8-bit floats.
    """
    source, target = element_type(input, input_dtype), dtype_of(dtype)
    for narrow in (source, target):
        if narrow in _NARROW:
            require_chip("Ascend950", what=str(narrow))
    if source in FLOAT4 or target in FOUR_BITS:
        require_rank(range(1, 9), input=input)
    if source is INT4 or target is INT4:
        require_choice([torch.int32], input_dtype=source)
        return pack_nibbles(input)
    if source in _NARROW:
        values = decode(input, source)
    else:
        values = input if source == input.dtype else input.view(storage_dtype(source))
    if target is HIFLOAT8:
        return to_hifloat8(values.float())
    if target in FLOAT4:
        return encode(values.float(), target)
    return values.to(values.device, storage_dtype(target))  # With the device named, float64 stays float64.


@operator(
    "npu_quantize(Tensor self, Tensor scales, Tensor? zero_points, int dtype, int axis=1, bool div_mode=True) -> Tensor"
)
def npu_quantize(
    input: Tensor, scales: Tensor, zero_points: Tensor | None, dtype: int, axis: int, div_mode: bool
) -> Tensor:
    """Divides by the scales along `axis`, or multiplies with `div_mode=False`, then adds the zero points and rounds.

    With `div_mode=False` all tensors have one dtype, every `axis` above -2 means the last, and `torch.quint4x2` gives
    int32 with eight values in each. Only the 950 gives 8-bit floats.
    """
    target = dtype_of(dtype)
    target = _QUANTIZED.get(target, target)
    require_rank(range(1, 9), input=input)
    if div_mode:
        _DIVIDING.require(input=input, scales=scales, zero_points=zero_points, dtype=target)
        require_rank(1, scales=scales)
    else:
        target = INT4 if target in (torch.quint4x2, torch.int32) else target
        require_choice(by_chip(a3=[torch.int8, INT4], a5=[torch.int8, INT4, *FLOAT8, HIFLOAT8]), dtype=target)
        require_dtype(FLOATS, input=input)
        require_same_dtype(input=input, scales=scales, zero_points=zero_points)
        axis = min(axis, -1)
        require_choice((-2, -1), axis=axis)
    require_shape(scales.shape, zero_points=zero_points)
    along_axis = [1] * input.ndim
    if scales.numel() != 1:
        require_choice(range(-input.ndim, input.ndim), axis=axis)
        along_axis[axis] = input.shape[axis]
        require_shape((1,), (input.shape[axis],), along_axis, scales=scales)
    factors = scales.float().reshape(along_axis)
    values = input.float() / factors if div_mode else input.float() * factors
    if zero_points is not None:
        values = values + zero_points.float().reshape(along_axis)
    return as_words(encode(values, INT4)) if target is INT4 else encode(values, target)


@operator("npu_convert_weight_to_int4pack(Tensor weight, int inner_k_tiles=0) -> Tensor", one_kernel=True)
def npu_convert_weight_to_int4pack(weight: Tensor, inner_k_tiles: int) -> Tensor:
    """Packs the low four bits of eight neighbouring int32 values into one.

    The 950 also takes a stack of matrices, and float32, which it packs as E2M1 into a float32 tensor. As in torch_npu,
    a float that E2M1 cannot hold to one bit of fraction becomes 0, and `inner_k_tiles` has no effect. The result's
    format is always ND.
    """
    require_dtype(by_chip(a3=[torch.int32], a5=[torch.int32, torch.float32]), weight=weight)
    require_rank(by_chip(a3=[2], a5=[2, 3]), weight=weight)
    if not weight.is_contiguous() or weight.numel() == 0:
        raise refusal("weight is empty or not contiguous", "a contiguous tensor with elements")
    if weight.dtype == torch.int32:
        return as_words(pack_nibbles(weight))
    cut = (weight.view(torch.int32) & -(1 << 22)).view(torch.float32)
    is_held = decode(encode(cut, FLOAT4_E2M1), FLOAT4_E2M1) == cut
    return as_words(encode(torch.where(is_held, cut, 0), FLOAT4_E2M1)).view(torch.float32)
