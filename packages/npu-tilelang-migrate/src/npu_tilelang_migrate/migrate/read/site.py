"""A kernel in its file: the functions around it, and the values that they were seen to be called with."""

from __future__ import annotations

import ast
import contextlib
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from npu_core.diagnostics import Location
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host import Build, Module, SourceFile
from npu_tilelang_migrate.host.guard import BudgetExhausted
from npu_tilelang_migrate.host.host import Host
from npu_tilelang_migrate.migrate.read.eager import Eager

_STEPS = 20_000


@dataclass(frozen=True, eq=False)
class Example:
    """The values of one build. They guide choices and check limits, but the port holds for others too."""

    file: SourceFile
    variables: Mapping[str, Any]

    def value(self, text: str) -> Any:
        """What a Python expression gives in the kernel's scope. It may be unknown."""
        host = Host(self.file, {}, _STEPS)
        with host.inside(self.file, ChainMap({}, self.variables)):  # type: ignore[arg-type]
            try:
                return host.value(ast.parse(text, mode="eval").body)
            except BudgetExhausted:
                return m.Unknown(text)

    def run(self, code: str) -> None:
        """Carry out statements, which assign to the first of the `variables`' maps."""
        host = Host(self.file, {}, _STEPS)
        with host.inside(self.file, self.variables), contextlib.suppress(BudgetExhausted):  # type: ignore[arg-type]
            host.run(ast.parse(code).body)

    def holds(self, text: str) -> bool | None:
        value = self.value(text)
        return None if isinstance(value, m.Expr) else bool(value)


@dataclass(frozen=True, eq=False)
class Site:
    file: SourceFile
    builds: tuple[Build, ...]
    function: ast.FunctionDef
    """The `T.prim_func`, or what stands for it in the eager style."""
    factories: tuple[ast.FunctionDef, ...]
    examples: tuple[Example, ...]
    eager: Eager | None = None

    @classmethod
    def of(cls, file: SourceFile, builds: tuple[Build, ...], given: Mapping[str, Any]) -> Site:
        first = builds[0]
        if not first.is_eager:
            examples = tuple(Example(file, build.source.environment) for build in builds)
            return cls(file, builds, first.source.node, first.factories, examples)
        eager = Eager(file, first, given)
        examples = tuple(Example(file, eager.variables(build)) for build in builds)
        return cls(file, builds, eager.kernel, (*first.factories, eager.factory), examples, eager)

    @property
    def node(self) -> ast.FunctionDef:
        return self.builds[0].source.node

    @property
    def location(self) -> Location:
        return Location(self.file.name, self.node.lineno)


def gpu_kernels(module: Module) -> Iterator[tuple[Build, ...]]:
    """The builds of each kernel in the GPU dialect."""
    kernels: dict[ast.FunctionDef, list[Build]] = {}
    for build in module.builds:
        kernels.setdefault(build.source.node, []).append(build)
    return (tuple(builds) for builds in kernels.values() if builds[0].dialect == "gpu")


def title(build: Build) -> str:
    """What a report calls a kernel: the function that users call."""
    return (*build.factories, build.source.node)[0].name
