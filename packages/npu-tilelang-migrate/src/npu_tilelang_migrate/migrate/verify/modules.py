"""Runs a user's files one statement at a time, so that a statement that fails here costs only what depends on it.

A GPU project imports much that its kernels do not need, such as TVM or a profiler, and a package's `__init__.py`
imports all of its modules. Python's own import would lose every kernel to one missing library.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import importlib
import linecache
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path

from npu_core.diagnostics import Location
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.host.host import holds_kernel
from npu_tilelang_migrate.migrate.write.text import is_main_block

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Try)


@dataclass(frozen=True)
class Failure:
    """A statement at the top of a file that raised."""

    location: Location
    name: str
    """The function or class that it defines, if it does."""
    reason: str
    is_consequence: bool
    """Whether it only lacks what an earlier failure has left undefined."""


def describe(error: BaseException) -> str:
    if findings := getattr(error, "findings", ()):
        return str(findings[0].message)
    if diagnostic := getattr(error, "diagnostic", None):
        return str(diagnostic.message)
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}".removesuffix(": ")


def import_root(path: Path) -> Path:
    """The folder that must be on `sys.path` for a file to be imported: the one that holds its top package."""
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists() or folder == folder.parent)


class Modules:
    """Imports `files` in that way while it is `active`, and the whole packages that hold the files with `kernels`.

    `after_statement` sees each module as it grows.
    """

    def __init__(
        self,
        files: Iterable[Path],
        kernels: Iterable[Path],
        after_statement: Callable[[types.ModuleType], None] | None = None,
    ) -> None:
        self._files = {os.path.realpath(file) for file in files}
        tops = {next(top for top in (file, *file.parents) if top.parent == import_root(file)) for file in kernels}
        self._packages = tuple(os.path.realpath(top) + os.sep for top in tops)
        self._after_statement = after_statement
        self._scripts: dict[Path, types.ModuleType] = {}
        self.failures: list[Failure] = []

    @contextlib.contextmanager
    def active(self, folders: Iterable[Path]) -> Iterator[None]:
        """With `folders` on the path. The modules that came from them are forgotten afterwards."""
        before, known, places = (sys.argv, list(sys.path)), set(sys.modules), tuple(dict.fromkeys(map(str, folders)))
        sys.path[:0] = places
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            sys.argv, sys.path[:] = before
            for name in set(sys.modules) - known:
                if (getattr(sys.modules[name], "__dict__", {}).get("__file__") or "").startswith(places):
                    del sys.modules[name]

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None or not self._is_own(spec.origin):
            return None
        spec.loader = _Loader(name, spec.origin, self)
        return spec

    def _is_own(self, file: str) -> bool:
        real = os.path.realpath(file)
        return real in self._files or (real.endswith(".py") and real.startswith(self._packages))

    def load(self, path: Path, package: Path | None) -> types.ModuleType:
        """Import a module of a package, or run a script's imports, definitions and plain assignments."""
        if package is not None:
            parts = path.with_suffix("").relative_to(import_root(package / "__init__.py")).parts
            return importlib.import_module(".".join(parts).removesuffix(".__init__"))
        if path not in self._scripts:
            self._scripts[path] = module = _new_script(path, path.stem)
            sys.modules.setdefault(path.stem, module)
            self.run(module, _definitions)
        return self._scripts[path]

    @contextlib.contextmanager
    def as_main(self, path: Path) -> Iterator[types.ModuleType]:
        """An empty module that stands where Python puts the script that it was started with."""
        before, sys.modules["__main__"] = sys.modules["__main__"], _new_script(path, "__main__")
        try:
            yield sys.modules["__main__"]
        finally:
            sys.modules["__main__"] = before

    def run(self, module: types.ModuleType, choose: Callable[[list[ast.stmt]], Iterable[ast.stmt]] = iter) -> None:
        name = str(module.__file__)
        linecache.checkcache(name)
        body, has_failed = SourceFile.open(name).tree.body, False
        futures = (one.names for one in body if isinstance(one, ast.ImportFrom) and one.module == "__future__")
        flags = sum({getattr(__future__, alias.name).compiler_flag for names in futures for alias in names})
        for statement in choose(body):
            try:
                exec(compile(ast.Module([statement], []), name, "exec", flags, dont_inherit=True), vars(module))
            except (Exception, SystemExit) as error:
                is_missing = isinstance(error, ImportError) and self._is_own(error.path or "")
                follows = bool(self.failures) and (has_failed or is_missing or isinstance(error, NameError))
                place, has_failed = Location(name, statement.lineno), True
                self.failures.append(Failure(place, getattr(statement, "name", ""), describe(error), follows))
            if self._after_statement is not None:
                self._after_statement(module)

    def why_missing(self, module: types.ModuleType, name: str) -> str:
        """Why a module lacks a name that its file defines."""
        own = (one for one in self.failures if one.location.file == module.__file__ and one.name == name)
        return next((f"its definition fails: {one.reason}" for one in own), "its file does not define it when imported")

    def first_failure(self, module: types.ModuleType) -> Failure | None:
        return next((one for one in self.failures if one.location.file == module.__file__), None)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, modules: Modules) -> None:
        super().__init__(name, path)
        self._modules = modules

    def exec_module(self, module: types.ModuleType) -> None:
        self._modules.run(module)


def _new_script(path: Path, name: str) -> types.ModuleType:
    module = types.ModuleType(name)
    module.__file__, module.__package__ = str(path), ".".join(path.parent.relative_to(import_root(path)).parts)
    sys.argv = [str(path)]
    return module


def _definitions(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of a script that neither launch a kernel nor make tensors."""
    functions = {node.name for node in body if isinstance(node, ast.FunctionDef) and holds_kernel(node)}
    for statement in body:
        if isinstance(statement, _DEFINITIONS):
            yield statement
            continue
        calls = [ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)]
        heads = {call.partition(".")[0].partition("(")[0] for call in calls}
        defines = any(isinstance(node, ast.FunctionDef) for node in ast.walk(statement))
        is_setting = isinstance(statement, ast.Assign | ast.AnnAssign) or not heads.isdisjoint(("sys", "os"))
        launches = "torch" in heads or not functions.isdisjoint(heads)
        if not is_main_block(statement) and (defines or (is_setting and not launches)):
            yield statement
