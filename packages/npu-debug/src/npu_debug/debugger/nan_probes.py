"""Adds the probes through which `native/nan_tracer.h` follows NaNs and infinities.

Each instruction that writes floats gets a probe before it and one after it. A scalar expression is first taken apart
into one assignment for each operation, so that the one at fault can be named.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from npu_core import ir, ops
from npu_core.diagnostics import Location
from npu_core.ir import DType
from npu_core.ops import Spread
from npu_debug.debugger.probes import probe


class Format(enum.IntEnum):
    """`Format` of `native/non_finite.h`."""

    F16 = 0
    BF16 = 1
    F32 = 2
    BITS16 = 3
    BITS32 = 4
    OTHER = 5


class Feeds(enum.IntEnum):
    """Which results an element of a source feeds."""

    ELEMENT = 0
    TRANSPOSED = 1
    ROW = 2
    """Those of its row. `COLUMN` is the same for its column."""
    COLUMN = 3
    ALL = 4
    LANES = 5
    """The lanes of a register that have the same bytes."""
    MOVED = 6
    """Any. A result is taken to come from an element with the same bits, if there is one."""
    MASK = 7
    """It picks between the two sources that follow it, which are `WHERE_SET` and `WHERE_CLEAR`."""
    WHERE_SET = 8
    WHERE_CLEAR = 9


@dataclass(frozen=True)
class Role:
    """An operand of a check."""

    value: ir.Operand
    format: Format
    feeds: Feeds = Feeds.ELEMENT
    label: str = ""
    """What a report calls it."""
    is_given: bool = False
    """Whether it is a constant or a parameter, which has no origin in the kernel."""


@dataclass(frozen=True)
class Check:
    """How one instruction, or one operation on scalars, is followed."""

    op: str
    location: Location | None
    sources: Sequence[Role]
    results: Sequence[Role]
    run_format: Format = Format.OTHER
    is_partial: bool = False


_FLOATS = {DType.F16: Format.F16, DType.BF16: Format.BF16, DType.F32: Format.F32}
_BITS = {16: Format.BITS16, 32: Format.BITS32}
_SELECTED = {"mask": Feeds.MASK, "a": Feeds.WHERE_SET, "b": Feeds.WHERE_CLEAR}
_FACTORS = {"lhs": Feeds.ROW, "rhs": Feeds.COLUMN, "bias": Feeds.COLUMN}


class NanProbes:
    def __init__(self, kernel: ir.Kernel, unlowered: ir.Kernel, names: ir.Names) -> None:
        self.checks: list[Check] = []
        self._out = ir.Builder(names)
        self._parameters = {*kernel.scalar_params, *(assignment.target for assignment in kernel.tiling)}
        self._users_constants = {repr(const.value) for const in ir.find(unlowered.body, ir.Const)}
        # Expansions such as `copysign` take floats through integers, and a NaN that was given must stay one.
        self._follows_bits = any(call.op == "bitcast" for call in ir.calls(kernel.body))

    def add_to(self, block: ir.Block) -> ir.Block:
        with self._out.block() as body:
            for statement in block:
                self._out.location = statement.location
                self._statement(statement)
        return tuple(body)

    def _statement(self, statement: ir.Statement) -> None:
        out = self._out
        match statement:
            case ir.Call():
                self._call(statement)
            case ir.Assign(target, value) if target.dtype.is_float:
                out.assign(target, held := self._held(value))
                self._follow_scalar("copy", target, [held])
            case ir.Store(base, _, value, mask) | ir.Atomic(_, base, _, value, mask) if base.dtype.is_float:
                with out.block() as body:
                    self._store(replace(statement, value=self._held(value), mask=None))
                otherwise = (ir.Assign(r, ir.const(0, r.dtype)),) if (r := getattr(statement, "result", None)) else ()
                out.body += ir.branch(mask or ir.as_expr(True), tuple(body), otherwise, out.location)
            case _:
                out.body.append(ir.map_blocks(statement, self.add_to))

    def _store(self, statement: ir.Store | ir.Atomic) -> None:
        element, value = ir.Element(statement.base, statement.indices), statement.value
        if isinstance(statement, ir.Store) and not statement.atomic:
            self._out.body.append(statement)
            self._follow_scalar("store", element, [value], unless_finite=value)
            return
        op = f"atomic_{getattr(statement, 'op', 'add')}"
        self._around(
            statement, Check(op, self._out.location, [*self._roles([element, value])], [*self._roles([element])])
        )

    def _held(self, value: ir.Expr) -> ir.Expr:
        """A float as a constant or a variable, with probes after each operation that it takes."""
        if not value.dtype.is_float or isinstance(value, ir.Const | ir.Var):
            return value
        out = self._out
        result = out.var("traced", value.dtype)
        match value:
            case ir.Apply("select", (condition, *choices)):
                # Only the operand that is chosen may be worked out, since the other may read out of bounds.
                arms = [self.add_to((ir.Assign(result, choice, location=out.location),)) for choice in choices]
                out.body.append(ir.If(condition, arms[0], arms[1], location=out.location))
            case ir.Apply(op, args):
                operands = tuple(map(self._held, args))
                out.assign(result, replace(value, args=operands))
                self._follow_scalar(op, result, operands)
            case ir.Element():
                out.assign(result, value)
                self._follow_scalar("load", result, [value])
        return result

    def _follow_scalar(
        self, op: str, result: ir.Expr, sources: Sequence[ir.Expr], unless_finite: ir.Expr | None = None
    ) -> None:
        """The result is none of the sources, so both probes can come after it, and only where it is not finite."""
        wide = ir.cast(unless_finite or result, DType.F32)
        with self._out.when(ir.apply("ne", wide - wide, 0.0)):
            self._around(None, Check(op, self._out.location, [*self._roles(sources)], [*self._roles([result])]))

    def _roles(self, scalars: Sequence[ir.Expr]) -> Iterator[Role]:
        for scalar in scalars:
            if isinstance(scalar, ir.Element) and not isinstance(scalar.base, ir.Array) and scalar.dtype.is_float:
                view = ir.View(scalar.base, scalar.indices, (ir.UNIT, ir.UNIT))
                yield Role(view, _FLOATS[scalar.dtype], Feeds.ALL, view.name)
            elif scalar.dtype.is_float and not self._is_from_an_expansion(scalar):
                # Other variables are named after the statement that made them, which would mislead here.
                label = scalar.name if isinstance(scalar, ir.Var) and scalar in self._parameters else ""
                is_given = isinstance(scalar, ir.Const) or scalar in self._parameters
                yield Role(scalar, Format.F32, Feeds.ALL, label, is_given)  # C++ holds every such scalar as a float.

    def _is_from_an_expansion(self, value: ir.Operand) -> bool:
        """`atanh` and its kin pick a constant at their poles. That is a result that they make, and no mask."""
        is_special = isinstance(value, ir.Const) and not math.isfinite(value.value) and value.value != -math.inf
        return is_special and isinstance(value, ir.Const) and repr(value.value) not in self._users_constants

    def _call(self, call: ir.Call) -> None:
        operands = [self._held(value) if isinstance(value, ir.Expr) else value for value in call.operands]
        bound = ops.bind(call := replace(call, operands=tuple(operands)))
        by_runs = [argument for argument in bound.arguments if argument.port.footprint is ops.Footprint.ADDRESSED]
        arguments = [a for a in bound.arguments if a not in by_runs and a.access is not ops.Access.SCRATCH]
        written = [(argument, self._format(argument.value)) for argument in arguments if argument.writes]
        results = [Role(a.value, form, label=_name(a.value)) for a, form in written if form is not Format.OTHER]
        results += self._roles([call.result] if call.result else [])
        run_format = self._format(by_runs[0].value) if by_runs else Format.OTHER
        if not results and (run_format is Format.OTHER or not by_runs[0].writes):
            self._out.body.append(call)
            return
        is_partial = bound.instruction.spread is Spread.SCATTER or call.op == "scatter_gm"
        read = (a for a in arguments if not a.writes or (a.reads and not is_partial))
        sources = [role for argument in read for role in self._sources(argument, bound)]
        self._around(call, Check(call.op, call.location, sources, results, run_format, is_partial))

    def _sources(self, argument: ops.Argument, bound: ops.Bound) -> Iterator[Role]:
        value, feeds = argument.value, _feeds(argument, bound)
        if feeds is Feeds.MASK:
            yield Role(argument.window or value, Format.OTHER, feeds)
        elif isinstance(value, ir.Expr):
            yield from (replace(role, feeds=feeds) for role in self._roles([value]))
        elif (form := self._format(value)) is not Format.OTHER:
            # A conversion from integers takes their values, and not their bits.
            makes_floats = bound.call.op != "bitcast" and bound.arguments[0].value.dtype.is_float
            if value.dtype.is_float or not makes_floats:
                yield Role(argument.window or value, form, feeds, _name(value))

    def _format(self, value: ir.Operand) -> Format:
        if self._follows_bits and value.dtype.is_integer:
            return _BITS.get(value.dtype.bits, Format.OTHER)
        return _FLOATS.get(value.dtype, Format.OTHER)

    def _around(self, statement: ir.Statement | None, check: Check) -> None:
        self.checks.append(check)
        before, after = (
            probe(action, len(self.checks) - 1, *(role.value for role in roles), location=check.location)
            for action, roles in (("read", check.sources), ("wrote", check.results))
        )
        self._out.body += [before, after] if statement is None else [before, statement, after]


def _name(value: ir.Operand) -> str:
    named = ir.window_of(value) or value
    return named.name if isinstance(named, ir.View | ir.Tile | ir.Register) else ""


def _feeds(argument: ops.Argument, bound: ops.Bound) -> Feeds:
    value, spread, port = argument.value, bound.instruction.spread, argument.port.name
    if spread is Spread.SELECT:
        return _SELECTED[port]
    if isinstance(value, ir.Expr):
        return Feeds.ALL
    if isinstance(value, ir.Broadcast):
        return Feeds.ROW if value.axis == 1 else Feeds.COLUMN
    match spread:
        case Spread.ELEMENT if bound.call.op not in ("gather_gm", "scatter_gm"):
            return Feeds.LANES if isinstance(value, ir.Register) else Feeds.ELEMENT
        case Spread.TRANSPOSE:
            return Feeds.TRANSPOSED
        case Spread.REDUCE | Spread.SCAN:
            return Feeds.ROW if bound.attributes["axis"] == 1 else Feeds.COLUMN
        case Spread.MATMUL:
            return _FACTORS.get(port, Feeds.ELEMENT)
    return Feeds.MOVED
