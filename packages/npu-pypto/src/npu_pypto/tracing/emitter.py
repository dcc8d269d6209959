"""Writes the IR of one kind of core, and holds what is known at the point that has been reached."""

from __future__ import annotations

import ast
import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from npu_core import ir
from npu_core.chips import Chip
from npu_pypto.errors import ParserError
from npu_pypto.values.base import Value
from npu_pypto.values.places import Cell

State: TypeAlias = dict[Hashable, Value]
"""What each `Local` and each `Cell` holds."""


class Local(NamedTuple):
    """A Python variable of the function at `depth` of the chain of inlined calls."""

    depth: int
    name: str


@dataclass(frozen=True, slots=True)
class Pending(ir.Statement):
    """A spot in a block that can be filled later."""

    body: list[ir.Statement] = field(default_factory=list)


@dataclass(frozen=True)
class Edge:
    """A way into a join: the state there, and the spot for the assignments that the join needs."""

    state: State
    spot: Pending = field(default_factory=Pending)


@dataclass
class Region:
    """The vector function or the SIMT launch that is being traced."""

    noun: str
    names: Mapping[str, Value]
    """What its functions can use without importing it."""

    def assigned(self, emitter: Emitter, result: Value) -> Value:
        """What the names of `emitter.replaced` get for the result of a `pl.*` call."""
        return result


class Emitter:
    """What the lowering of a `pl.*` name works with."""

    def __init__(
        self, builder: ir.Builder, chip: Chip, unit: ir.Unit, auto_mutex: bool, tile_names: dict[Hashable, str]
    ) -> None:
        self.builder = builder
        self._tile_names = tile_names
        self.chip = chip
        self.unit = unit
        self.auto_mutex = auto_mutex
        self.state: State = {}
        self.target = "value"
        """The variable that the current statement assigns. New IR objects are named after it."""
        self.argument_nodes: tuple[ast.expr, ...] = ()
        """The syntax of each argument of the `pl.*` call that is being lowered."""
        self.replaced: tuple[Value, ...] = ()
        """What the names that this call is directly assigned to hold so far, or None for each that is new."""
        self.region: Region | None = None
        self.prologue = Pending()
        """Statements that run before all others."""
        self.scratch: dict[ir.Pointer, int] = {}
        """GM that the launch has to provide, in bytes for each block."""
        self.dense: set[int] = set()
        """The positions of the parameters that are accessed by their declared shape."""
        self.accesses: set[tuple[int, ir.DType]] = set()
        """The position of each parameter that is accessed, with each type that it is taken for."""
        self.warnings: list[str] = []
        self.conflicts: list[ParserError] = []
        """Faults that are certain, but that a sanitized run is left to report."""
        self.held: dict[ir.Expr, list[ir.Statement]] = {}
        """The mutexes that the user has locked, each with the block that did."""
        self.facts: dict[Hashable, ir.Expr] = {}
        """What has been computed or checked on every path to this point."""
        self.once: dict[Hashable, ir.Expr] = {}
        """What the prologue has computed."""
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

    def tile_name(self, *placement: Hashable) -> str:
        """The name of the tile that this statement places. Both kinds of core use it, so tools see one tile."""
        key = self.target, self.builder.location, placement
        if key not in self._tile_names:
            self._tile_names[key] = self.builder.names.fresh(self.target)
        return self._tile_names[key]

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

    def conflict(self, error: ParserError) -> None:
        """Refuse the kernel once it is traced, unless it is to be sanitized."""
        self.conflicts.append(error.at(self.builder.location))

    def warn(self, message: str) -> None:
        """Have the build warn of the present line, once."""
        place = self.builder.location
        self.warnings.append(f"{place.file}:{place.line}: {message}" if place else message)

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
