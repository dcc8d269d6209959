"""The state of one walk over a kernel: its frames, its loops and its names."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, TypeAlias

from npu_core import ir
from npu_core.diagnostics import Location
from npu_pypto.errors import MergeError, OffsetError, ShapeError, UndefinedVariableError
from npu_pypto.tracing.emitter import Edge, Emitter, Local, State
from npu_pypto.tracing.joins import Conflict, Join
from npu_pypto.tracing.source import Source, adopt, assigned_names, visible_names
from npu_pypto.values.base import Value


@dataclass
class Loop:
    """A loop whose body is being traced."""

    node: ast.stmt
    edges: list[Edge] = field(default_factory=list)
    """The ways out of the body."""
    breaks: int = 0


@dataclass
class Frame:
    """The kernel, or one inlined call."""

    source: Source
    outer_names: Mapping[str, Any]
    caller: Location | None = None
    target: str = "value"
    """The variable that the call's result goes to."""
    assignment: tuple[ast.expr | None, Sequence[ast.expr]] = (None, ())
    """The right side of the latest assignment, and the parts of its left side."""
    loops: list[Loop] = field(default_factory=list)
    returns: list[Edge] = field(default_factory=list)
    returned: ir.Var | None = None
    """Tells the loops of a helper that it has returned."""
    nesting: int = 0
    """How many run-time branches and loops are open."""
    outer_nesting: int = 0
    """How many are open in its callers."""
    returns_early: bool = False
    expression_depth: int = 0


Watcher: TypeAlias = Callable[["Tracer", ast.stmt], None]
"""Called before each statement of the kernel's own text, whenever it is traced."""


@dataclass(frozen=True)
class Helper:
    """What all calls of one function share."""

    source: Source
    signature: inspect.Signature
    outer_names: Mapping[str, Any]


class Tracer:
    def __init__(
        self,
        emitter: Emitter,
        frame: Frame,
        constants: Mapping[str, Value],
        kept_globals: dict[str, Any],
        watcher: Watcher | None = None,
    ) -> None:
        self.watcher = watcher
        self._kept_globals = kept_globals
        self._helpers: dict[FunctionType, Helper] = {}
        self.emitter = emitter
        self.frames = [frame]
        self.constants = constants
        """The TilingKey's fields and the datatype variables."""
        self.sections: set[ir.Unit] = set()
        """The kinds of section that the walk has met, entered or not."""
        self.inside_section = False
        self.statements_traced = 0
        self.loop_memory: dict[Hashable, tuple[State, State]] = {}
        """For each loop, its states on entry and at its head when it was last traced."""

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def locate(self, node: ast.stmt | ast.expr) -> Location:
        return self.frame.source.locate(node, self.frame.caller)

    def helper(self, function: FunctionType) -> Helper:
        if function not in self._helpers:
            # In the kernel's module, the two must agree on what a global holds.
            is_neighbour = function.__globals__ is self.frames[0].source.function.__globals__
            self._helpers[function] = Helper(
                Source.of(function),
                inspect.signature(function, follow_wrapped=False),
                visible_names(function, self._kept_globals if is_neighbour else None),
            )
        return self._helpers[function]

    def slot(self, name: str) -> Local:
        return Local(len(self.frames), name)

    def bind(self, name: str, value: Value) -> None:
        self.emitter.state[self.slot(name)] = self._settled(name, value)

    def replaced_by(self, node: ast.expr) -> tuple[Value, ...]:
        """If `node` is being assigned, what each target holds now."""
        right, targets = self.frame.assignment
        names = (target.id if isinstance(target, ast.Name) else "" for target in targets if right is node)
        return tuple(self.emitter.state.get(self.slot(name)) for name in names)

    def lookup(self, name: str) -> Value:
        slot, frame = self.slot(name), self.frame
        if slot in self.emitter.state:
            return usable(self.emitter.state[slot], f"`{name}`")
        # An outer name that a loop reads and then assigns would have no value on the way into the loop.
        shadowed = bool(frame.loops) and name in assigned_names(frame.loops[0].node)
        for names in (self.constants, frame.outer_names, self.emitter.region.names if self.emitter.region else {}):
            if name in names and not shadowed:
                return adopt(names[name])
        later = name in assigned_names(frame.source.tree)
        raise UndefinedVariableError(
            f"`{name}` is not defined here",
            hint="assign it before this point; what one section assigns does not exist in the other kind"
            if later
            else "check the spelling; a TilingKey's fields need @pl.jit(tiling_key=...)",
        )

    def branch(self, condition: ir.Expr, arms: Sequence[Callable[[], bool]]) -> bool:
        """Trace the two arms of a run-time choice. Each, like the whole, says whether control goes on after it."""
        emitter, before = self.emitter, self.emitter.state
        edges, blocks = [], []
        self.frame.nesting += 1
        for arm in arms:
            with emitter.block(before) as body:
                if arm():
                    edges.append(emitter.edge())
            blocks.append(tuple(body))
        self.frame.nesting -= 1
        emitter.builder.body.append(ir.If(condition, blocks[0], blocks[1], location=emitter.builder.location))
        emitter.state = Join(emitter).merge(edges) if edges else before
        return bool(edges)

    @contextlib.contextmanager
    def never_run(self) -> Iterator[None]:
        """Trace a loop that has no turns, such as one over a tail that is empty. Its windows need not fit."""
        emitter, frame = self.emitter, self.frame
        before = emitter.state, frame.nesting, self.inside_section
        lists: list[list[Any]] = [self.frames, frame.loops, frame.returns]
        lengths, conflicts = [len(each) for each in lists], len(emitter.conflicts)
        try:
            yield
        except (OffsetError, ShapeError):
            emitter.state, frame.nesting, self.inside_section = before
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
        del emitter.conflicts[conflicts:]

    def _settled(self, name: str, value: Value) -> Value:
        if type(value) is tuple:
            return tuple(self._settled(name, part) for part in value)
        return self.emitter.let(name, value) if isinstance(value, ir.Expr) else value


def usable(value: Value, what: str) -> Value:
    """`value`, unless a join could not merge it."""
    if isinstance(value, Conflict):
        raise MergeError(f"depending on the path that led here, {what} is {value.found}", hint=value.hint)
    return value
