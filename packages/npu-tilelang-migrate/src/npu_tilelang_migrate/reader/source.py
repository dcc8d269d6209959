"""A function's syntax together with the compile-time values that it can see."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from npu_core.diagnostics import Location
from npu_core.limits import parse_python
from npu_tilelang_migrate import limits
from npu_tilelang_migrate.errors import TileLangError, TooLargeError
from npu_tilelang_migrate.language.names import reader


@dataclass(frozen=True, eq=False)
class Source:
    """Nothing here needs the file to have run: any value may be an `Unknown`, and `T` may be `Name("")`."""

    node: ast.FunctionDef
    file: str
    environment: Mapping[str, Any]
    """Enclosing variables and globals. Builtins need not be in it."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    annotations: Mapping[str, Any] = field(default_factory=dict)
    """Those of the parameters, as far as Python has worked them out. The reader works out the others."""

    @property
    def location(self) -> Location:
        return Location(self.file, self.node.lineno, function=self.node.name)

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

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return reader().call(self, args, kwargs)


@dataclass(frozen=True, eq=False)
class PrimFunc:
    """A kernel that has not been read yet, because its dialect is known only when it is compiled."""

    source: Source

    def script(self) -> str:
        return ast.unparse(self.source.node)

    __str__ = script


def written_defaults(arguments: ast.arguments) -> dict[str, ast.expr]:
    """The default of each parameter that has one."""
    positional = zip([*arguments.posonlyargs, *arguments.args][::-1], arguments.defaults[::-1], strict=False)
    pairs = (*positional, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True))
    return {parameter.arg: default for parameter, default in pairs if default is not None}


def prim_func(func: Callable[..., Any] | None = None, **options: Any) -> Any:
    return prim_func if func is None else PrimFunc(source_of(func, frozen=True))


def macro(func: Callable[..., Any] | None = None, **options: Any) -> Any:
    return macro if func is None else Macro(source_of(func))


def source_of(function: Callable[..., Any], frozen: bool = False) -> Source:
    """The source of a live function. If `frozen`, globals keep the values that they have now."""
    function = inspect.unwrap(function)
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    location = Location(code.co_filename, code.co_firstlineno)
    last = max((line for _, _, line in code.co_lines() if line), default=0)
    try:
        limits.SOURCE_BYTES.check(sum(len(line.encode()) for line in lines[code.co_firstlineno - 1 : last]))
        node = _functions("".join(lines)).get((code.co_name, code.co_firstlineno))
    except TooLargeError as error:
        raise error.at(location) from None
    except (SyntaxError, ValueError):  # The file has changed since it was imported.
        node = None
    if node is None:
        raise TileLangError(
            f"the source of `{code.co_name}` cannot be read",
            hint="define kernels with `def` in a file or a notebook cell",
            location=location,
        )
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure: Any = dict(_Cells(cells)) if frozen else _Cells(cells)
    scopes = [closure, *_enclosing(function), dict(function.__globals__) if frozen else function.__globals__]
    parameters = inspect.signature(function).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    annotations = {name: value for name, value in function.__annotations__.items() if type(value) is not str}
    return Source(node, code.co_filename, ChainMap(*scopes), defaults, annotations)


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


@functools.lru_cache(maxsize=16)
def _functions(text: str) -> dict[tuple[str, int], ast.FunctionDef]:
    found = (node for node in ast.walk(parse_python(text)) if isinstance(node, ast.FunctionDef))
    return {(node.name, min([node.lineno, *(part.lineno for part in node.decorator_list)])): node for node in found}
