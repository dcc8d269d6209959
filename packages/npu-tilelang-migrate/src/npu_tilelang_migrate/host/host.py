"""Follows the definitions and calls of host code, and notes each kernel that they would build."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from npu_core.diagnostics import Location
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.shared import scalars, structure
from npu_tilelang_migrate.host.files import SourceFile
from npu_tilelang_migrate.host.flow import ControlExit, ControlFlow, common_value, renamed
from npu_tilelang_migrate.host.guard import Budget
from npu_tilelang_migrate.host.imports import Importer
from npu_tilelang_migrate.host.kernels import Build, KernelCall
from npu_tilelang_migrate.host.library import FUNCTIONS
from npu_tilelang_migrate.host.tensors import Tensor
from npu_tilelang_migrate.host.values import Class, External, Function, Variables, fingerprint
from npu_tilelang_migrate.reader.names import READER, Name
from npu_tilelang_migrate.reader.source import Macro, Source, last_name, names_in, written_defaults

_SHARED = {**scalars.NAMES, **structure.NAMES}
COMPILERS = ("tilelang.jit", "tilelang.jit.jit", "tilelang.compile", "tilelang.jit.compile", "tilelang.JITKernel")
_TAKE_UNKNOWNS = (list, tuple, dict, zip, enumerate, len, reversed, slice)
_MAX_DEPTH = 24


@dataclass(frozen=True)
class _OpenCall:
    function: Function
    arguments: Mapping[str, Any]
    site: Location | None


@dataclass(frozen=True)
class _Jit:
    """`tilelang.jit(...)` before it has its function."""

    options: Mapping[str, Any]
    node: ast.expr | None


class Host(ControlFlow):
    def __init__(self, file: SourceFile, given: Mapping[str, Any], steps: int = 0) -> None:
        super().__init__()
        self.file, self.given, self.budget = file, given, Budget(steps)
        self.scope = ChainMap()
        self.importer = Importer(self.run_file)
        self.builds: dict[object, Build] = {}
        self.functions: dict[ast.FunctionDef, Function] = {}
        self.latest: dict[ast.FunctionDef, Function] = {}
        """Each function as it was last defined. An inner one sees the variables of that call of the outer one."""
        self.entered: set[ast.FunctionDef] = set()
        self.tensors: dict[Location, Tensor] = {}
        """The tensors that were scaled and then given a name, by the place of that arithmetic."""
        self._open_calls: list[_OpenCall] = []

    def run_file(self, file: SourceFile, variables: Variables) -> None:
        frames, self._open_calls = self._open_calls, []
        try:
            with self.inside(file, ChainMap(variables)):
                for statement in file.tree.body:
                    with contextlib.suppress(ControlExit):
                        self.run([statement])
        finally:
            self._open_calls = frames

    @contextlib.contextmanager
    def inside(self, file: SourceFile, scope: ChainMap[str, Any]) -> Iterator[None]:
        outer = self.file, self.scope, self.exits
        self.file, self.scope, self.exits = file, scope, []
        try:
            yield
        finally:
            self.file, self.scope, self.exits = outer

    def place(self, node: ast.expr | None) -> Any:
        found = self._evaluate(node)
        if isinstance(found, Tensor) and isinstance(node, ast.BinOp):
            return replace(found, scaled_at=self.file.location(node))
        shared = _SHARED.get(found.path) if isinstance(found, Name) else None
        return shared if isinstance(shared, m.DType | structure.TensorMaker) else found

    def _named(self, name: str, value: Any) -> Any:
        if isinstance(value, Tensor) and value.scaled_at is not None:
            self.tensors[value.scaled_at] = value
        return super()._named(name, value)

    def binary(self, op: ast.AST, left: Any, right: Any) -> Any:
        if isinstance(right, Tensor) and isinstance(op, ast.Mult):
            left, right = right, left
        if isinstance(left, Tensor) and isinstance(right, int | float) and not isinstance(op, ast.MatMult):
            return left.combined(op, right)
        return super().binary(op, left, right)

    def declare(self, node: ast.stmt) -> None:
        if isinstance(node, ast.Import | ast.ImportFrom):
            self.scope.update(self.importer.bindings(node, self.file))
        elif isinstance(node, ast.ClassDef):
            with self.inside(self.file, self.scope.new_child(own := Variables())):
                self.run(node.body)
            bases = [base.members for base in map(self.value, node.bases) if isinstance(base, Class)]
            self.scope[node.name] = Class(node.name, members=ChainMap(own, *bases))  # type: ignore[arg-type]
        elif isinstance(node, ast.FunctionDef):
            self.scope[node.name] = self._define(node)

    def _define(self, node: ast.FunctionDef) -> Any:
        defaults = {name: self.value(default) for name, default in written_defaults(node.args).items()}
        parent = self._open_calls[-1].function if self._open_calls else None
        made: Any = Function(self, node, self.file, self.scope, defaults, parent)
        for written in reversed(node.decorator_list):
            decorator = self.value(written)
            if isinstance(decorator, External) and decorator.name in COMPILERS:
                decorator = _Jit({}, written)
            # Any other decorator is taken to pass its function's calls on, as a cache does.
            if isinstance(decorator, _Jit | Name) or inspect.isfunction(decorator):
                result = self.call(decorator, [made], {})
                made = result if isinstance(result, Function | Build | Macro) else made
        if isinstance(made, Function):
            self.functions.setdefault(node, made)
            self.latest[node] = made
        return made

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], node: ast.Call | None = None) -> Any:
        if isinstance(function, Function):
            return self._call_function(function, args, kwargs, node)
        if isinstance(function, Name):
            return self._call_language(function, args, kwargs)
        if isinstance(function, _Jit):
            return self._compile(args[0], function)
        if isinstance(function, Build) and node is not None:
            function.uses.append(KernelCall(self.file.location(node), node, args))
        elif isinstance(function, External) and function.name in COMPILERS:
            jit = _Jit({**dict(zip(["out_idx"], args[1:], strict=False)), **kwargs}, node)
            return self._compile(args[0] if args else kwargs["func"], jit) if args or "func" in kwargs else jit
        elif isinstance(function, External) and function.name in ("os.environ.setdefault", "os.environ.update"):
            self.environment.update(dict([args] if len(args) == 2 else args[0] if args else (), **kwargs))  # type: ignore[arg-type]
        elif isinstance(function, External) and function.name in FUNCTIONS:
            return FUNCTIONS[function.name](*args, **kwargs)
        elif callable(function):
            return _call_plain(function, args, kwargs)
        return m.Unknown("the result of a call")

    def _call_language(self, name: Name, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if name.path in ("prim_func", "macro"):
            if not args:
                return name
            if name.path == "macro":
                return Macro(Source(args[0].node, args[0].file.name, args[0].scope, args[0].defaults))
            return self._record_build(args[0], None, {}, None)
        if READER.get() is not None:
            return name(*args, **kwargs)
        unknown = m.first_unknown(args)
        return _SHARED[name.path](*args, **kwargs) if unknown is None else unknown

    def _compile(self, subject: Any, jit: _Jit) -> Any:
        if isinstance(subject, Function):
            return replace(subject, jit=jit.options, jit_node=jit.node)
        if isinstance(subject, Build):
            subject.options, subject.compiled_at = jit.options, jit.node
        return subject

    def _call_function(
        self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], node: ast.Call | None
    ) -> Any:
        if len(self._open_calls) >= _MAX_DEPTH:
            return m.Unknown("the result of a call")
        self.entered.add(function.node)
        site = None if node is None else self.file.location(node)
        arguments = self._bind(function, args, kwargs, node)
        if function.jit is not None and launches(function.node):
            build = self._record_build(function, arguments, kwargs, site)
            self.call(build, list(arguments.values()), {}, node)
            return m.Unknown("the result of a kernel")
        self._open_calls.append(_OpenCall(function, arguments, site))
        try:
            with self.inside(function.file, function.scope.new_child(Variables(arguments))):
                try:
                    self.run(function.node.body)
                    results = [None]
                except ControlExit as left:
                    self.exits.append(left)
                    results = []
                results += [left.value for left in self.exits if isinstance(left.node, ast.Return)]
        finally:
            self._open_calls.pop()
        for result in results if function.jit is not None else ():
            self._compile(result, _Jit(function.jit or {}, function.jit_node))
        return common_value(results, "the result of a call") if results else m.Unknown("the result of a call")

    def _bind(
        self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], node: ast.Call | None
    ) -> dict[str, Any]:
        declared = function.node.args
        positional = [argument.arg for argument in (*declared.posonlyargs, *declared.args)]
        names = [*positional, *(argument.arg for argument in declared.kwonlyargs)]
        # What `*unknown` or `**unknown` spreads may reach any later parameter, so no default is sure.
        spread = [at for at, arg in enumerate(node.args if node else ()) if isinstance(arg, ast.Starred)]
        unsure = any(isinstance(arg, m.Unknown) for arg in args[spread[0] :]) if spread else False
        args = args[: spread[0]] if unsure else args
        spread_keywords = (keyword.value for keyword in (node.keywords if node else ()) if keyword.arg is None)
        unsure |= any(isinstance(self.value(spread), m.Unknown) for spread in spread_keywords)
        found = {} if unsure else dict(function.defaults)
        for cases in function.cases:
            found |= cases[0]
        found |= dict(zip(positional, args, strict=False)) | dict(kwargs)
        if holds_kernel(function.node):
            found |= self.given
        bound = {name: self._named(name, found.get(name, m.Unknown(name))) for name in names}
        if holds_kernel(function.node):
            bound |= {name: renamed(value, name) for name, value in bound.items() if isinstance(value, m.Unknown)}
        if declared.vararg:
            bound[declared.vararg.arg] = m.Unknown("*") if unsure else tuple(args[len(positional) :])
        if declared.kwarg:
            rest = {name: value for name, value in kwargs.items() if name not in names}
            bound[declared.kwarg.arg] = m.Unknown("**") if unsure else rest
        return bound

    def _record_build(
        self, kernel: Function, eager: Mapping[str, Any] | None, keywords: Mapping[str, Any], site: Location | None
    ) -> Build:
        factories: list[Function] = []
        while (around := (factories[0] if factories else kernel).parent) is not None:
            factories.insert(0, around)
        frames = [frame for frame in self._open_calls if any(frame.function is factory for factory in factories)]
        arguments = {name: value for frame in frames for name, value in frame.arguments.items()}
        # A `T.prim_func` keeps the values that its variables have now.
        frozen = ChainMap(*(Variables(variables) for variables in kernel.scope.maps))
        seen = [frozen.get(name) for name in _names_in(kernel.node)]
        source = Source(kernel.node, kernel.file.name, frozen, kernel.defaults)
        build = Build(source, tuple(factory.node for factory in factories), arguments if eager is None else eager)
        if eager is not None:
            build.is_eager, build.options, build.compiled_at = True, kernel.jit, kernel.jit_node
            build.constants = {name: value for name, value in {**keywords, **self.given}.items() if type(value) is int}
        build = self.builds.setdefault((kernel.node, fingerprint([seen, arguments, eager])), build)
        sites = (site, *(frame.site for frame in frames))
        build.sites += [site for site in sites if site is not None and site not in build.sites][:1]
        return build


def _call_plain(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call one of the functions that the guard lets through: pure builtins, and methods of plain values."""
    if inspect.isbuiltin(function) or isinstance(function, type):
        is_method = isinstance(getattr(function, "__self__", None), list | dict) and function.__name__ == "append"
        if not is_method and any(isinstance(arg, m.Unknown | Tensor) for arg in args) and function is not len:
            return next((arg for arg in args if isinstance(arg, m.Unknown)), m.Unknown("a tensor"))
        if not is_method and function not in _TAKE_UNKNOWNS and not m.is_known(args):
            return m.first_unknown(args)
    result = function(*args, **kwargs)
    return list(result) if isinstance(result, Iterator) else result


@functools.lru_cache(maxsize=128)
def _names_in(node: ast.AST) -> list[str]:
    return sorted(set(names_in(node)))


@functools.lru_cache(maxsize=128)
def launches(node: ast.FunctionDef) -> bool:
    return any(Source(node, "", {}).launches())


@functools.lru_cache(maxsize=128)
def holds_kernel(node: ast.FunctionDef) -> bool:
    return any(map(launches, functions_in(node)))


def launchers(tree: ast.AST) -> Iterator[ast.FunctionDef]:
    """The functions that launch, macros aside."""
    return (
        node for node in functions_in(tree) if launches(node) and "macro" not in map(last_name, node.decorator_list)
    )


def functions_in(tree: ast.AST) -> Iterator[ast.FunctionDef]:
    """Each `def`, in the order of the text."""
    pending = [tree]
    while pending:
        if isinstance(node := pending.pop(), ast.FunctionDef):
            yield node
        for part in ("finalbody", "orelse", "handlers", "cases", "body"):
            pending += reversed(getattr(node, part, ()))
