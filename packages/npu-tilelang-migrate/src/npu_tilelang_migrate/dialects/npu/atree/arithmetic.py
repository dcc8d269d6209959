"""The A tree's elementwise instructions and reductions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from npu_core import ir
from npu_core.ops.conversion import ROUNDING_MODES
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.npu.atree import pto, runs
from npu_tilelang_migrate.dialects.npu.atree.lowering import ATreeLowering
from npu_tilelang_migrate.dialects.npu.shared import vector
from npu_tilelang_migrate.dialects.npu.shared.windows import Window, differ, views
from npu_tilelang_migrate.errors import DialectError, TileLangError
from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary()

_BINARY = {op: op for op in ("add", "sub", "mul", "div", "max", "min", "pow")}
_BINARY |= {f"bitwise_{op}": op for op in ("and", "or", "xor")}
_UNARY = {op: op for op in ("exp", "abs", "sqrt", "rsqrt", "relu")}
_UNARY |= {"ln": "log", "reciprocal": "recip", "bitwise_not": "not"}
_LIBRARY = ("pow", "sigmoid", "sin", "cos", "round")
"""The vendor's library has these for float16 and float32, to full accuracy."""
_ROUNDINGS: dict[str, str | None] = {f"CAST_{mode.upper()}": mode for mode in ROUNDING_MODES} | {"CAST_NONE": None}


def _dtypes(out: ATreeLowering, op: str) -> set[ir.DType]:
    found = vector.native_dtypes(out, "exp" if op in _LIBRARY else op)
    # npuir's compiler builds 64-bit instructions from narrower ones. Neither Ascend C nor PTO has a 64-bit shift.
    return {dtype for dtype in found if dtype.bits < 64} if op in ("shl", "shr") else found


def _check_limits(out: ATreeLowering, target: Window, operands: Sequence[vector.Operand]) -> None:
    """The limits of the instructions that Ascend C and PTO build from several others."""
    name, is_pto = out.call.name.removeprefix("tile."), out.configs.is_pto
    if name in ("sin", "cos") and is_pto:
        raise DialectError(f"the target `pto` has no `T.tile.{name}`", hint="use the target `ascendc`")
    if name in ("pow", "bitwise_xor") and not isinstance(operands[1], Window):
        hint = "fill a buffer with it by `T.tile.fill`, and pass that"
        raise TileLangError(f"`T.tile.{name}` does not take a scalar", hint=hint, kind="BAD_ARGUMENTS")
    # These write their result before they read their last operand for the last time.
    if name == "silu" or (is_pto and name == "sigmoid"):
        source = operands[-1]
        if isinstance(source, Window) and runs.overlap(target, source):
            raise TileLangError(
                f"`T.tile.{name}` cannot work in place: it overwrites `{source.name}` while it still needs it",
                hint="write the result to another buffer",
                kind="BAD_ARGUMENTS",
            )
    if name == "rsqrt":
        out.warn_of_estimate("T.tile.rsqrt", "use `T.tile.sqrt` and then `T.tile.div`")
    if name == "reciprocal" and not is_pto:
        out.warn_of_estimate("T.tile.reciprocal", "use `T.tile.div`")


def _elementwise(
    out: ATreeLowering, op: str, function: Callable[..., ir.Expr] | None, dst: Any, *sources: Any, count: Any = None
) -> None:
    """`dst = function(*sources)`, for the dtypes that `op` takes. The function is `op` itself by default."""
    target, first = runs.tile(out, dst), runs.tile(out, sources[0])
    operands = [first, *(runs.operand(out, source, first.dtype) for source in sources[1:])]
    vector.same_dtype(out, *operands, target)
    vector.check_dtype(out, first, _dtypes(out, op))
    _check_limits(out, target, operands)
    if count is None:
        slices = (out.window(source) for source in sources if isinstance(source, m.Slice))
        runs.same_size(out, target, first, *slices)
    else:
        pto.check_count(out, target, out.index(count))
    tiles = [operand for operand in operands if isinstance(operand, Window)]
    target, *tiles = runs.with_one_shape(out, target, *tiles, count=None if count is None else out.index(count))
    operands = [tiles.pop(0) if isinstance(operand, Window) else operand for operand in operands]
    if out.configs.is_pto and out.call.name in pto.OWN_FORMS:
        pto.OWN_FORMS[out.call.name](out, target, *operands)
    else:
        vector.compute(out, target, function or functools.partial(ir.apply, op), *operands)


def _declare_binary(name: str, op: str) -> None:
    @NAMES.instruction(f"tile.{name}", writes="dst")
    def binary(out: ATreeLowering, dst: Any, src0: Any, src1: Any) -> None:
        _elementwise(out, op, None, dst, src0, src1)


def _declare_unary(name: str, op: str) -> None:
    @NAMES.instruction(f"tile.{name}", writes="dst")
    def unary(out: ATreeLowering, dst: Any, src0: Any) -> None:
        _elementwise(out, op, None, dst, src0)


def _declare_function(name: str, op: str, function: Callable[..., ir.Expr] | None = None) -> None:
    @NAMES.instruction(f"tile.{name}", writes="dst")
    def unary(out: ATreeLowering, dst: Any, src: Any) -> None:
        _elementwise(out, op, function, dst, src)


def _declare_shift(name: str, op: str) -> None:
    @NAMES.instruction(f"tile.bitwise_{name}", writes="dst")
    def shift(out: ATreeLowering, dst: Any, src0: Any, scalarValue: Any) -> None:
        _elementwise(out, op, None, dst, src0, m.scalar(scalarValue))


def _declare_limit(name: str, op: str) -> None:
    @NAMES.instruction(f"tile.clamp_{name}", writes="out")
    def limit(lowering: ATreeLowering, out: Any, buffer: Any, scalar_value: Any, count: Any) -> None:
        _elementwise(lowering, op, None, out, buffer, m.scalar(scalar_value), count=count)


for _name, _op in _BINARY.items():
    _declare_binary(_name, _op)
for _name, _op in _UNARY.items():
    _declare_unary(_name, _op)
for _op in ("sigmoid", "sin", "cos"):
    _declare_function(_op, _op)
_declare_function("silu", "sigmoid", lambda x: x / (ir.apply("exp", -x) + 1.0))
_declare_shift("lshift", "shl")
_declare_shift("rshift", "shr")
_declare_limit("max", "min")
_declare_limit("min", "max")


@NAMES.instruction("tile.leaky_relu", writes="dst")
def leaky_relu(out: ATreeLowering, dst: Any, src0: Any, scalar_value: Any) -> None:
    def leak(x: ir.Expr, slope: ir.Expr) -> ir.Expr:
        return ir.select(ir.apply("lt", x, 0), x * slope, x)

    _elementwise(out, "exp", leak, dst, src0, m.scalar(scalar_value))


@NAMES.instruction("tile.axpy", writes="dst")
def axpy(out: ATreeLowering, dst: Any, src0: Any, scalar_value: Any) -> None:
    multiply_add(out, dst, src0, m.scalar(scalar_value))


@NAMES.instruction("tile.mul_add_dst", writes="dst")
def multiply_add(out: ATreeLowering, dst: Any, src0: Any, src1: Any) -> None:
    _elementwise(out, "fma", None, dst, src0, src1, dst)


@NAMES.instruction("tile.clamp", writes="out")
def clamp(lowering: ATreeLowering, out: Any, buffer: Any, min_scalar: Any, max_scalar: Any, count: Any) -> None:
    limits = m.scalar(min_scalar), m.scalar(max_scalar)
    _elementwise(lowering, "max", lambda x, a, b: ir.minimum(ir.maximum(x, a), b), out, buffer, *limits, count=count)


@NAMES.instruction("tile.round", writes="out")
def round_to_even(lowering: ATreeLowering, out: Any, buffer: Any, count: Any) -> None:
    _elementwise(lowering, "round", None, out, buffer, count=count)


@NAMES.instruction("tile.fill", writes="buffer")
def fill(out: ATreeLowering, buffer: Any, value: Any) -> None:
    target = runs.tile(out, buffer)
    if isinstance(value, m.Buffer) and all(m.static(size) == 1 for size in value.shape):
        value = m.Load(value, value.starts)
    vector.assign(out, target, out.scalar(value, target.dtype))


@NAMES.instruction("tile.clear", writes="buffer")
def clear(out: ATreeLowering, buffer: Any) -> None:
    fill(out, buffer, 0)


@NAMES.instruction("tile.cast", writes="dst")
def cast(out: ATreeLowering, dst: Any, src: Any, mode: str, count: Any) -> None:
    if mode not in _ROUNDINGS:
        raise TileLangError(
            f"`{mode}` is not a way to round", hint=f"use {', '.join(_ROUNDINGS)}", kind="BAD_ARGUMENTS"
        )
    pto.check_count(out, runs.tile(out, dst), out.index(count))
    target, source = runs.with_one_shape(out, runs.tile(out, dst), runs.tile(out, src), count=out.index(count))
    if mode == "CAST_NONE" and target.dtype is source.dtype:
        out.builder.call("move", *views(target, source))
    elif out.configs.is_pto:
        pto.convert(out, target, source, _ROUNDINGS[mode])
    else:
        vector.convert(out, target, source, _ROUNDINGS[mode] or "rint")


def _reduce(out: ATreeLowering, op: str, src: Any, dst: Any, dim: int, clear: bool, real_shape: Any) -> None:
    source, target = runs.tile(out, src), runs.tile(out, dst)
    vector.same_dtype(out, source, target)
    vector.check_dtype(out, source, vector.native_dtypes(out, "exp"))
    matrix = range(source.rank)[-2:]
    if source.rank > 3 or not -len(matrix) <= dim < len(matrix) or min(source.axes, default=matrix[0]) < matrix[0]:
        raise TileLangError(f"{source} is not a row or a matrix with an axis {dim}", kind="WRONG_SHAPE")
    given = source
    for axis, size in zip(matrix, real_shape if real_shape and source.rank == 2 else (), strict=False):
        if not 0 <= (m.static(size) or 0) <= source.capacity(axis):
            raise TileLangError(f"the real shape {list(real_shape)} does not fit {source}", kind="WRONG_SHAPE")
        source = source if m.static(size) == 0 else source.part(axis, 0, out.index(size))
    if source.sizes != given.sizes:
        pto.check_start(out, given)
    left = source.part(matrix[dim], 0, 1).count
    if len(target.axes) > 1 or (not real_shape and differ(target.count, left)):
        raise TileLangError(f"{source} reduced along axis {dim} does not fit {target}", kind="WRONG_SHAPE")
    target = target if target.count == left else runs.run(out, target, left)
    vector.reduce(out, target, source, [matrix[dim]], op, accumulate=not clear)


def _declare_reduction(op: str) -> None:
    @NAMES.instruction(f"reduce_{op}", writes="out")
    def reduction(
        lowering: ATreeLowering,
        buffer: Any,
        out: Any,
        dim: int = -1,
        *args: Any,
        clear: bool = True,
        real_shape: Any = None,
    ) -> None:
        """`clear` and `real_shape` may also follow `dim`, in either order."""
        clear = next((arg for arg in args if isinstance(arg, bool)), clear)
        real_shape = next((arg for arg in args if not isinstance(arg, bool)), real_shape)
        _reduce(lowering, op, buffer, out, dim, clear, real_shape)


for _op in ("sum", "max", "min"):
    _declare_reduction(_op)
