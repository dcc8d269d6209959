"""A file as the rules see it."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from npu_core.chips import Chip
from npu_core.errors import NpuError
from npu_tilelang_migrate import host
from npu_tilelang_migrate.lint.configuration import Configuration
from npu_tilelang_migrate.lint.edits import source_of
from npu_tilelang_migrate.lint.kernel import LintKernel
from npu_tilelang_migrate.lint.spelling import ImportAliases
from npu_tilelang_migrate.settings import ASCEND_MODE


class LintFile:
    def __init__(self, source: host.SourceFile, configuration: Configuration, chip: Chip) -> None:
        self.source, self.configuration, self.chip = source, configuration, chip
        self.module = host.load(source, configuration.arguments)
        self.nodes = source.nodes
        self.spelling = ImportAliases(self.nodes)
        self.kernels = [LintKernel(self, build) for build in self.module.builds]

    @functools.cached_property
    def builds_of(self) -> dict[ast.FunctionDef, list[LintKernel]]:
        """For the function of each kernel, that kernel with each of its sets of sizes."""
        found: dict[ast.FunctionDef, list[LintKernel]] = {}
        for kernel in self.kernels:
            found.setdefault(kernel.node, []).append(kernel)
        return found

    def text(self, node: ast.AST) -> str:
        """A node as the file has it."""
        return source_of(self.source, node)

    def owns(self, node: ast.AST | None) -> bool:
        """Whether a node is in this file, and not in one that it imports a macro from."""
        return node in self.parents

    @functools.cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        """The nodes that hold one, innermost first."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    @functools.cached_property
    def _names(self) -> list[tuple[str, ast.expr]]:
        named = (node for node in self.nodes if isinstance(node, ast.Attribute | ast.Name))
        return [(name, node) for node in named if (name := self.spelling.name(node))]

    def names(self, *wanted: str, dialects: tuple[str, ...] = ("npuir",)) -> Iterator[tuple[str, ast.expr]]:
        """Each use of these `T.*` names, or of any, in code that serves only kernels of those dialects."""
        for name, node in self._names:
            if not wanted or name in wanted:
                holders = (self._dialects_under.get(holder) for holder in self.around(node))
                if (served := next(filter(None, holders), None)) and served <= {*dialects}:
                    yield name, node

    def calls(self, *wanted: str) -> Iterator[tuple[str, ast.Call]]:
        """Each call of these `T.*` names in npuir code, even one that cannot be read into the model."""
        for name, node in self.names(*wanted):
            if isinstance(call := self.parents[node], ast.Call) and call.func is node:
                yield name, call

    @functools.cached_property
    def _dialects_under(self) -> dict[ast.AST, set[str]]:
        found: dict[ast.AST, set[str]] = {}
        for kernel in self.kernels:
            for holder in (kernel.node, *self.around(kernel.node)):
                found.setdefault(holder, set()).add(kernel.dialect)
        return found

    @functools.cached_property
    def mode(self) -> str | None:
        """The value that the file, or else a package around it, gives `TILELANG_ASCEND_MODE`, if that is valid."""
        given = self.module.environment.get(ASCEND_MODE.variable) or _mode_of_packages(Path(self.source.name))
        try:
            return None if given is None else str(ASCEND_MODE.type.parse(given.strip()))
        except (AttributeError, ValueError, NpuError):
            return None


def _mode_of_packages(path: Path) -> Any:
    """Python runs each `__init__.py` above a module before the module, so the innermost setting holds."""
    for start in itertools.takewhile(os.path.isfile, (folder / "__init__.py" for folder in path.absolute().parents)):
        with contextlib.suppress(host.UnreadableError):
            if ASCEND_MODE.variable in (file := host.SourceFile.open(start)).text:
                return host.load(file).environment.get(ASCEND_MODE.variable)
    return None
