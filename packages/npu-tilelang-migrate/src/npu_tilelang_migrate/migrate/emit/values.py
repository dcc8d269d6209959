"""Works the value of a map out as a tile: in float32, with loads staged and conditions as compare and select."""

from __future__ import annotations

import math
from collections.abc import Sequence

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.lowering import ir_dtype
from npu_tilelang_migrate.dialects.shared.scalars import REAL_FUNCTIONS
from npu_tilelang_migrate.migrate.emit import angles, bits, extremes, functions, nibbles, transfers
from npu_tilelang_migrate.migrate.emit.bounds import Bounds
from npu_tilelang_migrate.migrate.emit.conversions import converted, wide, widened_name
from npu_tilelang_migrate.migrate.emit.emitter import Emitter, in_range
from npu_tilelang_migrate.migrate.emit.instructions import TileFrame, TileValue
from npu_tilelang_migrate.migrate.emit.vectoriser import TileExpression
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, Meta, is_python, number
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.nans import EXTREMES
from npu_tilelang_migrate.migrate.transform.rounding import KEEP_VALUES, rounded_at_each_step
from npu_tilelang_migrate.migrate.transform.storage import INT8, Nibbles

_LOGIC = {"logical_and": "and", "logical_or": "or", "logical_not": "not"}
_SCALAR_UNIT = ("add", "sub", "mul", "div", "neg", "min", "max", "cast", *algebra.SELECTS, *m.COMPARISONS, *_LOGIC)
_ON_INTEGERS = (*algebra.DIVISIONS, "truncdiv", "rem", "shl", "shr")
_WRAPPING = ("add", "sub", "mul", "shl", "neg", "abs", "not", "cast")
_SATURATED_TANH = 10.0
"""From here on `tanh` is 1 in float32, and well before `T.vtanh` overflows."""

Tests = Sequence[m.Scalar]


class Values:
    """Computes the value of a map as a tile. `needed` always holds the tests under which an element matters."""

    def __init__(self, out: Emitter, frame: TileFrame) -> None:
        self._out, self._frame = out, frame
        self._expression = TileExpression(out, frame)
        self._angles: dict[object, TileValue] = {}

    def frame_of(self, value: object) -> TileFrame:
        held = (lane for tile in m.find(value, TileValue) for lane in tile.frame.lanes)
        return self._frame.only([*nodes.lanes_in(value), *held])

    def stored(self, value: m.Scalar, dtype: m.DType, needed: Tests, frame: TileFrame, name: str = "") -> TileValue:
        """The value as a tile of `dtype` over `frame`."""
        out = self._out
        value = _without_rounding(value, dtype)
        if isinstance(value, m.Load | TileValue) and value.dtype == dtype and self.frame_of(value).matches(frame):
            return self._leaf(value, needed)
        if dtype == INT8 and _is_code(value):
            return converted(out, self._expression.evaluate(self._code(value, needed), frame), dtype, name)
        if _is_scalar(value) and dtype.bits > 8:
            return out.fill(out.temporary(name, dtype, frame), value)
        if dtype.is_integer and dtype.bits < 32:
            value = m.Op("cast", (value,), dtype) if m.dtype_of(value) != dtype else value
        is_choice_of_load = isinstance(value, m.Op) and any(
            isinstance(arg, m.Load) and arg.dtype == dtype for arg in value.args
        )
        padding = dtype if dtype.is_float and is_choice_of_load else wide(dtype)
        padded = self._padded(value, needed, padding) if self.frame_of(value).matches(frame) else None
        own = name if wide(dtype) == dtype else widened_name(name, dtype)
        tile = (
            self._expression.evaluate(self._in_dtype(value, wide(dtype), needed), frame, own)
            if padded is None
            else padded
        )
        return converted(out, tile, dtype, name)

    def codes(self, value: m.Scalar, needed: Tests) -> TileValue:
        """The codes of narrow floats, as a tile of float32."""
        return self._expression.evaluate(self._code(value, needed), self._frame, "codes")

    def _tile(self, value: m.Scalar, dtype: m.DType, needed: Tests) -> TileValue:
        return self.stored(value, dtype, needed, self.frame_of(value))

    def _leaf(self, value: m.Load | TileValue, needed: Tests) -> TileValue:
        if isinstance(value, TileValue):
            return transfers.oriented(self._out, value, self._frame)
        if isinstance(value.buffer, Nibbles):
            return self._tile(nibbles.fetch(self._out, value, self._frame, needed), INT8, needed)
        return transfers.fetch(self._out, value, self._frame, needed)

    def _code(self, value: m.Scalar, needed: Tests) -> ir.Expr:
        """The code of a narrow float in float32. A way through int32 would only add casts."""
        if isinstance(value, m.Load) and isinstance(value.buffer, Nibbles):
            value = nibbles.fetch(self._out, value, self._frame, needed)
        if isinstance(value, m.Load | TileValue):
            return self._expression.tile(converted(self._out, self._leaf(value, needed), m.FLOAT32))
        if isinstance(value, m.Op) and value.op in bits.ENCODINGS:
            return self._on_bits(value, needed)
        if isinstance(value, m.Op) and value.op in algebra.SELECTS and _is_code(value):
            test, a, b = value.args
            return ir.select(self._in_dtype(test, m.BOOL, needed), self._code(a, needed), self._code(b, needed))
        return self._in_dtype(value, m.FLOAT32, needed)

    def _on_bits(self, node: m.Op, needed: Tests) -> ir.Expr:
        formula, given = bits.OPERATIONS[node.op]
        if node.op in bits.DECODINGS:
            return formula(self._code(node.args[0], needed))
        if given is None or given == m.INT64 or len(node.args) > 1:
            return formula(*(self._in_dtype(arg, m.DType(given or node.dtype), needed) for arg in node.args))
        return formula(self._expression.tile(self._tile(rounded_at_each_step(node.args[0]), m.DType(given), needed)))

    def _widened(self, tile: TileValue) -> ir.Expr:
        return self._expression.tile(converted(self._out, tile, wide(tile.dtype)))

    def _in_dtype(self, value: m.Scalar, dtype: m.DType, needed: Tests) -> ir.Expr:
        """The value in one of the dtypes that `wide` gives."""
        known = number(value)
        if known is not None and (
            not isinstance(value, m.Const) or wide(value.dtype) == value.dtype or _fits_every_float(known)
        ):
            return ir.const(known if dtype.is_float else int(known), ir_dtype(dtype))
        if _is_scalar(value):
            return self._expression.scalar(algebra.truth(value) if dtype == m.BOOL else value, dtype)
        value = value if dtype.is_float else rounded_at_each_step(value)
        assert isinstance(value, m.Expr)
        if dtype.is_float and value.dtype.is_integer:
            if isinstance(value, m.Op) and _may_hold_floats(value):
                return self._operation(m.Op(value.op, value.args, m.FLOAT32), needed)
            if (counted := self._linear_in_lanes(value)) is not None:
                return counted[0] + self._in_dtype(counted[1], dtype, ()) if number(counted[1]) != 0 else counted[0]
        found = self._value(value, needed)
        return (
            ir.apply("ne", found, 0) if dtype == m.BOOL and value.dtype != m.BOOL else ir.cast(found, ir_dtype(dtype))
        )

    def _value(self, value: m.Expr, needed: Tests) -> ir.Expr:
        if isinstance(value, m.Load | TileValue):
            found = self._widened(self._leaf(value, needed))
            return ir.apply("ne", found, 0.0) if value.dtype == m.BOOL else found
        if isinstance(value, Counter):
            return ir.cast(self._in_dtype(value, m.FLOAT32, needed), ir.DType.I32)
        assert isinstance(value, m.Op)
        found = self._operation(value, needed)
        if value.dtype.is_integer and value.dtype.bits < 32 and value.op in _WRAPPING:
            spare = 32 - value.dtype.bits
            if value.dtype.startswith("u"):
                return ir.apply("and", found, 2**value.dtype.bits - 1)
            return ir.apply("shr", ir.apply("shl", found, spare), spare)
        return found

    def _linear_in_lanes(self, value: m.Scalar) -> tuple[ir.Expr, m.Scalar] | None:
        """An integer that is linear in the lanes: what those add, which float32 holds exactly, and the rest."""
        rest, strides = algebra.polynomial(value), []
        for lane in self._frame:
            slope, rest = (algebra.polynomial(0), rest) if lane is None else rest.split(lane)
            strides.append(slope.constant)
        if None in strides or not _is_scalar(rest.expression()) or any(abs(stride or 0) > 256 for stride in strides):
            return None
        counts = self._out.temporary("position", m.FLOAT32, self.frame_of(value))
        self._out.call("arange", counts.buffer, strides[self._out.is_flat :], 0)
        return self._expression.tile(counts), rest.expression()

    def _operation(self, node: m.Op, needed: Tests) -> ir.Expr:
        op, args, dtype = node.op, node.args, wide(node.dtype)
        if op == "cast":
            if node.dtype.is_float:
                args = (_operand_of_cast(node),)
            is_rounded = node.dtype.is_float and dtype != node.dtype
            return (
                self._widened(self._tile(args[0], node.dtype, needed))
                if is_rounded
                else self._in_dtype(args[0], dtype, needed)
            )
        if op in algebra.SELECTS:
            return self._select(node, needed)
        if op in EXTREMES:
            return self._extreme(node, needed)
        if op in ("sin", "cos"):
            return functions.applied(op, self._angle(args[0], needed))
        if op in (*m.COMPARISONS, *functions.ROUNDINGS):
            args = tuple(map(rounded_at_each_step, args))
        if op in _LOGIC or (dtype == m.BOOL and op in _LOGIC.values()):
            return ir.apply(_LOGIC.get(op, op), *(self._in_dtype(arg, m.BOOL, needed) for arg in args))
        if (
            op in m.COMPARISONS
            and all(map(algebra.is_index, args))
            and (counted := self._linear_in_lanes(args[0] - args[1]))
        ):
            return ir.apply(op, counted[0], self._in_dtype(algebra.simplified(-counted[1]), m.FLOAT32, ()))
        if op in bits.OPERATIONS:
            return ir.cast(self._on_bits(node, needed), ir_dtype(dtype))
        if op == "sigmoid":
            tile = self._tile(args[0], m.FLOAT32, needed)
            return self._expression.tile(self._out.compute("vsigmoid", [tile], tile))
        if op == "tanh":
            tile = self._tile(
                m.apply("min", m.apply("max", args[0], -_SATURATED_TANH), _SATURATED_TANH), m.FLOAT32, needed
            )
            return self._expression.tile(self._out.compute("vtanh", [tile], tile))
        common = wide(m.dtype_of(*args)) if dtype == m.BOOL else dtype
        operands = [self._in_dtype(arg, m.INT32 if common == m.BOOL else common, needed) for arg in args]
        if op in ("and", "or", "xor", "not") and all(map(_is_scalar, args)):  # npuir has these only for tiles.
            operands[0] = self._expression.tile(self._tile(args[0], common, needed))
        if op == "max" and dtype != m.INT64 and 0 in map(number, args):
            return ir.apply("relu", operands[number(args[0]) == 0])
        if op == "pow" and number(args[1]) in (2, 3, 4):
            square = operands[0] * operands[0]
            return {2: square, 3: square * operands[0], 4: square * square}[int(number(args[1]) or 0)]
        divisor = m.static(args[-1]) or 0
        if op in ("floordiv", "mod") and dtype.is_integer and divisor.bit_count() == 1 and divisor > 0:
            return ir.apply(
                *(("and", operands[0], divisor - 1) if op == "mod" else ("shr", operands[0], divisor.bit_length() - 1))
            )
        if op in ("floordiv", "mod") and dtype.is_integer and all(algebra.at_most(0, arg) for arg in args):
            op = "truncdiv" if op == "floordiv" else "rem"
        return functions.applied(op, *operands)

    def _extreme(self, node: m.Op, needed: Tests) -> ir.Expr:
        (value, bound), op = node.args, EXTREMES[node.op]
        if not self._out.has_gemm or node.op in ("fmax", "fmin"):
            return extremes.by_compare(node.op, *(self._shared(arg, needed) for arg in node.args))
        tests, start = extremes.sizing_tests(self._frame, needed), -math.inf if op == "max" else math.inf
        numbers = self._expression.tile(
            extremes.without_nans(self._out, self._tile(value, m.FLOAT32, tests), tests, start)
        )
        if number(bound) == start:
            return numbers
        if op == "max" and number(bound) == 0:
            return ir.apply("relu", numbers)
        return ir.apply(op, numbers, self._in_dtype(bound, m.FLOAT32, needed))

    def _shared(self, value: m.Scalar, needed: Tests) -> ir.Expr:
        """A value in float32, in a form that is cheap to use several times."""
        if _is_scalar(value):
            return self._in_dtype(value, m.FLOAT32, needed)
        return self._expression.tile(self._tile(value, m.FLOAT32, needed))

    def _angle(self, value: m.Scalar, needed: Tests) -> ir.Expr:
        tests = extremes.sizing_tests(self._frame, needed)
        key = tuple(map(m.expressions.key_of, (value, *tests)))
        if key not in self._angles:
            self._angles[key] = angles.reduced(self._out, self._expression, self._tile(value, m.FLOAT32, tests), tests)
        return self._expression.tile(self._angles[key])

    def _select(self, node: m.Op, needed: Tests) -> ir.Expr:
        test, a, b = node.args
        dtype = wide(node.dtype)
        if Bounds(self._frame.lanes, [test]).covers(Bounds(self._frame.lanes, needed)):
            return self._in_dtype(a, dtype, needed)
        if (padded := self._padded(node, needed, dtype)) is not None:
            return self._expression.tile(padded)
        arms = self._in_dtype(a, dtype, [*needed, test]), self._in_dtype(b, dtype, [*needed, algebra.negated(test)])
        return ir.select(self._in_dtype(test, m.BOOL, needed), *arms)

    def _padded(self, node: m.Scalar, needed: Tests, dtype: m.DType) -> TileValue | None:
        """A choice between a tile and a scalar by where the lanes end: the scalar, and a copy with a size over it."""
        if (
            not isinstance(node, m.Op)
            or node.op not in algebra.SELECTS
            or dtype == m.BOOL
            or wide(node.dtype) != wide(dtype)
        ):
            return None
        test, a, b = node.args
        frame = self.frame_of(node)
        for inside, value, pad in ((test, a, b), (algebra.negated(test), b, a)):
            tests = list(algebra.conjuncts(inside))
            bounds = Bounds(frame.lanes, tests)
            ends_only = not bounds.rest and all(m.static(span.low) == 0 for span in bounds.spans)
            if not ends_only or not _is_scalar(pad) or not all(map(_is_scalar, bounds.guards)) or not frame.lanes:
                continue
            if bounds.covers(Bounds(frame.lanes, needed)):
                return self.stored(value, dtype, needed, frame)
            if (narrow := _narrow_source(value, pad)) is not None and dtype == m.FLOAT32:
                choice = m.Op("select", (inside, narrow, number(pad) or 0), narrow.dtype)
                if (tile := self._padded(choice, needed, narrow.dtype)) is not None:
                    return converted(self._out, tile, dtype)
            is_direct = isinstance(value, m.Load) and value.dtype == dtype and self.frame_of(value).matches(frame)
            if not (is_direct and isinstance(value, m.Load) and Bounds(frame.lanes, in_range(value)).covers(bounds)):
                value = self.stored(value, dtype, [*needed, *tests], frame).element
            return transfers.fetch(self._out, value, self._frame, needed, tests, pad)
        return None


def _narrow_source(value: m.Scalar, pad: m.Scalar) -> m.Load | None:
    """The load of 16 bits that a value only widens, if it can be padded before that. It spares a copy of the tile."""
    source = value.args[0] if isinstance(value, m.Op) and value.op == "cast" and value.dtype == m.FLOAT32 else value
    is_narrow = isinstance(source, m.Load) and source.dtype.is_float and source.dtype.bits == 16
    known = number(pad)
    is_exact = known is not None and _fits_every_float(known) and repr(known) != "-0.0"
    return source if isinstance(source, m.Load) and is_narrow and is_exact else None


def _is_code(value: m.Scalar) -> bool:
    """Whether it is the code of a narrow float that is made here, or a choice of one."""
    if isinstance(value, m.Op) and value.op in algebra.SELECTS:
        arms = value.args[1:]
        return any(map(_is_code, arms)) and all(
            m.dtype_of(arm) == INT8 or m.static(arm) in range(-128, 128) for arm in arms
        )
    return isinstance(value, m.Op) and value.op in bits.ENCODINGS


def _fits_every_float(value: float) -> bool:
    """Whether every float dtype holds it."""
    return abs(value) == float("inf") or (abs(value) < 128 and float(value * 2).is_integer())


def _is_scalar(value: m.Scalar) -> bool:
    """Whether it is the same for all lanes, and the scalar unit can work it out. Floats in tensors are staged."""
    if is_python(value) and not any(op.op in REAL_FUNCTIONS for op in m.find(value, m.Op)):
        return True
    if isinstance(value, m.Op):
        is_known = value.op in _SCALAR_UNIT or (value.op in _ON_INTEGERS and value.dtype.is_integer)
        is_narrow = value.op != "cast" and value.dtype != m.BOOL and value.dtype.bits < 32
        return is_known and not is_narrow and all(map(_is_scalar, value.args))
    if isinstance(value, m.Load):
        return algebra.is_index(value) and all(map(_is_scalar, value.starts))
    return not isinstance(value, TileValue) and not nodes.is_lane(value)


def _may_hold_floats(node: m.Op) -> bool:
    """Whether integer arithmetic has an argument of the factory in it that a caller may give as a float."""
    args = node.args[1:] if node.op in algebra.SELECTS else node.args
    return node.op in (*algebra.SELECTS, *KEEP_VALUES, "add", "sub", "mul") and any(
        (isinstance(arg, Meta) and not arg.has_known_dtype) or (isinstance(arg, m.Op) and _may_hold_floats(arg))
        for arg in args
    )


def _operand_of_cast(cast: m.Op) -> m.Scalar:
    """Arithmetic in 16 bits that is cast to another float shows its rounding there, where nothing else hides it."""
    (value,) = cast.args
    dtype = m.dtype_of(value)  # One that is a variable counts as 16 bits wide.
    is_shown = dtype.is_float and dtype.bits == 16 and dtype != cast.dtype
    return rounded_at_each_step(value) if is_shown else value


def _without_rounding(value: m.Scalar, dtype: m.DType) -> m.Scalar:
    """Without the casts to `dtype` that the store to it makes needless."""
    if not isinstance(value, m.Op) or not dtype.is_float:
        return value
    if value.op == "cast" and value.dtype == dtype:
        return _without_rounding(_operand_of_cast(value), dtype)
    kept = 1 if value.op in algebra.SELECTS else 0 if value.op in KEEP_VALUES else len(value.args)
    args = (*value.args[:kept], *(_without_rounding(arg, dtype) for arg in value.args[kept:]))
    return m.Op(value.op, args, value.dtype) if value.dtype.is_float else value
