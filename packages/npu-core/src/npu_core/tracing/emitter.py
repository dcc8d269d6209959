"""Writes the IR of one trace, and holds what is known at the point that has been reached."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from npu_core import ir
from npu_core.diagnostics import Diagnostic, Severity
from npu_core.errors import NpuError

State: TypeAlias = dict[Hashable, Any]
"""What each `Local` and each `Cell` holds."""


class Local(NamedTuple):
    """A Python variable of the function at `depth` of the chain of inlined calls."""

    depth: int
    name: str


class Place:
    """Where a scalar that can change is kept."""

    def read(self, emitter: Emitter) -> ir.Expr:
        raise NotImplementedError

    def write(self, emitter: Emitter, value: ir.Expr) -> None:
        raise NotImplementedError

    def may_alias(self, cell: Cell) -> bool:
        """Whether a write to `cell` makes stale what the state remembers for this place."""
        return False


@dataclass(frozen=True, eq=False)
class Cell(Place):
    """A place that exists only at compile time: the emitter's state says which expression it holds."""

    name: str

    def read(self, emitter: Emitter) -> ir.Expr:
        held: ir.Expr = emitter.state[self]
        return held

    def write(self, emitter: Emitter, value: ir.Expr) -> None:
        for stale in [slot for slot in emitter.state if isinstance(slot, Place) and slot.may_alias(self)]:
            del emitter.state[stale]
        emitter.state[self] = emitter.let(self.name, value)


@dataclass(frozen=True, slots=True)
class Pending(ir.Statement):
    """A spot in a block that can be filled later."""

    body: list[ir.Statement] = field(default_factory=list)


@dataclass(frozen=True)
class Edge:
    """A way into a join: the state there, and the spot for the assignments that the join needs."""

    state: State
    spot: Pending = field(default_factory=Pending)


class Emitter:
    """What a language's intrinsics and values write IR with. A language may add to it in a subclass."""

    def __init__(self, builder: ir.Builder) -> None:
        self.builder = builder
        self.state: State = {}
        self.target = "value"
        """The variable that the current statement assigns. New IR objects are named after it."""
        self.marks_lines = False
        """Whether a debugger may stop at each line. Every name must then have its value computed by its own line."""
        self.warnings: list[Diagnostic] = []
        self.deferred_errors: list[NpuError] = []
        """Faults that are certain, but that a sanitized run is left to report."""
        self.facts: dict[Hashable, ir.Expr] = {}
        """What has been computed or checked on every path to this point."""
        self._definitions: dict[ir.Expr, ir.Expr] = {}
        self._names: dict[tuple[str, int], str] = {}
        self.names_used: Counter[str] = Counter()
        """A loop that is traced again puts this back, so that the names of the discarded trace are used again."""

    def name(self, wanted: str) -> str:
        """A name that nothing else in the kernel has."""
        self.names_used[wanted] += 1
        key = wanted, self.names_used[wanted]
        if key not in self._names:
            self._names[key] = self.builder.names.fresh(wanted)
        return self._names[key]

    def var(self, name: str, dtype: ir.DType = ir.INDEX) -> ir.Var:
        var = ir.Var(self.name(name), dtype)
        self._definitions.pop(var, None)
        return var

    def let(self, name: str, value: ir.Expr) -> ir.Expr:
        """`value` in a variable. Equal expressions share one, which keeps equal operands structurally equal."""
        if not isinstance(value, ir.Apply):
            return value
        if value not in self.facts:
            self.facts[value] = var = self.var(name, value.dtype)
            self._definitions[var] = value
            self.builder.assign(var, value)
        return self.facts[value]

    def definition(self, value: ir.Expr) -> ir.Expr:
        """The expression that `let` put in a variable, or else `value` itself."""
        return self._definitions.get(value, value) if isinstance(value, ir.Var) else value

    def named(self, name: str, value: ir.Expr) -> ir.Expr:
        """What the Python variable `name` holds once `value` is assigned to it."""
        return self.let(name, value)

    def cell(self, name: str, value: ir.ExprLike) -> Cell:
        cell = Cell(name)
        self.state[cell] = self.let(name, ir.as_expr(value))
        return cell

    def require_within(self, index: ir.Expr, length: int, message: str) -> None:
        """Fault at run time unless `0 <= index < length`."""
        match self._definitions.get(index):
            case ir.Apply("mod", (_, ir.Const(modulus))) if 0 < modulus <= length:
                return
        outside = ir.apply("or", ir.apply("lt", index, 0), ir.apply("ge", index, length))
        if ("checked", outside) not in self.facts:
            self.facts["checked", outside] = outside
            with self.builder.when(outside):
                self.builder.call("trap", message=message)

    def defer(self, error: NpuError) -> None:
        """Refuse the kernel once it is traced, unless it is to be sanitized."""
        self.deferred_errors.append(error.at(self.builder.location))

    def warn(self, kind: str, message: str, hint: str) -> None:
        """Have the build warn of the present line."""
        self.warnings.append(Diagnostic(kind, message, Severity.WARNING, hint, self.builder.location))

    def edge(self) -> Edge:
        """Mark the present point as a way into a join."""
        edge = Edge(dict(self.state))
        self.builder.body.append(edge.spot)
        return edge

    @contextlib.contextmanager
    def block(self, state: State | None = None) -> Iterator[list[ir.Statement]]:
        """Collect statements that run only sometimes. With `state`, start from a copy of that."""
        facts, self.facts = self.facts, dict(self.facts)
        if state is not None:
            self.state = dict(state)
        try:
            with self.builder.block() as body:
                yield body
        finally:
            self.facts = facts

    @contextlib.contextmanager
    def when(self, condition: ir.Expr) -> Iterator[None]:
        """Run statements that leave the state alone only if `condition` holds."""
        known = ir.static(condition)
        if known:
            yield
            return
        with self.block() as body:
            yield
        if known is None:
            self.builder.body.append(ir.If(condition, tuple(body), location=self.builder.location))

    @contextlib.contextmanager
    def on(self, edge: Edge) -> Iterator[None]:
        """Write at an edge, in its state."""
        here = self.state, self.facts, self.builder.body
        self.state, self.facts, self.builder.body = edge.state, {}, edge.spot.body
        try:
            yield
        finally:
            self.state, self.facts, self.builder.body = here


def flattened(statements: Iterable[ir.Statement]) -> ir.Block:
    """The statements, with the content of each pending spot in its place."""
    found: list[ir.Statement] = []
    for statement in statements:
        found += flattened(statement.body) if isinstance(statement, Pending) else [ir.map_blocks(statement, flattened)]
    return tuple(found)
