"""Reads a kernel's statements into the model."""

from __future__ import annotations

import ast
import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from npu_core.errors import NpuError
from npu_tilelang_migrate import limits
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.errors import DialectError, TileLangError, UnimplementedKernelError, as_diagnosed
from npu_tilelang_migrate.reader.calls import CallReader, Returned
from npu_tilelang_migrate.reader.constructs import (
    Attribute,
    Grid,
    Iteration,
    OutOfScope,
    Reference,
    TensorType,
    WithBlock,
)
from npu_tilelang_migrate.reader.expressions import unpack
from npu_tilelang_migrate.reader.grammar import GRAMMARS, check_statement
from npu_tilelang_migrate.reader.names import vocabulary
from npu_tilelang_migrate.reader.source import Macro, Source, names_in

OnError = Callable[[NpuError, ast.AST], None]


class Restart(Exception):
    """The value of a `T.const` has been found, so the kernel must be read again."""


class _Jumped(Exception):
    """A `break` or `continue` of a loop that is unrolled."""


class Reader(CallReader):
    def __init__(self, source: Source, dialect: str, constants: Mapping[str, Any], on_error: OnError | None) -> None:
        super().__init__(source, dialect)
        self.constants = dict(constants)
        self.attributes: dict[str, Any] = {}
        self.launch: m.Launch | None = None
        """The launch that is being read, without its body."""
        self.entered: Mapping[str, Any] = {}
        """The value of each `Attribute` whose block is being read."""
        self._on_error = on_error
        self._unrolled_at: int | None = None
        self._nesting = 0
        self._rebound: set[str] = set()
        """The outer names that blocks of the statement being read have bound to other values."""

    def declare(self, name: str, annotation: TensorType | m.DType) -> None:
        raise NotImplementedError

    def bind_pointer(self, pointer: m.Var, annotation: TensorType) -> m.Buffer:
        raise NotImplementedError

    def settle_constants(self) -> None:
        """All parameters are declared now, so no later one can give a `T.const` its value."""

    def run(self, statements: Sequence[ast.stmt]) -> None:
        limits.BLOCK_DEPTH.check(self._nesting)
        outer, rebound = self.node, self._rebound
        self._nesting += 1
        try:
            for statement in statements:
                with self.reading(statement):
                    self.step()
                    check_statement(statement, self.dialect)
                    self._rebound = set()
                    self._statement(statement)
                    self.scope.update(dict.fromkeys(self._rebound, OutOfScope(statement.lineno)))
        finally:
            self._nesting, self._rebound = self._nesting - 1, rebound
        self.node = outer

    @contextlib.contextmanager
    def reading(self, node: ast.stmt | ast.arg) -> Iterator[None]:
        """Whatever goes wrong inside becomes an error at the user's line."""
        self.node = node
        try:
            yield
        except (Returned, Restart, _Jumped):
            raise
        except Exception as cause:
            error = as_diagnosed(cause).at(self.location)
            if self._on_error is None:
                raise error from (None if error is cause else cause)
            self._on_error(error, self.node)
            for name in names_in(node, ast.Store):
                self.scope.setdefault(name, m.Unknown(name))

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        """Collect the statements and the names of a loop or a branch apart from those around it."""
        outer = self.body, self.scope, self.depth
        self.body, self.scope, self.depth = [], self.scope.new_child(), self.depth + 1
        try:
            yield
        finally:
            self.body, self.scope, self.depth = outer

    def _block(self, statements: Sequence[ast.stmt], enter: Callable[[], None] | None = None) -> m.Block:
        """Read a run-time loop's or branch's statements. The names that they bind end with them."""
        with self._nested():
            if enter is not None:
                enter()
            self.run(statements)
            if GRAMMARS[self.dialect].runs_python:
                self._rebound |= _rebound(self.scope)
            return tuple(self.body)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                given = self._assigned(value)
                for target in targets:
                    self._assign(target, given)
            case ast.AugAssign(target, op, value):
                self._assign(target, self.binary(op, self.value(target), self.value(value)))
            case ast.AnnAssign(target, annotation, value):
                self._annotated(target, self.value(annotation), value)
            case ast.If(test, body, otherwise):
                self._branch(self.value(test), body, otherwise)
            case ast.For(orelse=[]):
                self._for(node)
            case ast.While(test, body, []):
                condition = m.scalar(self.value(test))
                self.emit(m.While(condition, self._loop_body(body)))
            case ast.With(items, body):
                self._with(items, body)
            case ast.Break() | ast.Continue():
                self._jump(type(node).__name__.lower())
            case ast.Return(value):
                self._return(value)
            case ast.Assert(test, message):
                if not isinstance(holds := self.value(test), m.Expr) and not holds:
                    raise TileLangError(f"assertion failed: {self.value(message) or ast.unparse(test)}")
                if isinstance(holds, m.Op) and not GRAMMARS[self.dialect].asserts and m.is_known(holds):
                    raise DialectError("this `assert` cannot be decided at compile time", hint="check it on the host")
            case ast.Raise(error) if not self.depth:
                raised = self.value(error)
                kind = UnimplementedKernelError if isinstance(raised, NotImplementedError) else TileLangError
                raise kind(f"the kernel raises {raised!r}")
            case ast.FunctionDef(name):
                self.scope[name] = Macro(Source(node, self.source.file, self.scope, lines=self.source.lines))
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case _:
                raise TileLangError(f"`{ast.unparse(node).splitlines()[0]}` cannot stand in a kernel")

    def _assigned(self, node: ast.expr) -> Any:
        """The right side of an assignment. A call of `T.alloc_var` gives the variable, in a tuple too."""
        if isinstance(node, ast.Tuple) and not any(isinstance(item, ast.Starred) for item in node.elts):
            return tuple(map(self._assigned, node.elts))
        return self.place(node) if isinstance(node, ast.Call) else self.value(node)

    def _assign(self, target: ast.expr, value: Any) -> None:
        pairs = list(unpack(target, value))
        if len(pairs) > 1:  # All values are read before any is written.
            pairs = [(leaf, self._named(leaf, part)) for leaf, part in pairs]
        for leaf, part in pairs:
            held = self.scope.get(leaf.id) if isinstance(leaf, ast.Name) else None
            if isinstance(held, Reference) and m.is_scalar(part):
                self.emit(m.Store(held.element, part))
            elif isinstance(leaf, ast.Name):
                self.scope[leaf.id] = self._named(leaf, part)
                self.assigned.add(leaf.id)
            elif isinstance(leaf, ast.Subscript) and isinstance(owner := self.owner(leaf.value), list | dict):
                owner[self.value(leaf.slice)] = part
            elif isinstance(element := self.value(leaf), m.Load):
                self.emit(m.Store(element, m.scalar(part.element if isinstance(part, Reference) else part)))
            elif isinstance(element, m.Vector) and isinstance(part, m.Vector):
                for lane, given in zip(element.lanes, self._named(leaf, part).lanes, strict=True):
                    assert isinstance(lane, m.Load)
                    self.emit(m.Store(lane, given))
            elif not isinstance(element, m.Unknown):
                raise TileLangError(f"`{ast.unparse(leaf)}` is not one element", hint="use `T.copy` or `T.Parallel`")

    def _named(self, target: ast.expr, value: Any) -> Any:
        name = target.id if isinstance(target, ast.Name) else "value"
        if isinstance(value, m.Vector):
            return m.Vector(tuple(self._named(target, lane) for lane in value.lanes))
        if isinstance(value, Iteration) and value.assigned is not None:
            value = value.assigned
        made = value.element.buffer if isinstance(value, Reference) else value
        if isinstance(made, m.Buffer | m.Var) and not made.name:
            made.name = name
        return self.let(name, value) if isinstance(value, m.Op | m.Load) else value

    def _annotated(self, target: ast.expr, annotation: Any, value: ast.expr | None) -> None:
        if value is not None:
            given = self.place(value) if isinstance(value, ast.Call) else self.value(value)
            typed = isinstance(annotation, m.DType) and m.is_scalar(given)
            self._assign(target, m.cast(given, annotation) if typed else given)
        elif isinstance(target, ast.Name) and isinstance(annotation, TensorType | m.DType):
            self.declare(target.id, annotation)

    def _branch(self, condition: Any, body: Sequence[ast.stmt], otherwise: Sequence[ast.stmt]) -> None:
        condition = condition.value if isinstance(condition, m.Const) else condition
        if not isinstance(condition, m.Expr):
            outer = self.scope
            self.scope = outer if GRAMMARS[self.dialect].runs_python else outer.new_child()
            try:
                self.run(body if condition else otherwise)
            finally:
                self.scope = outer
            return
        self.emit(m.If(condition, self._block(body), self._block(otherwise)))
        if not m.is_known(condition):
            self._rebound.clear()
            for name in (name for statement in (*body, *otherwise) for name in names_in(statement, ast.Store)):
                if not isinstance(self.scope.get(name), Reference):
                    self.scope[name] = m.Unknown(name)

    def _for(self, node: ast.For) -> None:
        if isinstance(node.iter, ast.Call) and self.value(node.iter.func) is range:
            over = vocabulary(self.dialect)["serial"](*self.values(node.iter.args))
        else:
            over = self.value(node.iter)
        if isinstance(over, m.Unknown):
            over = Iteration("serial", ((0, over, 1),), targets=lambda _, unknown=over: unknown)
        if not isinstance(over, Iteration):
            self._unroll(node, over)
            return
        axes = tuple(m.Axis(m.Var("", m.dtype_of(0, *bounds), m.Role.LOOP), *bounds) for bounds in over.ranges)
        counters = [axis.var for axis in axes]

        def enter() -> None:
            plain = counters[0] if len(counters) == 1 else counters
            self.bind(node.target, plain if over.targets is None else over.targets(*counters))

        body = self._loop_body(node.body, enter)
        if over.guard is not None:
            body = (m.If(over.guard(*counters), body, location=self.location, node=self.node),)
        self.emit(m.Loop(over.kind, axes, body, over.options))

    def _loop_body(self, body: Sequence[ast.stmt], enter: Callable[[], None] | None = None) -> m.Block:
        outer, self._unrolled_at = self._unrolled_at, None
        try:
            return self._block(body, enter)
        finally:
            self._unrolled_at = outer

    def _unroll(self, node: ast.For, items: Any) -> None:
        if not GRAMMARS[self.dialect].runs_python:
            raise DialectError("a loop for the NPU cannot go over Python values", hint="use `T.serial` or `T.unroll`")
        outer, self._unrolled_at = self._unrolled_at, self.depth
        try:
            for item in items:
                self.step()
                self.bind(node.target, item)
                try:
                    self.run(node.body)
                except _Jumped as jump:
                    if jump.args == ("break",):
                        break
        finally:
            self._unrolled_at = outer

    def _jump(self, kind: str) -> None:
        if self._unrolled_at == self.depth:
            raise _Jumped(kind)
        if self._unrolled_at is not None:
            raise TileLangError(f"a run-time `{kind}` cannot leave a loop over Python values", hint="use `T.serial`")
        self.emit(m.Jump(kind))

    def _return(self, value: ast.expr | None) -> None:
        if not self.depth:
            raise Returned(self.value(value))
        if value is not None or self.caller is not None:
            raise TileLangError("this `return` depends on a run-time condition", hint="use `T.if_then_else`")
        if not GRAMMARS[self.dialect].runs_python:
            raise DialectError("a kernel for the NPU cannot `return` early", hint="put the rest under an `if`")
        self.emit(m.Jump("return"))

    def _with(self, items: Sequence[ast.withitem], body: Sequence[ast.stmt]) -> None:
        entered, target = self.value(items[0].context_expr), items[0].optional_vars
        if len(items) > 1:
            body = [ast.copy_location(ast.With(list(items[1:]), list(body)), self.node)]
        if isinstance(entered, Grid):
            self._launch(entered, items[0], body)
        elif isinstance(entered, WithBlock) and entered.name == "If":
            arms = {self.value(arm.items[0].context_expr).name: arm.body for arm in body if isinstance(arm, ast.With)}
            if len(arms) != len(body) or not arms.keys() <= {"Then", "Else"}:
                raise TileLangError("`T.If` holds a `T.Then` and at most a `T.Else`")
            self._branch(entered.arguments["condition"], arms.get("Then", ()), arms.get("Else", ()))
        elif isinstance(entered, Attribute):
            around, self.entered = self.entered, {**self.entered, entered.key: entered.value}
            try:
                self.run(body)
            finally:
                self.entered = around
        elif isinstance(entered, WithBlock | m.Unknown):
            if target is not None:
                self.bind(target, entered)
            outer, self.body = self.body, []
            try:
                self.run(body)
            finally:
                inner, self.body = tuple(self.body), outer
                self.emit(m.Scope(entered.name, getattr(entered, "arguments", {}), inner))
        else:
            raise TileLangError(f"a kernel cannot enter `{ast.unparse(items[0].context_expr)}`")

    def _launch(self, grid: Grid, item: ast.withitem, body: Sequence[ast.stmt]) -> None:
        if self.launch is not None:
            raise TileLangError("`T.Kernel` cannot stand inside another")
        self.settle_constants()
        indices = tuple(m.Var("", m.INT32, m.Role.BLOCK) for _ in range(grid.count))
        local_names = self.local_names(*getattr(item.context_expr, "args", ()))

        def enter() -> None:
            if item.optional_vars is not None:
                alone = len(indices) == 1 or (
                    isinstance(item.optional_vars, ast.Name) and "threads" in grid.options and len(grid.extents) == 1
                )
                self.bind(item.optional_vars, indices[0] if alone else indices)

        self.launch = m.Launch(grid.extents, indices, (), grid.options)
        try:
            self.emit(m.Launch(grid.extents, indices, self._block(body, enter), grid.options, local_names))
        finally:
            self.launch = None


def _rebound(scope: ChainMap[str, Any]) -> set[str]:
    """The scalars of a function that its innermost block has assigned anew. A loop's counter only hides one."""

    def meaning(value: Any) -> Any:
        return value.value if isinstance(value, m.Var) and value.value is not None else value

    inner, outer = scope.maps[0], ChainMap(*scope.maps[1:-1])
    return {
        name
        for name, new in inner.items()
        if m.is_scalar(old := outer.get(name))
        and (isinstance(new, OutOfScope) or (m.is_scalar(new) and getattr(new, "role", m.Role.LET) is m.Role.LET))
        and m.is_known([old, new])
        and not m.same(meaning(old), meaning(new))
    }
