"""Ports one file."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from npu_core.diagnostics import Diagnostic, Location, Severity
from npu_tilelang_migrate.lint.edits import Edit
from npu_tilelang_migrate.lint.engine import lint_text
from npu_tilelang_migrate.lint.spelling import Spelling
from npu_tilelang_migrate.migrate.errors import Refusal, ValueNotGiven
from npu_tilelang_migrate.migrate.reading.interface import lengths_of
from npu_tilelang_migrate.migrate.reading.signatures import Missing, signature_of
from npu_tilelang_migrate.migrate.reading.site import Site, gpu_kernels, title
from npu_tilelang_migrate.migrate.variants import Ported, compile_kernel, refusals, variants
from npu_tilelang_migrate.migrate.writing import host, kernels, preamble, selftest
from npu_tilelang_migrate.migrate.writing.eager import eager_edit
from npu_tilelang_migrate.migrate.writing.text import applied, plain, without_coding
from npu_tilelang_migrate.static import Build, Module, SourceFile, load
from npu_tilelang_migrate.static.host import launches

_HANGS = ("NPU401", "NPU402")
"""The linter's warnings of what hangs the chip or crashes its compiler."""


@dataclass(eq=False)
class KernelPort:
    name: str
    """That of the function that users call."""
    location: Location
    refusal: Diagnostic | None = None
    changes: list[str] = field(default_factory=list)
    ub_use: str = ""
    notes: list[Diagnostic] = field(default_factory=list)
    """What needs a person."""
    lengths: list[str] = field(default_factory=list)
    """The arguments that the shapes of its tensors depend on."""
    definitions: int = 1
    """How many functions with a launch the port has for it."""
    lines: list[range] = field(default_factory=list)
    """Where those are in the port."""
    edits: list[Edit] = field(default_factory=list, repr=False)


@dataclass(frozen=True, eq=False)
class FilePort:
    text: str | None
    """None if every kernel was refused."""
    kernels: list[KernelPort]
    notes: list[Diagnostic] = field(default_factory=list)
    needs_saved_results: bool = False


def port_file(source: SourceFile, arguments: Mapping[str, Any] | None = None, to_float16: bool = False) -> FilePort:
    """`arguments` are those of `--arg`. Nothing of the file runs."""
    file, notes = plain(source), []
    if to_float16 and (changed := host.as_float16(file)).text != file.text:
        line = next(n for n, (old, new) in enumerate(zip(file.lines, changed.lines, strict=True), 1) if old != new)
        message = "bfloat16 became float16, which ends at 65504 and loses what is below 6e-8"
        notes.append(
            Diagnostic(
                "NARROWED_RANGE", message, Severity.WARNING, "check that the data fits", Location(file.name, line)
            )
        )
        file = changed
    return replace(_Porter(file, arguments or {}).run(), notes=notes)


class _Porter:
    def __init__(self, file: SourceFile, arguments: Mapping[str, Any]) -> None:
        self._file, self._arguments = file, arguments
        self._module = _discover(file, arguments)
        self._imports = ["import os", "import torch"]
        self._language, self._package = (
            self._alias(*pair) for pair in (("tilelang.language", "T"), ("tilelang", "tilelang"))
        )

    def _alias(self, module: str, usual: str) -> str:
        """What the file calls a module. If nothing, the port imports it."""
        spelling = Spelling(self._file.tree.body)
        names = (
            ast.unparse(node)
            for node in self._file.nodes
            if isinstance(node, ast.Name | ast.Attribute) and spelling.path(node) == module
        )
        found = min(names, key=len, default=usual if spelling.path(ast.Name(usual)) == module else None)
        if found is None:
            self._imports.append(f"import {module}" + f" as {usual}" * (usual != module))
        return found or usual

    def run(self) -> FilePort:
        file, module = self._file, self._module
        groups = list(gpu_kernels(module))
        ports = [self._kernel(builds) for builds in groups]
        lost = [
            KernelPort(node.name, Location(file.name, node.lineno), _unreached(file, node)) for node in module.unreached
        ]
        if not ports and not lost:
            return FilePort(without_coding(applied(file, host.device_edits(file)).text), [])
        while any(port.refusal is None for port in ports):
            text, needs_saved = self._assemble(ports, lost)
            if not self._refuse_by_lint(text, ports, groups):
                return FilePort(text, [*ports, *lost], [], needs_saved)
        return FilePort(None, [*ports, *lost])

    def _kernel(self, builds: tuple[Build, ...]) -> KernelPort:
        port = KernelPort(title(builds[0]), Location(self._file.name, builds[0].source.node.lineno))
        try:
            self._check_names()
            site = Site.of(self._file, builds, self._arguments)
            ported = compile_kernel(site)
            made = variants(ported)
            if site.eager is None:
                port.edits = [
                    *kernels.factory_edits(site, ported, self._language),
                    *kernels.contiguous_edits(site, made[0].original),
                ]
            else:
                port.edits = [eager_edit(site, ported, self._language, self._package)]
        except Refusal as refusal:
            self._refuse(port, builds, refusal.at(port.location))
            return port
        port.lengths = sorted(lengths_of(made[0].original))
        port.definitions, port.ub_use = len(made), " or ".join(dict.fromkeys(variant.ub_use for variant in made))
        port.changes = list(dict.fromkeys(change for variant in made for change in variant.changes))
        if site.eager is not None:
            port.changes.append("the eager style became a factory behind a function of the same name")
        port.notes = list(dict.fromkeys(note for variant in made for note in variant.notes))
        port.notes += _cases_left_out(ported, port.location)
        if site.eager is None and all(build.options is None for build in builds):
            message = f'this file does not compile `{port.name}`, so its callers must pass target="npuir"'
            port.notes.append(Diagnostic("NEEDS_A_PERSON", message, Severity.WARNING, "", port.location))
        return port

    def _check_names(self) -> None:
        for node in self._file.nodes:
            name = getattr(node, "id", None) or getattr(node, "arg", None) or getattr(node, "name", None)
            if name in preamble.NAMES:
                raise Refusal(
                    f"a port needs the name `{name}` for itself", hint="rename this", location=self._file.location(node)
                )

    def _refuse(self, port: KernelPort, builds: tuple[Build, ...], refusal: Refusal) -> None:
        port.refusal, port.definitions = refusal.diagnostic, 1
        port.edits = [kernels.refusal_edit(builds[0].source.node, self._file, refusal, builds[0].is_eager)]

    def _assemble(self, ports: list[KernelPort], lost: list[KernelPort]) -> tuple[str, bool]:
        edits = [edit for port in ports for edit in port.edits]
        text = applied(self._file, edits)
        others = {title(build) for build in self._module.builds if build.dialect != "gpu"}
        refused = {port.name for port in ports} - {port.name for port in ports if port.refusal is None}
        text = applied(text, host.language_edits(text, others | refused))
        text = applied(text, host.device_edits(text))
        signatures = []
        for port in ports if len(ports) == 1 else ():
            with contextlib.suppress(Missing):
                signatures.append(signature_of(self._file, port.location.line, self._arguments))
        test, needs_saved = selftest.selftest_edits(text, signatures, self._package)
        text = applied(text, test)
        definitions = preamble.text_for("".join(edit.text for edit in edits))
        done = without_coding(applied(text, preamble.import_edits(text, self._imports, definitions)).text)
        self._locate(done, ports)
        return done, needs_saved

    def _locate(self, text: str, ports: list[KernelPort]) -> None:
        """Functions with a launch keep their order, and only a kernel's own variants add to them."""
        before, after = (
            sorted(_launchers(tree), key=lambda node: node.lineno) for tree in (self._file.tree, ast.parse(text))
        )
        owners = {port.location.line: port for port in ports}
        ranges = [range(node.lineno, (node.end_lineno or 0) + 1) for node in after]
        for node in sorted(
            {*before, *(build.source.node for build in self._module.builds)}, key=lambda node: node.lineno
        ):
            port = owners.get(node.lineno)
            count = port.definitions if port and port.refusal is None else int(node in before)
            if port is not None:
                port.lines = ranges[:count]
            del ranges[:count]

    def _refuse_by_lint(self, text: str, ports: list[KernelPort], groups: list[tuple[Build, ...]]) -> bool:
        """The linter has the last word. Says whether it refused a kernel."""
        name = f"{self._file.name}.port"
        found = [
            one
            for one in lint_text(text, name, self._arguments)
            if one.severity is Severity.ERROR or one.kind in _HANGS
        ]
        refused = False
        for port, builds in zip(ports, groups, strict=True):
            own = (one for one in found if one.location and any(one.location.line in lines for lines in port.lines))
            if port.refusal is None and (finding := next(own, None)) is not None:
                message = f"the port would break {finding.kind}: {finding.message}"
                self._refuse(port, builds, Refusal(message, hint=finding.hint, location=port.location))
                refused = True
        return refused


def _discover(file: SourceFile, arguments: Mapping[str, Any]) -> Module:
    """With the kernels too that `--arg` leads past."""
    module = load(file, arguments)
    if not arguments or not module.unreached:
        return module
    more = [build for build in load(file).builds if build.source.node in module.unreached]
    builds = sorted((*module.builds, *more), key=lambda build: build.source.node.lineno)
    unreached = (node for node in module.unreached if all(build.source.node is not node for build in more))
    return replace(module, builds=tuple(builds), unreached=tuple(unreached))


def _launchers(tree: ast.Module) -> Iterator[ast.FunctionDef]:
    """The functions that launch, macros aside."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and launches(node):  # noqa: SIM102
            if not any(ast.unparse(decorator).endswith("macro") for decorator in node.decorator_list):
                yield node


def _cases_left_out(ported: Ported, location: Location) -> Iterator[Diagnostic]:
    for refusal in refusals(ported):
        found = refusal.diagnostic
        if not isinstance(refusal, ValueNotGiven):
            message = f"the port asserts that a case is not used, because there {found.message}"
            yield Diagnostic("NEEDS_A_PERSON", message, Severity.WARNING, found.hint, found.location or location)


def _unreached(file: SourceFile, node: ast.FunctionDef) -> Diagnostic:
    message = f"`{node.name}` has a launch, but was not seen to become a kernel"
    hint = "decorate it with `@T.prim_func` or `@tilelang.jit`, and give what its factory asserts with `--arg`"
    return Refusal(message, hint=hint, location=Location(file.name, node.lineno)).diagnostic
