"""The numbers by which torch_npu's operators name dtypes, and the dtypes that torch lacks.

A schema's `int` takes a `torch.dtype`, which arrives as torch's own number for it, or one of the constants such as
`torch_npu.hifloat8`, which are CANN's numbers plus 256.
"""

from __future__ import annotations

import enum

import torch
from torch import Tensor

from npu_core.device.operators.checks import Refusal, not_simulated


class VendorType(enum.Enum):
    """A dtype that no torch tensor has. Its codes travel in integer tensors, and an argument says what they mean."""

    INT4 = "int4"
    HIFLOAT8 = "hifloat8"
    FLOAT4_E1M2 = "float4_e1m2fn_x2"

    def __str__(self) -> str:
        return f"torch_npu.{self.value}"


DType = torch.dtype | VendorType

INT4, HIFLOAT8, FLOAT4_E1M2 = VendorType
FLOAT4_E2M1, E8M0 = torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
FLOAT4: tuple[DType, ...] = (FLOAT4_E2M1, FLOAT4_E1M2)
FLOAT8: tuple[DType, ...] = (torch.float8_e4m3fn, torch.float8_e5m2)
FOUR_BITS: tuple[DType, ...] = (INT4, *FLOAT4)

_CANN_NUMBERS = {
    "float32": 0, "float16": 1, "int8": 2, "int32": 3, "uint8": 4, "int16": 6, "uint16": 7, "uint32": 8,
    "int64": 9, "uint64": 10, "float64": 11, "bool": 12, "string": 13, "complex64": 16, "complex128": 17,
    "bfloat16": 27, "int4": 29, "uint1": 30, "complex32": 33, "hifloat8": 34, "float8_e5m2": 35,
    "float8_e4m3fn": 36, "float8_e8m0fnu": 37, "float6_e3m2": 38, "float6_e2m3": 39,
    "float4_e2m1fn_x2": 40, "float4_e1m2fn_x2": 41,
}  # fmt: skip
CONSTANTS = {name: 256 + number for name, number in _CANN_NUMBERS.items()}
"""What `torch_npu.NAME` is."""

# The order of c10::ScalarType, which only ever grows at its end because saved models hold the numbers.
_TORCH_NUMBERS = {
    "uint8": 0, "int8": 1, "int16": 2, "int32": 3, "int64": 4, "float16": 5, "float32": 6, "float64": 7,
    "complex32": 8, "complex64": 9, "complex128": 10, "bool": 11, "qint8": 12, "quint8": 13, "qint32": 14,
    "bfloat16": 15, "quint4x2": 16, "float8_e5m2": 23, "float8_e4m3fn": 24, "uint16": 27, "uint32": 28,
    "uint64": 29, "float8_e8m0fnu": 44, "float4_e2m1fn_x2": 45,
}  # fmt: skip
_NAMES = {number: name for numbers in (CONSTANTS, _TORCH_NUMBERS) for name, number in numbers.items()}
_BY_NAME: dict[str, DType] = {name: getattr(torch, name) for name in _TORCH_NUMBERS} | {
    member.value: member for member in VendorType
}


def dtype_of(number: int | None, default: DType | None = None) -> DType:
    """The dtype that an `int` argument names, or `default` if the caller left it out."""
    if number is None and default is not None:
        return default
    if number not in _NAMES:
        raise Refusal(f"{number} is the number of no dtype that the chip has")
    if _NAMES[number] not in _BY_NAME:
        raise not_simulated(f"torch_npu.{_NAMES[number]}")
    return _BY_NAME[_NAMES[number]]


def element_type(tensor: Tensor, number: int | None) -> DType:
    """What a tensor's bytes mean, given the argument such as `x_dtype` that may override its own dtype."""
    dtype = dtype_of(number, tensor.dtype)
    size = dtype.itemsize if isinstance(dtype, torch.dtype) else 1
    if size != tensor.element_size():
        raise Refusal(f"a tensor of {tensor.dtype} cannot be read as {dtype}, whose elements have another size")
    return dtype


def storage_dtype(dtype: DType) -> torch.dtype:
    """The dtype of the tensor in which an operator returns values. Two 4-bit values share a byte."""
    return dtype if isinstance(dtype, torch.dtype) and dtype != FLOAT4_E2M1 else torch.uint8
