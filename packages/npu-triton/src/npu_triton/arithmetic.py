"""Triton's rules of promotion, and its operators."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from npu_core import ir
from npu_core.ndarrays.reductions import is_nan
from npu_core.ndarrays.value import NdArray
from npu_core.tracing.values import Value
from npu_triton import dtypes
from npu_triton.conversion import cast, constant, is_number, to_tensor
from npu_triton.dtypes import PropagateNan
from npu_triton.errors import CompilationError, UnsupportedLanguageConstruct
from npu_triton.values import Emitter, Tensor

_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "shr": ">>",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_DIVISIONS = ("div", "floordiv", "mod")
_ON_INTEGERS = ("floordiv", "and", "or", "xor", "shl", "shr")
_IN_THE_IR = {"floordiv": "div", "mod": "rem"}
"""`//` and `%` round towards zero, as in C."""
_ON_ONE_BIT = {"add": "xor", "sub": "xor", "mul": "and"}


def common_type(left: Value, right: Value, divides: bool = False) -> dtypes.dtype:
    """The type in which two tensors or Python numbers meet."""
    first, second = (one.dtype if isinstance(one, Tensor) else dtypes.of_number(one) for one in (left, right))
    # A Python number takes the tensor's type, unless it is of a higher kind: bool, then integer, then float.
    if isinstance(left, Tensor) != isinstance(right, Tensor):
        own, number = (first, second) if isinstance(left, Tensor) else (second, first)
        if _kind(number) <= _kind(own):
            first = second = own
    floats = {one for one in (first, second) if one.is_floating()}
    for wide in (dtypes.float64, dtypes.float32):
        if wide in floats:
            return wide
    # Division of 16-bit floats is done in float32, and so is all that mixes bfloat16 with anything but float16.
    if dtypes.float16 in floats or dtypes.bfloat16 in floats:
        is_plain = dtypes.float16 in floats or first == second
        return dtypes.float32 if divides or not is_plain else dtypes.float16 if dtypes.float16 in floats else first
    if floats:
        if not (first.is_fp8() and second.is_fp8()):
            raise _refusal(f"{first} and {second} have no common type", "cast both to float16 or float32")
        return first if first == second else dtypes.float16
    if divides and first.is_int_signed() != second.is_int_signed():
        raise _refusal(f"{first} cannot be divided by {second}: only one is signed", "cast one of them")
    return wider_integer(first, second)


def wider_integer(first: dtypes.dtype, second: dtypes.dtype) -> dtypes.dtype:
    """The wider type or, of two that are equally wide, the unsigned one. It is C's rule, without the step to `int`."""
    return max(first, second, key=lambda one: (one.int_bitwidth, one.is_int_unsigned()))


def promoted(out: Emitter, left: Value, right: Value, divides: bool = False) -> tuple[Tensor, Tensor]:
    operands = [dtypes.unwrapped(one) if is_number(one) else _numbers(out, one) for one in (left, right)]
    dtype = common_type(operands[0], operands[1], divides)
    for number in (one for one in operands if not isinstance(one, Tensor) and dtype.is_int()):
        if not dtype.get_int_min_value() <= number <= dtype.get_int_max_value():
            raise _refusal(f"{number} is out of the range of {dtype}", "cast the tensor to a type that holds it")
    first, second = (
        cast(out, one, dtype) if isinstance(one, Tensor) else constant(out, one, dtype) for one in operands
    )
    return first, second


def elementwise(out: Emitter, function: Callable[..., ir.Expr], *operands: Tensor) -> Tensor:
    if any(operand.dtype.is_fp8() for operand in operands):
        hint = "cast it to float16 or float32 first"
        raise UnsupportedLanguageConstruct("the chip has no arithmetic on fp8", hint=hint, kind="WRONG_DTYPE")
    return Tensor.of(out.apply(function, *(operand.array for operand in operands))).checked()


def binary(out: Emitter, op: str, left: Value, right: Value) -> Tensor:
    """A key of the tracer's `OPERATORS`."""
    if op == "pow":
        raise _refusal(
            "tensors have no operator `**`", "multiply, or use `pow` of triton.language.extra.cann.libdevice"
        )
    if op in ("add", "sub") and (_is_pointer(left) or (op == "add" and _is_pointer(right))):
        return _moved(out, op, *((left, right) if _is_pointer(left) else (right, left)))
    first, second = promoted(out, left, right, op in _DIVISIONS)
    dtype = first.dtype
    if op in _ON_INTEGERS and not dtype.is_int():
        raise _refusal(f"`{_SYMBOLS[op]}` takes integers, not {dtype}", "cast the operands first")
    if op == "div" and dtype.is_int():
        first, second = cast(out, first, dtypes.float32), cast(out, second, dtypes.float32)
    elif dtype.is_bool() and op not in (*_ON_ONE_BIT, "and", "or", "xor", *ir.COMPARISONS):
        return cast(out, binary(out, op, cast(out, first, dtypes.int32), cast(out, second, dtypes.int32)), dtype)
    elif op == "shr" and isinstance(left, Tensor) and left.dtype.is_int_signed() != dtype.is_int_signed():
        # The left operand's own type decides whether the sign is kept.
        shifting = dtypes.get_int_dtype(dtype.int_bitwidth, left.dtype.is_int_signed())
        return cast(out, binary(out, op, cast(out, first, shifting), cast(out, second, shifting)), dtype)
    name = _ON_ONE_BIT.get(op, op) if first.dtype.is_bool() else _IN_THE_IR.get(op, op)
    return elementwise(out, lambda a, b: ir.apply(name, a, b), first, second)


def unary(out: Emitter, op: str, value: Value) -> Tensor:
    """`neg` or `invert`."""
    tensor = _numbers(out, value)
    if op == "neg":
        if tensor.was_bool:
            raise _refusal("a bool cannot be negated", "use `~`, or cast it first")
        return binary(out, "sub", constant(out, 0, tensor.dtype), tensor)
    if not tensor.dtype.is_int():
        raise _refusal(f"`~` and `not` take integers and bools, not {tensor.dtype}", "compare it with zero")
    return elementwise(out, lambda a: ir.apply("not", a), cast(out, tensor, dtypes.int1) if tensor.was_bool else tensor)


def logical(out: Emitter, op: str, left: Value, right: Value) -> Tensor:
    """`and` or `or`, element by element. Both sides are always computed."""
    return binary(out, op, cast(out, left, dtypes.int1), cast(out, right, dtypes.int1))


def extremum(out: Emitter, op: str, left: Value, right: Value, propagate_nan: PropagateNan) -> Tensor:
    """`max` or `min`. Python numbers count as tensors here, and bfloat16 becomes float32."""
    first, second = promoted(out, without_bfloat16(out, left), without_bfloat16(out, right))
    function = ir.maximum if op == "max" else ir.minimum
    if propagate_nan is PropagateNan.ALL:
        return elementwise(out, function, first, second)
    return elementwise(out, lambda a, b: ignoring_nan(op, a, b), first, second)


def ignoring_nan(op: str, first: ir.Expr, second: ir.Expr) -> ir.Expr:
    """IEEE's `maxNum` or `minNum`, which give NaN only if both are."""
    return ir.select(is_nan(first), second, ir.select(is_nan(second), first, ir.apply(op, first, second)))


def without_bfloat16(out: Emitter, value: Value) -> Tensor:
    tensor = _numbers(out, value)
    return cast(out, tensor, dtypes.float32) if tensor.dtype.is_bf16() else tensor


def choice(out: Emitter, condition: Value, left: Value, right: Value) -> Tensor:
    test = cast(out, condition, dtypes.int1).array
    if _is_pointer(left) and _is_pointer(right) and left.dtype == right.dtype:
        offsets = out.apply(ir.select, test, left.array, right.array)
        is_one = len(origins := left.origins | right.origins) == 1
        origin = (
            NdArray(offsets.shape, left.origin.element)
            if is_one
            else out.apply(ir.select, test, left.origin, right.origin)
        )
        return Tensor(left.dtype, offsets, origin, origins).checked()
    first, second = promoted(out, left, right)
    return Tensor(first.dtype, out.apply(ir.select, test, first.array, second.array)).checked()


def _moved(out: Emitter, op: str, pointer: Tensor, distance: Value) -> Tensor:
    count = to_tensor(out, distance)
    if not count.dtype.is_int():
        raise _refusal(
            f"a pointer moves by an integer, not by {count.describe()}", "cast the offset to an integer type"
        )
    assert pointer.origin is not None
    offsets = out.apply(lambda at, by: ir.apply(op, at, ir.cast(by, ir.INDEX)), pointer.array, count.array)
    return dataclasses.replace(pointer, array=offsets, origin=pointer.origin.broadcast_to(offsets.shape)).checked()


def _numbers(out: Emitter, value: Value) -> Tensor:
    tensor = to_tensor(out, value)
    if tensor.dtype.is_ptr():
        raise _refusal(f"numbers are needed here, not {tensor.describe()}", "read what it points to with tl.load")
    return tensor


def _is_pointer(value: Value) -> bool:
    return isinstance(value, Tensor) and value.dtype.is_ptr()


def _kind(dtype: dtypes.dtype) -> int:
    return 0 if dtype.is_bool() else 1 if dtype.is_int() else 2


def _refusal(message: str, hint: str) -> CompilationError:
    return CompilationError(message, hint=hint, kind="WRONG_DTYPE")
