"""Makes tensors of Python's numbers, and converts them from one type to another."""

from __future__ import annotations

import dataclasses
import functools

from npu_core import ir
from npu_core.ndarrays import minifloats
from npu_core.ndarrays.checks import require
from npu_core.ndarrays.value import NdArray
from npu_core.tracing.values import Value, describe
from npu_triton import dtypes
from npu_triton.errors import CompilationError
from npu_triton.values import NOWHERE, Emitter, Tensor

_FORMATS = {dtypes.float8e4nv: minifloats.E4M3, dtypes.float8e5: minifloats.E5M2}


def is_number(value: Value) -> bool:
    return isinstance(dtypes.unwrapped(value), int | float)


def to_tensor(out: Emitter, value: Value) -> Tensor:
    value = dtypes.unwrapped(value)
    if isinstance(value, Tensor):
        return value
    if isinstance(value, ir.Expr):
        return Tensor.of(NdArray.scalar(value))
    if not is_number(value):
        raise CompilationError(f"a number or a tensor is needed here, not {describe(value)}", kind="WRONG_DTYPE")
    return constant(out, value, dtypes.of_number(value))


def constant(out: Emitter, value: float, dtype: dtypes.dtype) -> Tensor:
    if dtype.is_fp8():
        return cast(out, constant(out, value, dtypes.float32), dtype)
    if dtype.is_int() and isinstance(value, float) and not value.is_integer():
        raise CompilationError(f"{value} is not a value of {dtype}", hint="use a float dtype", kind="WRONG_DTYPE")
    return Tensor(dtype, NdArray.scalar(ir.const(value, out.held_as(dtype))))


def as_dtype(value: Value) -> dtypes.dtype:
    if not isinstance(value, dtypes.dtype):
        raise CompilationError(f"{describe(value)} is not a dtype of Triton", hint="use one such as tl.float32")
    return value.scalar


def as_index(out: Emitter, value: Value) -> ir.Expr:
    """An integer scalar as an i64."""
    tensor = to_tensor(out, value)
    if tensor.array.long_axes or not tensor.dtype.is_int():
        raise CompilationError(f"an integer is needed here, not {tensor.describe()}", kind="WRONG_DTYPE")
    return ir.cast(out.scalar(tensor.array.element), ir.INDEX)


def cast(out: Emitter, value: Value, dtype: dtypes.dtype, rounding: str | None = None) -> Tensor:
    """Floats round to the nearest and truncate to integers. Integers wrap. Anything but zero is true."""
    if isinstance(value, float) and dtype.is_floating():
        return constant(out, value, dtype)
    tensor = to_tensor(out, value)
    source, narrows = tensor.dtype, dtype.is_floating() and tensor.dtype.primitive_bitwidth > dtype.primitive_bitwidth
    if source == dtype:
        return tensor
    if rounding not in (None, "rtne", "rtz") or (rounding and not (narrows and source.is_floating())):
        hint = 'it is "rtne" or "rtz", and only for a cast to a narrower float'
        raise CompilationError(f"a cast from {source} to {dtype} cannot round by {rounding!r}", hint=hint)
    if source.is_ptr() or dtype.is_ptr():
        return _cast_pointers(out, tensor, dtype)
    held = out.held_as(dtype)
    if source.is_fp8():
        return cast(out, Tensor.of(minifloats.decoded(out, tensor.array, _FORMATS[source])), dtype)
    if dtype.is_fp8():
        wide = cast(out, tensor, dtypes.float32).array
        return Tensor(dtype, minifloats.encoded(out, wide, _FORMATS[dtype], towards_zero=rounding == "rtz"))
    convert = _towards_zero if rounding == "rtz" else ir.cast
    return Tensor(dtype, out.apply(lambda element: convert(element, held), tensor.array))


def bitcast(out: Emitter, value: Value, dtype: dtypes.dtype) -> Tensor:
    tensor = to_tensor(out, value)
    if tensor.dtype.is_ptr() or dtype.is_ptr():
        return cast(out, tensor, dtype)
    if tensor.dtype.primitive_bitwidth != dtype.primitive_bitwidth:
        message = f"a bit cast from {tensor.dtype} to {dtype} changes the width"
        raise CompilationError(message, hint="leave out `bitcast=True` to convert the value", kind="WRONG_DTYPE")
    held = out.held_as(dtype)
    return Tensor(dtype, out.apply(lambda element: ir.bitcast(element, held), tensor.array))


def _towards_zero(value: ir.Expr, dtype: ir.DType) -> ir.Expr:
    """Where the nearest 16-bit float is farther from zero, take the one whose bits are one less."""
    nearest = ir.cast(value, dtype)
    is_beyond = ir.apply("gt", ir.apply("abs", ir.cast(nearest, value.dtype)), ir.apply("abs", value))
    bits = ir.bitcast(nearest, ir.DType.I16)
    return ir.bitcast(ir.select(is_beyond, bits - 1, bits), dtype)


def _cast_pointers(out: Emitter, tensor: Tensor, dtype: dtypes.dtype) -> Tensor:
    if dtype.is_bool():
        return Tensor.of(NdArray(tensor.shape, ir.as_expr(True)))
    if not isinstance(dtype, dtypes.pointer_type):
        return _address_of(out, tensor, dtype)
    if not isinstance(tensor.dtype, dtypes.pointer_type):
        return cast(out, _bytes_at(out, tensor), dtype)
    old, new = (max(one.element_ty.itemsize, 1) for one in (tensor.dtype, dtype))
    if old >= new:
        return dataclasses.replace(tensor, dtype=dtype, array=out.apply(lambda x: x * (old // new), tensor.array))
    is_aligned = out.apply(lambda offset: ir.apply("eq", offset % (new // old), 0), tensor.array)
    require(out, is_aligned, f"this pointer is not aligned to the {new} bytes of {dtype.element_ty}")
    return dataclasses.replace(tensor, dtype=dtype, array=out.apply(lambda x: x // (new // old), tensor.array))


def _address_of(out: Emitter, pointers: Tensor, dtype: dtypes.dtype) -> Tensor:
    if not dtype.is_int() or dtype.int_bitwidth != 64:
        raise CompilationError(
            f"a pointer cannot be cast to {dtype}", hint="an address has 64 bits", kind="WRONG_DTYPE"
        )
    out.reached_by_address()
    as_bytes = cast(out, pointers, dtypes.pointer_type(dtypes.uint8))
    assert as_bytes.origin is not None

    def address(origin: ir.Expr, offset: ir.Expr) -> ir.Expr:
        start: ir.Expr = ir.ZERO
        for index in sorted(pointers.origins - {NOWHERE}):
            start = ir.select(ir.apply("eq", origin, index), out.addresses[index], start)
        return start + offset

    return cast(out, Tensor.of(out.apply(address, as_bytes.origin, as_bytes.array)), dtype)


def _bytes_at(out: Emitter, integers: Tensor) -> Tensor:
    """Pointers to bytes. Each is tied to the tensor that it leads into, so that its accesses are checked."""
    if not integers.dtype.is_int():
        raise CompilationError(f"{integers.describe()} cannot be cast to a pointer", kind="WRONG_DTYPE")
    addresses, reached = out.computed(cast(out, integers, dtypes.int64).array), out.reached_by_address()
    origin, offsets = NdArray(addresses.shape, ir.const(NOWHERE, ir.DType.I32)), addresses
    for index in reached:
        distance = out.apply(functools.partial(ir.apply, "add", -out.addresses[index]), addresses)
        is_inside = out.apply(functools.partial(_is_below, out.arguments[index].size), distance)
        origin = out.computed(out.apply(ir.select, is_inside, NdArray.scalar(ir.const(index, ir.DType.I32)), origin))
        offsets = out.computed(out.apply(ir.select, is_inside, distance, offsets))
    return Tensor(dtypes.pointer_type(dtypes.uint8), offsets, origin, frozenset({NOWHERE, *reached}))


def _is_below(size: ir.Expr, distance: ir.Expr) -> ir.Expr:
    return ir.apply("and", ir.apply("ge", distance, 0), ir.apply("lt", distance, size))
