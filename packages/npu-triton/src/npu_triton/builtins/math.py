"""Casts, and the functions that work element by element."""

from __future__ import annotations

import functools

from npu_core import ir
from npu_core.tracing.values import Value
from npu_triton import arithmetic, conversion, dtypes
from npu_triton.arithmetic import binary, elementwise, extremum, promoted
from npu_triton.conversion import as_dtype, to_tensor
from npu_triton.dtypes import PropagateNan
from npu_triton.errors import CompilationError
from npu_triton.values import METHODS, Builtin, Emitter, Tensor, method

_LOW_HALF = 0xFFFFFFFF


@method
def cast(
    out: Emitter,
    input: Value,
    dtype: Value,
    fp_downcast_rounding: Value = None,
    bitcast: Value = False,
    overflow_mode: Value = None,
) -> Tensor:
    """With the `overflow_mode` "saturate", a value beyond an integer type becomes its least or greatest."""
    tensor, dtype = to_tensor(out, input), as_dtype(dtype)
    if overflow_mode not in (None, "trunc", "saturate"):
        raise CompilationError(f"`overflow_mode` cannot be {overflow_mode!r}", hint='use "trunc" or "saturate"')
    if bitcast:
        return conversion.bitcast(out, tensor, dtype)
    if overflow_mode == "saturate" and dtype.is_int() and not dtype.is_bool():
        tensor = _within(out, tensor, dtype)
    return conversion.cast(out, tensor, dtype, fp_downcast_rounding)


METHODS["to"] = cast


def _within(out: Emitter, tensor: Tensor, dtype: dtypes.dtype) -> Tensor:
    low, high = dtype.get_int_min_value(), dtype.get_int_max_value()
    if tensor.dtype.is_floating():
        # The cast of a float to int32 or int64 saturates by itself.
        tensor = conversion.cast(out, tensor, dtypes.int32 if high < 2**31 else dtypes.int64)
    low, high = max(low, tensor.dtype.get_int_min_value()), min(high, tensor.dtype.get_int_max_value())
    return elementwise(out, lambda x: ir.minimum(ir.maximum(x, low), high), tensor)


def floats(out: Emitter, name: str, *values: Value) -> list[Tensor]:
    """The arguments of a function of floats, in one dtype."""
    tensors = [to_tensor(out, values[0]), *values[1:]] if len(values) == 1 else list(values)
    for position in [*range(1, len(tensors))] * 2:
        tensors[0], tensors[position] = promoted(out, tensors[0], tensors[position])
    if not tensors[0].dtype.is_floating():
        hint = "cast it with `.to(tl.float32)`"
        raise CompilationError(f"`{name}` takes floats, not {tensors[0].describe()}", hint=hint, kind="WRONG_DTYPE")
    return tensors


def _of_one_float(name: str, op: str | None = None) -> Builtin:
    def lower(out: Emitter, x: Value) -> Tensor:
        return elementwise(out, functools.partial(ir.apply, op or name), *floats(out, name, x))

    return method(lower, name)


exp, exp2, log, log2, sin, cos = map(_of_one_float, ("exp", "exp2", "log", "log2", "sin", "cos"))
sqrt, rsqrt, erf, floor, ceil, tanh = map(_of_one_float, ("sqrt", "rsqrt", "erf", "floor", "ceil", "tanh"))
sqrt_rn, sigmoid = _of_one_float("sqrt_rn", "sqrt"), _of_one_float("sigmoid")


@method
def abs_(out: Emitter, x: Value) -> Tensor:
    tensor = to_tensor(out, x)
    if tensor.dtype.is_fp8():
        return Tensor(tensor.dtype, out.apply(lambda code: ir.apply("and", code, 0x7F), tensor.array))
    return tensor if tensor.dtype.is_int_unsigned() else elementwise(out, functools.partial(ir.apply, "abs"), tensor)


@Builtin
def fdiv(out: Emitter, x: Value, y: Value, ieee_rounding: Value = False) -> Tensor:
    """Unlike `/`, it divides 16-bit floats in their own type."""
    return elementwise(out, functools.partial(ir.apply, "div"), *floats(out, "fdiv", x, y))


div_rn = Builtin(fdiv.lower, "div_rn")


@Builtin
def fma(out: Emitter, x: Value, y: Value, z: Value) -> Tensor:
    return elementwise(out, functools.partial(ir.apply, "fma"), *floats(out, "fma", x, y, z))


@Builtin
def umulhi(out: Emitter, x: Value, y: Value) -> Tensor:
    first, second = promoted(out, x, y)
    if not first.dtype.is_int() or first.dtype.int_bitwidth != 32:
        raise CompilationError(f"on this chip, `umulhi` takes int32 or uint32, not {first.dtype}", kind="WRONG_DTYPE")
    return elementwise(out, lambda a, b: ir.cast(high_half(unsigned(a) * unsigned(b)), a.dtype), first, second)


def unsigned(value: ir.Expr) -> ir.Expr:
    """The 32 bits of an integer, as a number in an i64."""
    return ir.apply("and", ir.cast(value, ir.INDEX), _LOW_HALF)


def high_half(value: ir.Expr) -> ir.Expr:
    return ir.apply("shr", value, 32)


def _operator(name: str) -> Builtin:
    return Builtin(lambda out, x, y, sanitize_overflow=True: binary(out, name, x, y), name)


add, sub, mul = map(_operator, ("add", "sub", "mul"))
logical_and = method(lambda out, input, other: arithmetic.logical(out, "and", input, other), "logical_and")
logical_or = method(lambda out, input, other: arithmetic.logical(out, "or", input, other), "logical_or")


@Builtin
def where(out: Emitter, condition: Value, x: Value, y: Value) -> Tensor:
    return arithmetic.choice(out, condition, x, y)


@Builtin
def maximum(out: Emitter, x: Value, y: Value, propagate_nan: Value = PropagateNan.NONE) -> Tensor:
    return extremum(out, "max", x, y, propagate_nan)


@Builtin
def minimum(out: Emitter, x: Value, y: Value, propagate_nan: Value = PropagateNan.NONE) -> Tensor:
    return extremum(out, "min", x, y, propagate_nan)


@Builtin
def clamp(out: Emitter, x: Value, min: Value, max: Value, propagate_nan: Value = PropagateNan.NONE) -> Tensor:
    result = extremum(out, "min", extremum(out, "max", x, min, propagate_nan), max, propagate_nan)
    return floats(out, "clamp", result)[0]


@method
def cdiv(out: Emitter, x: Value, div: Value) -> Tensor:
    """Its result is a run-time value, even of two constants. `triton.cdiv` keeps those constant."""
    if isinstance(x, int) and isinstance(div, int) and div:
        return to_tensor(out, (x + div - 1) // div)
    less_one = binary(out, "sub", div, 1) if isinstance(div, Tensor) else div - 1
    return binary(out, "floordiv", binary(out, "add", x, less_one), div)


@Builtin
def swizzle2d(out: Emitter, i: Value, j: Value, size_i: Value, size_j: Value, size_g: Value) -> tuple[Tensor, Tensor]:
    """The place of an element if each group of `size_g` rows is counted column by column."""
    op = functools.partial(binary, out)
    position, per_group = op("add", op("mul", i, size_j), j), op("mul", size_g, size_j)
    first_row = op("mul", op("floordiv", position, per_group), size_g)
    rows, inside = minimum.lower(out, op("sub", size_i, first_row), size_g), op("mod", position, per_group)
    return op("add", first_row, op("mod", inside, rows)), op("floordiv", inside, rows)
