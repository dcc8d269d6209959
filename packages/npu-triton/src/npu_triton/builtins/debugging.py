"""Printing, assertions, and the hints that change no value."""

from __future__ import annotations

import os

from npu_core import ir
from npu_core.ndarrays.checks import print_array, require
from npu_core.tracing.values import RuntimeValue, Value, describe
from npu_triton import dtypes
from npu_triton.arithmetic import binary, unary
from npu_triton.conversion import cast, to_tensor
from npu_triton.errors import CompilationError, CompileTimeAssertionFailure
from npu_triton.values import Builtin, Emitter, Tensor


def is_debugging() -> bool:
    return os.environ.get("TRITON_DEBUG", "").lower() in ("1", "true", "on", "yes")


@Builtin
def static_print(
    out: Emitter, *values: Value, sep: Value = " ", end: Value = "\n", file: Value = None, flush: Value = False
) -> None:
    words = (f"{one.dtype}{list(one.shape)}" if isinstance(one, Tensor) else str(one) for one in values)
    text = str(sep).join(words) + str(end)
    out.printed[out.builder.location, text] = text


@Builtin
def static_assert(out: Emitter, cond: Value, msg: Value = "") -> None:
    if isinstance(cond, RuntimeValue | ir.Expr):
        hint = "check a run-time value with tl.device_assert"
        raise CompilationError(f"`static_assert` needs a tl.constexpr, not {describe(cond)}", hint=hint)
    if not cond:
        raise CompileTimeAssertionFailure(f"static assertion failed: {msg}" if msg else "static assertion failed")


@Builtin
def device_print(out: Emitter, prefix: Value, *args: Value, hex: Value = False) -> None:
    if not isinstance(prefix, str):
        raise CompilationError("the first argument of a print in a kernel is a string", hint='as in print("x", x)')
    if not args:
        out.builder.call("printf", format=prefix.replace("%", "%%") + "\n")
    for tensor in (to_tensor(out, arg) for arg in args):
        printed = cast(out, tensor, dtypes.float32) if tensor.dtype.is_fp8() else tensor
        print_array(out, prefix.rstrip(": ") + ":", printed.array, in_hex=bool(hex))


@Builtin
def device_assert(out: Emitter, cond: Value, msg: Value = "", mask: Value = None) -> None:
    """As in Triton, it does nothing unless `debug` or `TRITON_DEBUG=1` is set."""
    if not out.debug:
        return
    test = cast(out, cond, dtypes.int1)
    if mask is not None:
        test = binary(out, "or", test, unary(out, "invert", cast(out, mask, dtypes.int1)))
    require(out, test.array, f"device assertion failed: {msg}" if msg else "device assertion failed")


@Builtin
def assume(out: Emitter, cond: Value) -> None:
    """A hint. It is checked where `device_assert` is."""
    device_assert.lower(out, cond, "what `tl.assume` promises does not hold")


@Builtin
def debug_barrier(out: Emitter, sync_mode: Value = None) -> None:
    """The passes order a program's accesses through one argument. This also orders those through two that overlap."""
    out.builder.call("barrier", pipe="ALL")


def _hint(name: str) -> Builtin:
    def lower(out: Emitter, input: Value, values: Value) -> Value:
        return input

    return Builtin(lower, name)


multiple_of, max_contiguous, max_constancy = map(_hint, ("multiple_of", "max_contiguous", "max_constancy"))
