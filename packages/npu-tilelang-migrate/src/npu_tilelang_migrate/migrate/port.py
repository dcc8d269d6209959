"""Ports one file."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from npu_core.base.collector import collector_paused
from npu_core.diagnostics import Diagnostic, Location, Severity
from npu_core.errors import NpuError
from npu_tilelang_migrate.host import Build, Module, SourceFile, load
from npu_tilelang_migrate.host.host import launchers
from npu_tilelang_migrate.lint.edits import Edit
from npu_tilelang_migrate.lint.engine import lint_text
from npu_tilelang_migrate.lint.spelling import ImportAliases
from npu_tilelang_migrate.migrate.compiler import compile_kernel
from npu_tilelang_migrate.migrate.errors import Refusal, ValueNotGiven, review_note
from npu_tilelang_migrate.migrate.read.calling import Calling
from npu_tilelang_migrate.migrate.read.interface import lengths_of
from npu_tilelang_migrate.migrate.read.options import check_compile_options
from npu_tilelang_migrate.migrate.read.signatures import MissingValue, Signature, signature_of
from npu_tilelang_migrate.migrate.read.site import Site, gpu_kernels, title
from npu_tilelang_migrate.migrate.variants import Ported, Variant, refusals, variants
from npu_tilelang_migrate.migrate.write import dtype_names, host, kernels, preamble, selftest, shape_checks
from npu_tilelang_migrate.migrate.write.body import origin_of
from npu_tilelang_migrate.migrate.write.eager import eager_edit
from npu_tilelang_migrate.migrate.write.text import edited, is_main_block, plain, without_coding
from npu_tilelang_migrate.reader.source import last_name

_KERNEL_WORDS = re.compile(r"\bKernel(\s*\(|\s+as\b)|[.]Kernel\b|\bprim_func\b")
"""A class that is called `Kernel` is named in many files of some projects, so the bare word is not enough."""
_HANGS = ("NPU401", "NPU402")
"""The linter's warnings of what hangs the chip or crashes its compiler."""


@dataclass(frozen=True)
class Role:
    """What a file is to the files around it."""

    is_imported: bool = False
    """Others need the file, so it has a port even if all its kernels are refused."""
    is_module: bool = False
    """It is part of a package, which has one `run_test` for all its modules."""
    sets_mode: bool = True
    """False if its package sets the mode for it."""
    is_top: bool = False
    """It is the `__init__.py` that does that."""


@dataclass(eq=False)
class KernelPort:
    name: str
    """The name of the function that users call."""
    location: Location
    refusal: Diagnostic | None = None
    changes: list[str] = field(default_factory=list)
    ub_use: str = ""
    notes: list[Diagnostic] = field(default_factory=list)
    """The warnings that someone should review before the port runs on a chip."""
    lengths: list[str] = field(default_factory=list)
    """The arguments that the shapes of its tensors depend on."""
    lines: list[range] = field(default_factory=list)
    """Where its functions with a launch are in the port."""
    calling: Calling = field(default_factory=Calling)

    @property
    def entry(self) -> str:
        """The name at the top of its file that leads to it: that of its function, or of its class."""
        return self.calling.owner or self.name


@dataclass(eq=False)
class _Draft:
    """A kernel while its file is put together."""

    port: KernelPort
    builds: tuple[Build, ...]
    edits: list[Edit] = field(default_factory=list)
    variants: list[Variant] = field(default_factory=list)
    """Empty once it is refused."""
    functions: list[ast.FunctionDef] = field(default_factory=list)
    """What each variant became."""


@dataclass(frozen=True, eq=False)
class FilePort:
    text: str | None
    """None if every kernel was refused, and nothing imports the file."""
    kernels: list[KernelPort]
    notes: list[Diagnostic] = field(default_factory=list)
    needs_saved_results: bool = False


@collector_paused()
def port_file(
    source: SourceFile,
    arguments: Mapping[str, Any] | None = None,
    to_float16: bool = False,
    failed: Collection[int] = (),
    role: Role | None = None,
) -> FilePort:
    """Port a file without running any of it.

    `arguments` are those of `--arg`. The kernels at the lines in `failed` are refused.
    """
    file, notes = plain(source), []
    if to_float16 and (changed := host.as_float16(file)).text != file.text:
        line = next(n for n, (old, new) in enumerate(zip(file.lines, changed.lines, strict=True), 1) if old != new)
        message = "bfloat16 became float16, which ends at 65504 and loses what is below 6e-8"
        place = Location(file.name, line)
        notes.append(Diagnostic("NARROWED_RANGE", message, Severity.WARNING, "check that the data fits", place))
        file = changed
    role = role or Role()
    try:
        if not _KERNEL_WORDS.search(file.text):  # Most files of a project: following their code would find nothing.
            return replace(_without_kernels(file, role), notes=notes)
        return replace(_Porter(file, arguments or {}, failed, role).run(), notes=notes)
    except Exception as error:  # One file must not stop the others, nor keep its package from being imported.
        return _all_refused(file, _own_fault(error, "file"), role)


def _without_kernels(file: SourceFile, role: Role) -> FilePort:
    file = edited(file, [*host.device_edits(file), *host.compile_edits(file)])
    if "tilelang" in file.text and "is_npu" not in file.text:  # It may hold what the kernels of other files share.
        file = _with_dtype_names(file)
    return FilePort(_with_mode(file, role), [])


def _with_dtype_names(file: SourceFile) -> SourceFile:
    """For a file that needs no other definition of a port."""
    file = edited(file, edits := list(dtype_names.dtype_edits(file)))
    definitions = preamble.text_for("\n".join(edit.text for edit in edits), sets_mode=False)
    return edited(file, preamble.import_edits(file, ["import torch"], definitions)) if definitions else file


def _own_fault(error: Exception, subject: str) -> Refusal:
    reason = error.diagnostic.message if isinstance(error, NpuError) else error
    message = f"the migrator failed on this {subject}: {type(error).__name__}: {reason}"
    return Refusal(message, hint="please report this")


def _all_refused(file: SourceFile, refusal: Refusal, role: Role) -> FilePort:
    found = list(launchers(file.tree))
    ports = [KernelPort(node.name, Location(file.name, node.lineno)) for node in found]
    for port in ports:
        port.refusal = replace(refusal.diagnostic, location=port.location)
    notes = [] if ports else [replace(refusal.diagnostic, location=Location(file.name, 1))]
    text = _with_mode(edited(file, [kernels.refusal_edit(node, file, refusal, True) for node in found]), role)
    return FilePort(text if role.is_imported else None, ports, notes)


def _with_mode(file: SourceFile, role: Role) -> str:
    return without_coding((edited(file, [preamble.package_mode_edit(file)]) if role.is_top else file).text)


class _Porter:
    def __init__(self, file: SourceFile, arguments: Mapping[str, Any], failed: Collection[int], role: Role) -> None:
        self._file, self._arguments, self._failed, self._role = file, arguments, failed, role
        self._module = _discover(file, arguments)
        self._imports: list[str] = []
        self._language, self._package = (
            self._alias(*pair) for pair in (("tilelang.language", "T"), ("tilelang", "tilelang"))
        )

    def _alias(self, module: str, usual: str) -> str:
        """What the file calls a module. If nothing, the port imports it."""
        spelling = ImportAliases(self._file.tree.body)
        names = (
            ast.unparse(node)
            for node in self._file.nodes
            if isinstance(node, ast.Name | ast.Attribute) and spelling.path(node) == module
        )
        found = min(names, key=len, default=usual if spelling.path(ast.Name(usual)) == module else None)
        if found is None:
            self._imports.append(f"import {module}" if usual == module else f"import {module} as {usual}")
        return found or usual

    def run(self) -> FilePort:
        file, module = self._file, self._module
        drafts = [self._kernel(builds) for builds in gpu_kernels(module)]
        ports = [draft.port for draft in drafts] + [
            KernelPort(node.name, Location(file.name, node.lineno), _unreached(file, node)) for node in module.unreached
        ]
        if not ports:
            return _without_kernels(file, self._role)
        while any(draft.variants for draft in drafts):
            text, needs_saved = self._assemble(drafts)
            self._locate(text, drafts)
            if not self._refuse_by_lint(text, drafts):
                return FilePort(text, ports, [], needs_saved)
        return FilePort(self._assemble(drafts)[0] if self._role.is_imported else None, ports)

    def _kernel(self, builds: tuple[Build, ...]) -> _Draft:
        port = KernelPort(title(builds[0]), Location(self._file.name, builds[0].source.node.lineno))
        draft = _Draft(port, builds)
        try:
            if port.location.line in self._failed:
                raise Refusal("its port failed `npu migrate --verify`")
            if self._name_clash is not None:
                raise self._name_clash
            site = Site.of(self._file, builds, self._arguments)
            check_compile_options(site)
            ported = compile_kernel(site)
            draft.variants = made = variants(ported)
            if site.eager is None:
                draft.edits = [
                    *kernels.factory_edits(site, ported, self._language),
                    *kernels.contiguous_edits(site, [variant.original for variant in made]),
                ]
            else:
                draft.edits = [eager_edit(site, ported, self._language, self._package)]
        except Refusal as refusal:
            self._refuse(draft, refusal)
            return draft
        except Exception as error:  # One kernel must not stop the others.
            self._refuse(draft, _own_fault(error, "kernel"))
            return draft
        port.calling = Calling.of(site)
        port.lengths = sorted(lengths_of(made[0].original))
        port.ub_use = " or ".join(dict.fromkeys(variant.ub_use for variant in made))
        port.changes = list(dict.fromkeys(change for variant in made for change in variant.changes))
        port.notes = list(dict.fromkeys(note for variant in made for note in variant.notes))
        port.notes += _cases_left_out(ported, port.location)
        if site.eager is not None:
            port.changes.append("the eager style became a factory behind a function of the same name")
        elif all(build.options is None for build in builds):
            message = f'this file does not compile `{port.name}`, so its callers must pass target="npuir"'
            port.notes.append(review_note(message, port.location))
        return draft

    @functools.cached_property
    def _name_clash(self) -> Refusal | None:
        for node in self._file.nodes:
            name = getattr(node, "id", None) or getattr(node, "arg", None) or getattr(node, "name", None)
            if name in preamble.NAMES:
                place = self._file.location(node)
                return Refusal(f"a port needs the name `{name}` for itself", hint="rename this", location=place)
        return None

    def _refuse(self, draft: _Draft, refusal: Refusal) -> None:
        draft.port.refusal, draft.port.notes = refusal.at(draft.port.location).diagnostic, []
        build, draft.variants = draft.builds[0], []
        draft.edits = [kernels.refusal_edit(build.source.node, self._file, refusal, build.is_eager)]

    def _assemble(self, drafts: list[_Draft]) -> tuple[str, bool]:
        """The port's text, and whether its test needs saved results."""
        edits = [edit for draft in drafts for edit in draft.edits]
        file = edited(self._file, [*edits, *map(self._unreached_edit, self._module.unreached)])
        others = {title(build) for build in self._module.builds if build.dialect != "gpu"}
        refused = {draft.port.name for draft in drafts} - {draft.port.name for draft in drafts if draft.variants}
        # npuir lacks many of the GPU's pass configs, so a refused factory that kept them would stop the import.
        eager = {draft.port.name for draft in drafts if draft.builds[0].is_eager}
        file = edited(file, host.language_edits(file, others | (refused & eager)))
        file = edited(file, host.device_edits(file))
        file = edited(file, checks := list(shape_checks.check_edits(file, others | refused)))
        if not any(draft.variants for draft in drafts):
            return _with_mode(_with_dtype_names(file), self._role), False
        file = edited(file, names := list(dtype_names.dtype_edits(file)))
        role, needs_saved = self._role, True
        if not role.is_module:
            test, needs_saved = selftest.selftest_edits(file, self._signature(drafts), self._package)
            file = edited(file, test)
        sets_mode = not role.is_top and (role.sets_mode or any(map(is_main_block, file.tree.body)))
        definitions = preamble.text_for("\n".join(edit.text for edit in (*edits, *checks, *names)), sets_mode)
        needed = [name for name in ("os", "torch") if not role.is_module or f"{name}." in definitions]
        imports = [*(f"import {name}" for name in needed), *self._imports]
        return _with_mode(edited(file, preamble.import_edits(file, imports, definitions)), role), needs_saved

    def _signature(self, drafts: list[_Draft]) -> Signature | None:
        """That of the file's only kernel, if the file has all its sizes."""
        with contextlib.suppress(MissingValue):
            return signature_of(self._file, drafts[0].port.location.line, self._arguments) if not drafts[1:] else None
        return None

    def _unreached_edit(self, node: ast.FunctionDef) -> Edit:
        refusal = Refusal(_unreached(self._file, node).message)
        return kernels.refusal_edit(node, self._file, refusal, "prim_func" not in map(last_name, node.decorator_list))

    def _locate(self, text: str, drafts: list[_Draft]) -> None:
        """Functions with a launch keep their order, and only a kernel's own variants add to them."""
        before, after = set(launchers(self._file.tree)), list(launchers(ast.parse(text)))
        owners = {draft.port.location.line: draft for draft in drafts if draft.variants}
        for node in sorted(
            {*before, *(build.source.node for build in self._module.builds)}, key=lambda node: node.lineno
        ):
            draft = owners.get(node.lineno)
            count = int(node in before) if draft is None else len(draft.variants)
            if draft is not None:
                draft.functions = after[:count]
                draft.port.lines = [range(one.lineno, (one.end_lineno or 0) + 1) for one in draft.functions]
            del after[:count]

    def _refuse_by_lint(self, text: str, drafts: list[_Draft]) -> bool:
        """Refuse each kernel whose port breaks a lint rule, and return whether there was one."""
        found = lint_text(text, f"{self._file.name}.port", self._arguments)
        grave = [one for one in found if one.severity is Severity.ERROR or one.kind in _HANGS]
        refused = False
        for draft in drafts:
            if (refusal := next(_broken_rules(draft, grave), None)) is not None:
                self._refuse(draft, refusal)
                refused = True
        return refused


def _broken_rules(draft: _Draft, findings: list[Diagnostic]) -> Iterator[Refusal]:
    """The findings in a kernel's port, each at the user's statement that it comes from."""
    for finding in findings:
        for variant, function, lines in zip(draft.variants, draft.functions, draft.port.lines, strict=False):
            if finding.location is not None and finding.location.line in lines:
                origin = origin_of(variant, function, finding.location.line)
                yield _refusal_for(finding).at(None if origin is None else origin.location)


def _refusal_for(finding: Diagnostic) -> Refusal:
    return Refusal(f"the port would break {finding.kind}: {finding.message}", hint=finding.hint)


def _discover(file: SourceFile, arguments: Mapping[str, Any]) -> Module:
    """With the kernels too that `--arg` leads past."""
    module = load(file, arguments)
    if not arguments or not module.unreached:
        return module
    more = [build for build in load(file).builds if build.source.node in module.unreached]
    builds = sorted((*module.builds, *more), key=lambda build: build.source.node.lineno)
    unreached = (node for node in module.unreached if all(build.source.node is not node for build in more))
    return replace(module, builds=tuple(builds), unreached=tuple(unreached))


def _cases_left_out(ported: Ported, location: Location) -> Iterator[Diagnostic]:
    for refusal in refusals(ported):
        found = refusal.diagnostic
        if not isinstance(refusal, ValueNotGiven):
            message = f"the port asserts that a case is not used, because there {found.message}"
            yield review_note(message, found.location or location, found.hint)


def _unreached(file: SourceFile, node: ast.FunctionDef) -> Diagnostic:
    message = f"`{node.name}` has a launch, but was not seen to become a kernel"
    hint = "decorate it with `@T.prim_func` or `@tilelang.jit`, and give what its factory asserts with `--arg`"
    return Refusal(message, hint=hint, location=Location(file.name, node.lineno)).diagnostic
