"""The language's types, under the names that kernels know them by."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

from npu_core.ir import DType
from npu_triton.errors import CompilationError

_INTEGERS = {
    "int1": DType.BOOL,
    **{f"{sign}int{bits}": DType[f"{sign.upper() or 'I'}{bits}"] for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_FLOATS = {
    "fp8e4b15": (8, 3, 15),
    "fp8e4nv": (8, 3, 7),
    "fp8e4b8": (8, 3, 8),
    "fp8e5": (8, 2, 15),
    "fp8e5b16": (8, 2, 16),
    "fp16": (16, 10, 15),
    "bf16": (16, 7, 127),
    "fp32": (32, 23, 127),
    "fp64": (64, 52, 1023),
}
"""The bits of each, those of its mantissa, and the bias of its exponent."""
_HELD_AS = _INTEGERS | {
    "fp16": DType.F16,
    "bf16": DType.BF16,
    "fp32": DType.F32,
    "fp8e4nv": DType.U8,
    "fp8e5": DType.U8,
}


def _is(*names: str) -> Callable[[dtype], bool]:
    return lambda self: self.name in names


class dtype:
    """The type of a scalar, or of a block's elements."""

    class SIGNEDNESS(enum.Enum):
        SIGNED = 0
        UNSIGNED = 1

    def __init__(self, name: str) -> None:
        self.name: str = unwrapped(name)
        name = self.name
        if name in _FLOATS:
            self.primitive_bitwidth, self.fp_mantissa_width, self.exponent_bias = _FLOATS[name]
        elif name in _INTEGERS:
            self.primitive_bitwidth = self.int_bitwidth = 1 if name == "int1" else _INTEGERS[name].bits
            self.int_signedness = self.SIGNEDNESS.SIGNED if self.is_int_signed() else self.SIGNEDNESS.UNSIGNED
        elif name != "void":
            raise CompilationError(f"there is no dtype {name!r}", hint="use a name such as tl.float32")

    is_int1 = is_bool = _is("int1")
    is_int8, is_int16, is_int32, is_int64 = _is("int8"), _is("int16"), _is("int32"), _is("int64")
    is_uint8, is_uint16, is_uint32, is_uint64 = _is("uint8"), _is("uint16"), _is("uint32"), _is("uint64")
    is_fp16, is_bf16, is_fp32, is_fp64 = _is("fp16"), _is("bf16"), _is("fp32"), _is("fp64")
    is_fp8e4nv, is_fp8e4b8, is_fp8e4b15 = _is("fp8e4nv"), _is("fp8e4b8"), _is("fp8e4b15")
    is_fp8e5, is_fp8e5b16 = _is("fp8e5"), _is("fp8e5b16")
    is_fp8 = _is(*(name for name in _FLOATS if name.startswith("fp8")))
    is_floating, is_standard_floating = _is(*_FLOATS), _is("fp16", "bf16", "fp32", "fp64")
    is_int, is_int_signed = _is(*_INTEGERS), _is("int8", "int16", "int32", "int64")
    is_int_unsigned = _is("int1", "uint8", "uint16", "uint32", "uint64")
    is_void = _is("void")

    def is_ptr(self) -> bool:
        return isinstance(self, pointer_type)

    def is_block(self) -> bool:
        return isinstance(self, block_type)

    def is_const(self) -> bool:
        return False

    def get_int_min_value(self) -> int:
        return _INTEGERS[self.name].limits[0]

    def get_int_max_value(self) -> int:
        return _INTEGERS[self.name].limits[1]

    @property
    def itemsize(self) -> int:
        return self.primitive_bitwidth // 8

    @property
    def scalar(self) -> dtype:
        return self

    @property
    def held_as(self) -> DType | None:
        """The IR's dtype for it, unless no chip has it. An 8-bit float is held as its code."""
        return _HELD_AS.get(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other := unwrapped(other), dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


class pointer_type(dtype):
    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        self.element_ty: dtype = unwrapped(element_ty)
        if not isinstance(self.element_ty, dtype):
            raise CompilationError(f"a pointer cannot point to {element_ty!r}", hint="give a dtype such as tl.float32")
        self.name, self.address_space, self.primitive_bitwidth = f"pointer<{self.element_ty}>", address_space, 64


class block_type(dtype):
    def __init__(self, element_ty: dtype, shape: Sequence[int]) -> None:
        self.element_ty, self.shape, self.numel = element_ty, tuple(shape), math.prod(shape)
        self.name = f"<{list(shape)}, {element_ty}>"

    def get_block_shapes(self) -> tuple[int, ...]:
        return self.shape

    @property
    def scalar(self) -> dtype:
        return self.element_ty


class constexpr:
    """As an annotation, it marks a compile-time value. Called, it makes a global that kernels may read."""

    def __init__(self, value: Any) -> None:
        self.value: Any = unwrapped(value)

    def __class_getitem__(cls, _: object) -> type[Self]:
        return cls

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "value":
            raise AttributeError(name)
        return getattr(self.value, name)

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"


def unwrapped(value: Any) -> Any:
    """A value with no `constexpr` around it, or around its items."""
    if type(value) in (tuple, list):
        return tuple(map(unwrapped, value))
    return value.value if isinstance(value, constexpr) else value


def _on_values(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    return lambda *args: function(*unwrapped(args[::-1] if reflected else args))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    setattr(constexpr, f"__{_name}__", _on_values(getattr(operator, f"__{_name}__")))
    setattr(constexpr, f"__r{_name}__", _on_values(getattr(operator, f"__{_name}__"), reflected=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert", "index", "getitem", "call"):
    setattr(constexpr, f"__{_name}__", _on_values(getattr(operator, f"__{_name}__")))
for _function in (bool, int, float, hash, iter):
    setattr(constexpr, f"__{_function.__name__}__", _on_values(_function))


class PropagateNan(enum.Enum):
    NONE = 0
    ALL = 0xFFFF


void, int1 = dtype("void"), dtype("int1")
int8, int16, int32, int64 = map(dtype, ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(dtype, ("uint8", "uint16", "uint32", "uint64"))
float16, bfloat16, float32, float64 = map(dtype, ("fp16", "bf16", "fp32", "fp64"))
float8e4nv, float8e4b8, float8e4b15 = map(dtype, ("fp8e4nv", "fp8e4b8", "fp8e4b15"))
float8e5, float8e5b16 = dtype("fp8e5"), dtype("fp8e5b16")

_BY_IR = {held: dtype(name) for name, held in _HELD_AS.items() if not name.startswith("fp8")}
_BY_TORCH_NAME = {held.torch_name: known for held, known in _BY_IR.items()}
_BY_TORCH_NAME |= {"float64": float64, "float8_e4m3fn": float8e4nv, "float8_e5m2": float8e5, "float8_e8m0fnu": uint8}


def of_ir(held: DType) -> dtype:
    return _BY_IR[held]


def of_torch(torch_dtype: object) -> dtype | None:
    return _BY_TORCH_NAME.get(str(torch_dtype).removeprefix("torch."))


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    return int1 if bitwidth == 1 else dtype(f"int{bitwidth}" if signed else f"uint{bitwidth}")


def of_number(value: float) -> dtype:
    """The type of a Python number that becomes a tensor: the first of int32, uint32, int64 and uint64 that holds it."""
    if isinstance(value, bool):
        return int1
    if isinstance(value, float):
        is_single = not math.isfinite(value) or value == 0 or 2**-126 <= abs(value) <= (2 - 2**-23) * 2**127
        return float32 if is_single else float64
    for candidate in (int32, uint32, int64, uint64):
        if candidate.get_int_min_value() <= value <= candidate.get_int_max_value():
            return candidate
    raise CompilationError(f"{value} does not fit 64 bits", hint="a kernel's integers have at most 64 bits")
