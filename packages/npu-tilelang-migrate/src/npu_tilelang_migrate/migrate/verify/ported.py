"""The side of the port: runs it on the cases of the original, under the sanitizer, and gives the verdicts."""

from __future__ import annotations

import collections
import os
import traceback
import types
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from npu_core import ir, npuir, plugins
from npu_core.diagnostics import Diagnostic, Location, Related, Severity
from npu_tilelang_migrate.migrate.errors import review_note
from npu_tilelang_migrate.migrate.port import KernelPort
from npu_tilelang_migrate.migrate.verify import calls, saved, speed, values
from npu_tilelang_migrate.migrate.verify.builds import Builder, NotBuilt
from npu_tilelang_migrate.migrate.verify.comparison import compare, only_zeros
from npu_tilelang_migrate.migrate.verify.modules import Failure, Modules, describe
from npu_tilelang_migrate.migrate.verify.plan import LONG_ROWS, Case, Plan, Project, Recording, Verdict
from npu_tilelang_migrate.migrate.verify.session import Session, search_path
from npu_tilelang_migrate.migrate.verify.shelf import Shelf
from npu_tilelang_migrate.runtime.compiled import JITKernel

_REPORT = "if the original has no race for these inputs, please report it"
_UNSTABLE = "the original's own results change with the last bit of the inputs that were tried"
_VENDOR = {"vendor_seconds": "60"}
"""The vendor's compiler judges most ports in a fraction of a second, and needs many minutes for a few long ones."""


@dataclass
class _Tally:
    passed: list[Case] = field(default_factory=list)
    worst: float = 0.0
    built: JITKernel | None = None
    times: list[speed.ModelledLaunch | None] = field(default_factory=list)
    faults: list[Diagnostic] = field(default_factory=list)
    asserts: list[Diagnostic] = field(default_factory=list)
    """For each case that the port turns down with an assert of its own."""


class Port(Session):
    def __init__(self, project: Project, folder: Path) -> None:
        super().__init__(project, folder)
        self.modules = Modules((plan.port for plan in project.plans.values()), project.with_kernels)
        self._to_save: dict[Path, list[Case]] = collections.defaultdict(list)

    def judge(self, source: Path, position: int) -> Verdict:
        plan = self.project.plans[source]
        kernel, module, tally = plan.kernels[position], self._port(plan), _Tally()
        recording = (shelf := Shelf(self.folder, kernel)).recording()
        shelf.clear()
        for case in recording.cases:
            if self.project.to_float16:
                case.calls = values.map_leaves(case.calls, _as_float16)
            self._run(module, kernel, case, recording, tally)
        if tally.passed and not tally.faults:
            tally.times = speed.at_full_size(module, recording, tally.times) or tally.times
        verdict = _verdict(kernel, tally, recording)
        if plan.saves and verdict.status == "VERIFIED":
            self._to_save[source] += saved.worth_saving(tally.passed, plan.package is not None)
        if verdict.status == "REFUSED" and recording.guessed:
            verdict.better_guesses = self._better_guesses(module, kernel, recording)
        return verdict

    def _better_guesses(self, module: types.ModuleType, kernel: KernelPort, found: Recording) -> dict[str, Any] | None:
        """Searches as on the original's side, but until the port's asserts pass too. What the project gives stays."""
        tried = values.unpacked(dict(found.cases[0].arguments), module)
        given = {name: value for name, value in tried.items() if name not in found.guessed}
        try:
            built = Builder(module, kernel, given, self.project.literals, is_port=True).search(tried)
        except NotBuilt:
            return None
        return None if built.values == tried else dict(values.packed(built.values))

    def finish(self, source: Path) -> tuple[bytes | None, list[Failure]]:
        """A file's saved results, if it has any, and the statements of the port that have failed so far."""
        cases, module = self._to_save.pop(source, []), self._port(self.project.plans[source])
        return saved.saved_results(cases, module) if cases else None, self.modules.failures

    def _port(self, plan: Plan) -> types.ModuleType:
        depth = None if plan.package is None else len(plan.source.relative_to(plan.package).parts)
        package = None if depth is None else plan.port.parents[depth - 1]
        # The port of a part of a project imports the other parts from the original.
        self._activate([*search_path(plan.port, package), search_path(plan.source, plan.package)[-1]])
        return self._load(plan, plan.port, package)

    def _run(self, module: types.ModuleType, kernel: KernelPort, case: Case, found: Recording, tally: _Tally) -> None:
        file = os.path.realpath(str(module.__file__))
        if case.entry not in vars(module):
            tally.faults.append(_differs(kernel, case, f"fails: {self.modules.why_missing(module, case.entry)}"))
            return
        try:
            with calls.launches() as launched, speed.modelling_if_largest(case, tally.passed) as times:
                outputs = calls.play(module, case, "npu", target="npuir")
        except AssertionError as error:  # The original has passed its own asserts with this case.
            message = f"for {_shapes(case)}, the port of `{kernel.name}` fails its own assert: {error}"
            related = tuple(Related("in the port", place) for place in _raised_at(error, str(module.__file__)))
            if case.origin != LONG_ROWS:
                tally.asserts.append(replace(review_note(message, kernel.location), related=related))
        except Exception as error:
            if not (isinstance(error, NotImplementedError) and "not ported" in str(error)):
                tally.faults += _faults(kernel, case, error, str(module.__file__))
            found.obstacle = "each call that reaches it needs a kernel that is not ported"
        else:
            worst, fault = compare(case, outputs, found.is_from_gpu and any(map(_multiplies, launched)))
            places = ((built, *calls.place_of(built.model)) for built in launched)
            own = [built for built, home, line in places if home == file and any(line in one for one in kernel.lines)]
            if fault and case.is_unstable:
                found.obstacle = _UNSTABLE
            elif fault:
                tally.faults.append(_differs(kernel, case, fault))
            elif own:
                tally.passed.append(case)
                tally.times += (time for built, time in zip(launched, times, strict=False) if built in own)
                tally.worst, tally.built = max(tally.worst, worst), tally.built or own[0]


def _as_float16(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype is torch.bfloat16:
        return torch.empty_strided(value.shape, value.stride(), dtype=torch.float16, device="cpu").copy_(value)
    if value is torch.bfloat16:
        return torch.float16
    return type(value)("float16") if isinstance(value, str) and value == "bfloat16" else value


def _multiplies(built: JITKernel) -> bool:
    return any(call.op == "matmul" for kernel in built.program.kernels for call in ir.calls(kernel.body))


def _shapes(case: Case) -> str:
    return f"{', '.join(str(list(tensor.shape)) for tensor in values.tensors_in(case.calls))} from {case.origin}"


def _raised_at(error: Exception, file: str) -> list[Location]:
    frames = traceback.extract_tb(error.__traceback__)
    return [Location(file, frame.lineno or 1) for frame in frames if frame.filename == file][-1:]


def _differs(kernel: KernelPort, case: Case, fault: str, places: list[Location] | None = None) -> Diagnostic:
    message = f"for {_shapes(case)}, the port of `{kernel.name}` {fault}"
    related = tuple(Related("in the port", place) for place in places or ())
    return Diagnostic("PORT_DIFFERS", message, hint=_REPORT, location=kernel.location, related=related)


def _faults(kernel: KernelPort, case: Case, error: Exception, file: str) -> Iterator[Diagnostic]:
    """Each finding of the sanitizer, or the toolkit's error, under its own kind and at its line in the port."""
    findings = getattr(error, "findings", ()) or ([error.diagnostic] if hasattr(error, "diagnostic") else [])
    for found in findings:
        message = f"for {_shapes(case)}, in the port of `{kernel.name}`: {found.message}"
        related = (*found.related, Related("the original", kernel.location))
        yield Diagnostic(found.kind, message, found.severity, _REPORT, found.location or kernel.location, related)
    if not any(found.severity is Severity.ERROR for found in findings):
        yield _differs(kernel, case, f"fails: {describe(error)}", _raised_at(error, file))


def _distinct(findings: list[Diagnostic]) -> list[Diagnostic]:
    """The first of each kind at each place."""
    first: dict[object, Diagnostic] = {}
    for found in findings:
        first.setdefault((found.kind, found.location, found.related[:1]), found)
    return list(first.values())


def _verdict(kernel: KernelPort, tally: _Tally, recording: Recording) -> Verdict:
    if tally.faults:
        return Verdict("FAILED", [f"FAILED against {recording.reference}"], _distinct(tally.faults))
    if tally.built is None and tally.asserts:
        hint = "no input that was tried passes it; if yours do, give them with --arg, --inputs or --tests"
        refusal = replace(tally.asserts[0], kind="NOT_PORTED", severity=Severity.ERROR, hint=hint)
        return Verdict("REFUSED", [], [refusal])
    if tally.built is None:
        reason = recording.obstacle or "no call was found that reaches it"
        hint = "name a test that launches it with --tests, or give sizes with --arg or tensors with --inputs"
        return Verdict.unverified(f"`{kernel.name}` was not run: {reason}", kernel.location, hint)
    counts = collections.Counter(case.origin for case in tally.passed)
    verdict = Verdict("VERIFIED", [f"VERIFIED against {recording.reference}; largest difference {tally.worst:.3g}"])
    verdict.lines.append("inputs: " + ", ".join(f"{count} from {origin}" for origin, count in counts.items()))
    if zeros := only_zeros(tally.passed):
        verdict.lines.append(
            f"hardly checked, since all inputs gave only zeros there: result {', '.join(map(str, zeros))}"
        )
    timed, warnings = speed.judged(tally.times, kernel.name, kernel.location)
    verdict.lines += timed
    verdict.findings += [*_distinct(tally.asserts), *warnings]
    if not any(setting.variable == "NPU_SANITIZE" for setting in plugins.manager().collect("npu_settings")):
        verdict.lines.append("sanitizer: not installed; it comes with npu-toolkit[debug]")
    if npuir.is_installed():
        program = tally.built.program
        found = npuir.check(program.kernels[0], replace(program.options, extras=_VENDOR))
        verdict.lines.append(f"vendor's compiler: {found}")
        if found.status == "rejected" and found.diagnostic is not None:
            verdict.findings.append(replace(found.diagnostic, severity=Severity.ERROR))
    return verdict
