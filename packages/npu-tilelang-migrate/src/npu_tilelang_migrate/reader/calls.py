"""Calls in a kernel: instructions are recorded, macros are inlined, and other functions run."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import inspect
import linecache
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npu_core.diagnostics import Location, character_column
from npu_core.errors import NpuError
from npu_tilelang_migrate import limits
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.errors import ARGUMENT_ERRORS, TileLangError
from npu_tilelang_migrate.reader import sizes
from npu_tilelang_migrate.reader.constructs import Reference
from npu_tilelang_migrate.reader.expressions import Evaluator, kind_of
from npu_tilelang_migrate.reader.grammar import GRAMMARS
from npu_tilelang_migrate.reader.names import Instruction, Name, resolve, vocabulary
from npu_tilelang_migrate.reader.source import Macro, Source, names_in, written_defaults

_OF_SCALARS = {min: "min", max: "max"}
_DIALECTS = "npu_tilelang_migrate.dialects."
_TAKE_UNKNOWNS = (list, tuple, dict, zip, enumerate)


class Returned(Exception):
    """A `return` that is reached at compile time."""

    def __init__(self, value: Any) -> None:
        self.value = value


class CallReader(Evaluator):
    def __init__(self, source: Source, dialect: str) -> None:
        self.source, self.dialect = source, dialect
        self.scope = ChainMap({}, source.environment)  # type: ignore[arg-type]
        self.node: ast.stmt | ast.expr | ast.arg = source.node
        self.body: list[m.Statement] = []
        self.assigned: set[str] = set()
        """The names that the function being read has assigned so far."""
        self.depth = 0
        """How many run-time loops and branches of that function are open."""
        self.caller: Location | None = None
        self._emitted = 0
        self._callers_names: tuple[Mapping[str, Any], ...] = ()
        self._outer_constants: dict[ast.AST, dict[str, Any]] = {}

    def run(self, statements: Sequence[ast.stmt]) -> None:
        raise NotImplementedError

    @property
    def location(self) -> Location:
        source, node = self.source, self.node
        line = source.lines[node.lineno - 1] if source.lines else linecache.getline(source.file, node.lineno)
        column = character_column(line, node.col_offset)
        return Location(source.file, node.lineno, column, source.node.name, self.caller, source.lines)

    def emit(self, statement: m.Statement) -> None:
        """Add a statement at the place that is being read."""
        self._emitted += 1
        limits.STATEMENTS.check(self._emitted)
        scopes = m.Scopes((self._names(), *self._callers_names))
        self.body.append(dataclasses.replace(statement, location=self.location, node=self.node, scopes=scopes))

    def _names(self) -> dict[str, Any]:
        """The variables of the function that is being read, and the numbers that it takes from around it."""
        node, environment = self.source.node, self.source.environment
        if node not in self._outer_constants:
            outer = {name: environment.get(name) for name in names_in(node, ast.Load)}
            self._outer_constants[node] = {name: v for name, v in outer.items() if isinstance(v, int | float | str)}
        names = dict(self._outer_constants[node])
        for block in reversed(self.scope.maps[:-1]):
            names.update(block)
        return names

    def let(self, name: str, value: m.Expr) -> m.Var:
        var = m.Var(name, value.dtype, m.Role.LET, value)
        self.emit(m.Let(var, value))
        return var

    def local_names(self, *nodes: ast.AST) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for node in nodes for name in names_in(node) if name in self.assigned))

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], node: ast.Call | None = None) -> Any:
        outer, self.node = self.node, node or self.node
        result = self._call(function, args, kwargs, node)
        self.node = outer  # An error leaves the place at the call.
        return result

    def _call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], node: ast.Call | None) -> Any:
        if isinstance(function, Name):
            definition = vocabulary(self.dialect).get(function.path) or resolve(function.path, self.dialect)
            if isinstance(definition, Instruction):
                return self._record(function.path, definition, args, kwargs, node)
            if isinstance(definition, Name):
                raise TileLangError(f"`T.{function.path}` is a group of names, and cannot be called")
            function = definition
        if isinstance(function, Macro):
            return self._inline(function.source.refreshed(), args, kwargs, node)
        if isinstance(function, m.Unknown):
            return m.Unknown(f"{function}(…)")
        if function is breakpoint:
            return self.emit(m.Scope(m.BREAKPOINT, {}, ()))
        unknown = m.first_unknown([*args, *kwargs.values()])
        is_builtin = inspect.isbuiltin(function) or getattr(function, "__module__", "") == "builtins"
        if unknown is not None and is_builtin:
            if function not in _TAKE_UNKNOWNS or any(isinstance(arg, m.Unknown) for arg in args):
                return unknown
        elif is_builtin and any(isinstance(arg, m.Expr) for arg in args):
            if function in _OF_SCALARS:
                return m.chained(_OF_SCALARS[function], *args)
            if function in (int, float, bool):
                return m.cast(args[0], function) if m.static(args[0]) is None else function(m.static(args[0]))
        if function is pow and len(args) == 2:
            sizes.check_operator(ast.Pow(), *args)
        if not callable(function):
            raise TileLangError(f"`{ast.unparse(node.func) if node else function}` is not a function")
        is_ours = str(getattr(getattr(function, "func", function), "__module__", "")).startswith(_DIALECTS)
        name = ast.unparse(node.func) if node else "this function"
        result = _checked_call(name, function, args, kwargs) if is_ours else function(*args, **kwargs)
        if isinstance(result, range):
            limits.VALUE_SIZE.check((result.stop - result.start) // result.step)
        return result

    def _record(
        self, name: str, instruction: Instruction, args: Sequence[Any], kwargs: Mapping[str, Any], node: ast.Call | None
    ) -> None:
        signature = instruction.signature
        bound = _bind(f"T.{name}", signature, args, kwargs)
        written = _argument_nodes(signature, node)
        local_names = {key: self.local_names(*(at if isinstance(at, tuple) else [at])) for key, at in written.items()}
        self.emit(m.Call(name, instruction, dict(bound.arguments), local_names))

    def _inline(self, source: Source, args: Sequence[Any], kwargs: Mapping[str, Any], node: ast.Call | None) -> Any:
        limits.MACRO_DEPTH.check(len(list(self.location.chain())))
        substitutes = GRAMMARS[self.dialect].substitutes
        with self.inside(source, self.location):
            signature = self.signature()
        given = dict(_bind(source.node.name, signature, args, kwargs).arguments)
        references = _references(source.node)
        for name, value in given.items():
            if isinstance(value, m.Load) and (name in references or (substitutes and value.buffer.scope == "var")):
                given[name] = Reference(value)
        written = _argument_nodes(signature, node)
        from_locals = {key for key, at in written.items() if isinstance(at, ast.AST) and self.local_names(at)}
        first = len(self.body)
        result = self._expand(source, given, from_locals)
        # An element may be the corner of a window, so it is read at the call only if the macro turns out to change it.
        changed = () if substitutes else _changed_by(self.body[first:], given)
        if not changed:
            return result
        del self.body[first:]
        return self._expand(source, given | {name: self._snapshot(name, given[name]) for name in changed}, from_locals)

    def _expand(self, source: Source, given: Mapping[str, Any], from_locals: set[str]) -> Any:
        callers_names = self._callers_names
        self._callers_names = (self._names(), *callers_names)
        with self.inside(source, self.location):
            self.scope.update(given)
            self.assigned = set(from_locals)
            try:
                self.run(source.node.body)
            except Returned as returned:
                return returned.value
            finally:
                self._callers_names = callers_names
        return None

    def _snapshot(self, name: str, value: Any) -> Any:
        """Read an argument now, before the macro changes it. A reference keeps to the element that it names now."""
        if isinstance(value, Reference):
            starts = tuple(self._snapshot("index", start) for start in value.element.starts)
            return Reference(m.Load(value.element.buffer, starts))
        return self.let(name, value) if isinstance(value, m.Op | m.Load) else value

    @contextlib.contextmanager
    def inside(self, source: Source, caller: Location | None) -> Iterator[None]:
        outer = self.source, self.scope, self.node, self.assigned, self.depth, self.caller
        self.source, self.node, self.assigned, self.depth, self.caller = source, source.node, set(), 0, caller
        self.scope = ChainMap({}, source.environment)  # type: ignore[arg-type]
        try:
            yield
        finally:
            self.source, self.scope, self.node, self.assigned, self.depth, self.caller = outer

    def signature(self) -> inspect.Signature:
        """The signature of the function that is being read."""
        arguments, kind = self.source.node.args, inspect.Parameter
        positional, defaults = [*arguments.posonlyargs, *arguments.args], written_defaults(arguments)

        def default(argument: ast.arg) -> Any:
            if argument.arg in self.source.defaults:
                return self.source.defaults[argument.arg]
            return self.value(defaults[argument.arg]) if argument.arg in defaults else kind.empty

        groups = (
            (positional, kind.POSITIONAL_OR_KEYWORD),
            ([arguments.vararg], kind.VAR_POSITIONAL),
            (arguments.kwonlyargs, kind.KEYWORD_ONLY),
            ([arguments.kwarg], kind.VAR_KEYWORD),
        )
        return inspect.Signature([kind(a.arg, how, default=default(a)) for group, how in groups for a in group if a])


def _references(macro: ast.FunctionDef) -> set[str]:
    """The parameters that are marked `T.Ref` or, as earlier releases had it, `T.Var`."""
    marked = (parameter for parameter in ast.walk(macro.args) if isinstance(parameter, ast.arg))
    return {p.arg for p in marked if p.annotation and ast.unparse(p.annotation).rpartition(".")[2] in ("Ref", "Var")}


def _changed_by(body: Sequence[m.Statement], arguments: Mapping[str, Any]) -> list[str]:
    """The scalar arguments that read memory which a macro's statements may write."""
    scalars = {
        name: value.element.starts if isinstance(value, Reference) else value
        for name, value in arguments.items()
        if isinstance(value, Reference | m.Op | m.Load)
    }
    if not scalars:
        return []
    operands = [operand for call in m.find(body, m.Call) for operand in call.arguments.values()]
    targets = [*operands, *(store.target for store in m.find(body, m.Store))]
    written = {target.buffer.storage for target in targets if isinstance(target, m.Memory)}
    corners = {id(operand) for operand in operands if isinstance(operand, m.Load)}
    return [
        name
        for name, value in scalars.items()
        if id(value) not in corners and any(load.buffer.storage in written for load in m.find(value, m.Load))
    ]


def _checked_call(name: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call one of a dialect's functions. What Python raises inside it would tell its user nothing."""
    try:
        return function(*args, **kwargs)
    except ARGUMENT_ERRORS as cause:
        if isinstance(cause, NpuError):
            raise
        _bind(name, inspect.signature(function), args, kwargs)
        given = ", ".join([*map(kind_of, args), *(f"`{key}` as {kind_of(value)}" for key, value in kwargs.items())])
        raise TileLangError(f"`{name}` cannot take these arguments: {given or 'none'}", kind="BAD_ARGUMENTS") from cause


def _bind(
    name: str, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> inspect.BoundArguments:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        plain = signature.replace(parameters=[p.replace(annotation=p.empty) for p in signature.parameters.values()])
        raise TileLangError(f"`{name}`: {error}", hint=f"it is {name}{plain}", kind="BAD_ARGUMENTS") from None
    bound.apply_defaults()
    return bound


def _argument_nodes(signature: inspect.Signature, node: ast.Call | None) -> dict[str, Any]:
    """The source of each argument, where that can be told."""
    if node is None or any(isinstance(arg, ast.Starred) for arg in node.args):
        return {}
    keywords = {given.arg: given.value for given in node.keywords if given.arg and given.arg in signature.parameters}
    return dict(signature.bind_partial(*node.args, **keywords).arguments)
