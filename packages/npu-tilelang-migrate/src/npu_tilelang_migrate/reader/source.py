"""A function's syntax together with the compile-time values that it can see."""

from __future__ import annotations

import ast
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FrameType, FunctionType
from typing import Any, cast

from npu_core.diagnostics import Location
from npu_core.tracing.outer import OuterReads
from npu_core.tracing.source import definition_of
from npu_core.tracing.texts import keep_function
from npu_tilelang_migrate import limits
from npu_tilelang_migrate.errors import TileLangError, TooLargeError
from npu_tilelang_migrate.reader.names import reader


@dataclass(frozen=True, eq=False)
class Source:
    """Nothing here needs the file to have run: any value may be an `Unknown`, and `T` may be `Name("")`."""

    node: ast.FunctionDef
    file: str
    environment: Mapping[str, Any]
    """Enclosing variables and globals. Builtins need not be in it."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    annotations: Mapping[str, Any] = field(default_factory=dict)
    """The annotations of the parameters, as far as Python has worked them out. The reader works out the others."""
    lines: tuple[str, ...] | None = field(default=None, repr=False)
    """The lines of the whole file as it was imported, for a live function."""
    function: Any = None
    """The live function, if there is one."""

    def refreshed(self) -> Source:
        """This source with the code that the function has now, which a reloader may have put in its place."""
        if self.function is None or definition_of(self.function, TileLangError).lines == self.lines:
            return self
        return replace(source_of(self.function), environment=self.environment)

    @property
    def location(self) -> Location:
        return Location(self.file, self.node.lineno, function=self.node.name, lines=self.lines)

    def launches(self) -> Iterator[ast.Call]:
        """The function's own `T.Kernel(...)` calls, not those of functions inside it."""
        pending: list[ast.AST] = list(self.node.body)
        while pending:
            match node := pending.pop():
                case ast.Call(func=ast.Attribute(attr="Kernel") | ast.Name(id="Kernel")):
                    yield node
                case ast.FunctionDef():
                    continue
            pending += ast.iter_child_nodes(node)


@dataclass(frozen=True, eq=False)
class Macro:
    """A function that is inlined where a kernel calls it."""

    source: Source
    __wrapped__: Callable[..., Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return reader().call(self, args, kwargs)


@dataclass(frozen=True, eq=False)
class PrimFunc:
    """A kernel that has not been read yet, because its dialect is known only when it is compiled."""

    source: Source
    reads: OuterReads
    """What it can read through its outer names, as that was at its definition."""

    def script(self) -> str:
        return ast.unparse(self.source.node)

    __str__ = script


def names_in(tree: ast.AST, context: type[ast.expr_context] = ast.expr_context) -> list[str]:
    """The variables that some code names. With `ast.Store` as the context, only those that it assigns."""
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)]


def last_name(node: ast.AST | None) -> str:
    """The last part of a dotted name, which may be called or subscripted: `Tensor` for `T.Tensor(shape)`."""
    head = node.func if isinstance(node, ast.Call) else node.value if isinstance(node, ast.Subscript) else node
    return head.attr if isinstance(head, ast.Attribute) else head.id if isinstance(head, ast.Name) else ""


def written_defaults(arguments: ast.arguments) -> dict[str, ast.expr]:
    """The default of each parameter that has one."""
    positional = zip([*arguments.posonlyargs, *arguments.args][::-1], arguments.defaults[::-1], strict=False)
    pairs = (*positional, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True))
    return {parameter.arg: default for parameter, default in pairs if default is not None}


def prim_func(func: Callable[..., Any] | None = None, **options: Any) -> Any:
    if func is None:
        return prim_func
    source, function = source_of(func, frozen=True), inspect.unwrap(func)
    return PrimFunc(source, OuterReads(function, source.environment))


def macro(func: Callable[..., Any] | None = None, **options: Any) -> Any:
    return macro if func is None else Macro(source_of(func), func)


def _own_bytes(node: ast.FunctionDef, lines: Sequence[str]) -> int:
    """The kernels that a factory defines do not count. Each is measured when it is made, and most never are."""

    def size(function: ast.FunctionDef) -> int:
        return len("".join(lines[function.lineno - 1 : function.end_lineno]).encode())

    def kernels(block: Sequence[ast.stmt]) -> Iterator[ast.FunctionDef]:
        for statement in block:
            if isinstance(statement, ast.If):
                yield from kernels([*statement.body, *statement.orelse])
            elif isinstance(statement, ast.FunctionDef) and "prim_func" in map(last_name, statement.decorator_list):
                yield statement

    return size(node) - sum(map(size, kernels(node.body)))


def source_of(function: Callable[..., Any], frozen: bool = False) -> Source:
    """The source of a live function. If `frozen`, globals keep the values that they have now."""
    function = inspect.unwrap(function)
    if not isinstance(function, FunctionType) or function.__code__.co_name == "<lambda>":
        raise TileLangError(f"{function!r} cannot be a kernel or a macro", hint="define it with `def`")
    keep_function(function)
    code, found = function.__code__, definition_of(function, TileLangError)
    node = cast(ast.FunctionDef, found.node)
    try:
        limits.SOURCE_BYTES.check(_own_bytes(node, found.lines))
    except TooLargeError as error:
        raise error.at(Location(code.co_filename, code.co_firstlineno, lines=found.lines)) from None
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure: Any = dict(_Cells(cells)) if frozen else _Cells(cells)
    scopes = [closure, *_enclosing(function), dict(function.__globals__) if frozen else function.__globals__]
    parameters = inspect.signature(function).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    annotations = {name: value for name, value in function.__annotations__.items() if type(value) is not str}
    return Source(node, code.co_filename, ChainMap(*scopes), defaults, annotations, found.lines, function)


class _Cells(Mapping[str, Any]):
    """The variables of a closure that have a value."""

    def __init__(self, cells: Mapping[str, Any]) -> None:
        self._cells = cells

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents
        except ValueError:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._cells if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _enclosing(function: Callable[..., Any]) -> Iterator[dict[str, Any]]:
    """The variables of the running functions around a definition: annotations can use what no closure holds."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        around = function.__code__.co_qualname.startswith(f"{frame.f_code.co_qualname}.<locals>.")
        if around and frame.f_globals is function.__globals__:
            yield dict(frame.f_locals)
        frame = frame.f_back
