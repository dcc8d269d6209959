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
from npu_core.tracing import limits
from npu_core.tracing.emitter import Edge, Local, State
from npu_core.tracing.functions import assigned_names
from npu_core.tracing.joins import Join, Unmerged
from npu_core.tracing.language import Language
from npu_core.tracing.refusals import Reason, TraceError, Wording
from npu_core.tracing.source import Definition, definition_of
from npu_core.tracing.values import Value, as_value


@dataclass
class OpenLoop:
    """A loop whose body is being traced."""

    node: ast.stmt
    edges: list[Edge] = field(default_factory=list)
    """The ways out of the body."""
    breaks: int = 0


@dataclass
class CallFrame:
    """The kernel, or one inlined call."""

    source: Definition
    outer_names: Mapping[str, Any]
    caller: Location | None = None
    target: str = "value"
    """The variable that the call's result goes to."""
    assignment: tuple[ast.expr | None, Sequence[ast.expr]] = (None, ())
    """The right side of the latest assignment, and the parts of its left side."""
    loops: list[OpenLoop] = field(default_factory=list)
    returns: list[Edge] = field(default_factory=list)
    returned: ir.Var | None = None
    """Tells the loops of a helper that it has returned."""
    nesting: int = 0
    """How many run-time branches and loops are open."""
    outer_nesting: int = 0
    """How many run-time branches and loops are open in its callers."""
    returns_early: bool = False
    expression_depth: int = 0


Watcher: TypeAlias = Callable[[ast.stmt, int], None]
"""Called before each statement of the kernel's own text, with the number of open branches and loops."""


@dataclass(frozen=True)
class Helper:
    """What all calls of one function share."""

    source: Definition
    signature: inspect.Signature
    outer_names: Mapping[str, Any]


class Tracer:
    """`execute` traces a list of statements. Expressions need it to inline a helper, and statements need them."""

    def __init__(
        self,
        language: Language,
        frame: CallFrame,
        execute: Callable[[Tracer, Sequence[ast.stmt]], bool],
        watcher: Watcher | None,
    ) -> None:
        self.language, self.emitter = language, language.emitter
        self.execute, self.watcher = execute, watcher
        self.frames = [frame]
        self._helpers: dict[FunctionType, Helper] = {}
        self.statements_traced = 0
        self.loop_memory: dict[Hashable, tuple[State, State]] = {}
        """For each loop, its states on entry and at its head when it was last traced."""

    @property
    def frame(self) -> CallFrame:
        return self.frames[-1]

    def locate(self, node: ast.stmt | ast.expr) -> Location:
        return self.frame.source.locate(node, self.frame.caller)

    @contextlib.contextmanager
    def at(self, node: ast.expr) -> Iterator[None]:
        """Give what is emitted inside the location of `node`."""
        builder = self.emitter.builder
        outer, builder.location = builder.location, self.locate(node)
        try:
            yield
        finally:
            builder.location = outer

    def has_met(self, function: FunctionType) -> bool:
        return function in self._helpers

    def helper(self, function: FunctionType) -> Helper:
        if function not in self._helpers:
            source = definition_of(function, self.language.wording.get(Reason.SYNTAX, Wording()).error)
            limits.SOURCE_CHARACTERS.check(source.character_count)
            signature = inspect.signature(function, follow_wrapped=False)
            self._helpers[function] = Helper(source, signature, self.language.outer_names(function))
        return self._helpers[function]

    def slot(self, name: str) -> Local:
        return Local(len(self.frames), name)

    def bind(self, name: str, value: Value) -> None:
        self.emitter.state[self.slot(name)] = self._in_variables(name, value)

    def replaced_by(self, node: ast.expr) -> tuple[Value, ...]:
        """If `node` is being assigned, what each target holds now."""
        right, targets = self.frame.assignment
        names = (target.id if isinstance(target, ast.Name) else "" for target in targets if right is node)
        return tuple(self.emitter.state.get(self.slot(name)) for name in names)

    def lookup(self, name: str) -> Value:
        slot, frame = self.slot(name), self.frame
        if slot in self.emitter.state:
            return require_merged(self.emitter.state[slot], f"`{name}`")
        # An outer name that a loop reads and then assigns would have no value on the way into the loop.
        shadowed = bool(frame.loops) and name in assigned_names(frame.loops[0].node)
        if name in frame.outer_names and not shadowed:
            return as_value(frame.outer_names[name])
        if name in assigned_names(frame.source.node):
            raise TraceError(Reason.UNASSIGNED_NAME, f"`{name}` is not defined here", "assign it before this point")
        raise TraceError(Reason.UNKNOWN_NAME, f"`{name}` is not defined here", "check the spelling")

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
        emitter.state = Join(self.language).merge(edges) if edges else before
        return bool(edges)

    @contextlib.contextmanager
    def never_run(self) -> Iterator[None]:
        """Trace a loop that has no iterations, such as one over an empty tail. Its accesses need not be in bounds."""
        emitter, frame = self.emitter, self.frame
        before = emitter.state, frame.nesting
        lists: list[list[Any]] = [self.frames, frame.loops, frame.returns]
        lengths, errors = [len(each) for each in lists], len(emitter.deferred_errors)
        try:
            yield
        except self.language.bounds_errors:
            emitter.state, frame.nesting = before
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
        del emitter.deferred_errors[errors:]

    def _in_variables(self, name: str, value: Value) -> Value:
        if type(value) is tuple:
            return tuple(self._in_variables(name, part) for part in value)
        return self.emitter.named(name, value) if isinstance(value, ir.Expr) else value


def require_merged(value: Value, what: str) -> Value:
    """`value`, unless a join could not merge it."""
    if isinstance(value, Unmerged):
        message = f"depending on the path that led here, {what} is {value.found}"
        raise TraceError(Reason.MERGE, message, "values that are chosen at run time need one type")
    return value
