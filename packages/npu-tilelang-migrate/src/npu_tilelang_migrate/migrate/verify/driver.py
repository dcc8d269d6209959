"""Has the sides verify one kernel after the other, so that whatever happens to one leaves the others alone."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import pickle
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from npu_core.base import children
from npu_core.base.progress import track
from npu_core.diagnostics import Diagnostic, Location, Severity
from npu_tilelang_migrate.migrate.errors import review_note
from npu_tilelang_migrate.migrate.verify.modules import Failure
from npu_tilelang_migrate.migrate.verify.plan import Judgement, Plan, Project, Verdict
from npu_tilelang_migrate.migrate.verify.sides import Crashed, NotStarted, Side

_PROBE = "import torch; assert torch.cuda.is_available(); import tilelang.engine"


@functools.cache
def has_gpu() -> bool:
    """Whether a CUDA GPU and the real TileLang work here."""
    if not list(importlib.metadata.distributions(name="tilelang")):
        return False
    return children.run([sys.executable, "-c", _PROBE]).returncode == 0


@contextlib.contextmanager
def verifying(project: Project) -> Iterator[Verifier]:
    with children.temporary_folder("npu-verify-") as folder, contextlib.ExitStack() as stack:
        (folder / "project").write_bytes(pickle.dumps(project))
        names = ("simulator", "port", *(["gpu"] if has_gpu() else []))
        sides = {name: stack.enter_context(contextlib.closing(Side(name, folder))) for name in names}
        for side in sides.values() if project.with_kernels else ():
            side.start()
        yield Verifier(project, sides)


class Verifier:
    def __init__(self, project: Project, sides: dict[str, Side]) -> None:
        self._project, self._sides = project, sides
        self._failing_originally: set[str] = set()
        self._reported: set[Failure] = set()

    def run_tests(self) -> Iterator[tuple[Path, Diagnostic]]:
        """Records the launches of the project's tests. It yields a finding for each file that could not be run."""
        project = self._project
        is_needed = project.inputs is None and project.with_kernels
        reasons: set[str] = set()
        for path in track(project.tests if is_needed else (), "Running the project's tests"):
            plan = project.plans.get(path)
            try:  # Scripts of one name may lie in several folders, so each folder of them gets a process of its own.
                scope = plan.package if plan is not None and plan.package is not None else path.parent
                reason = self._sides["simulator"].ask("Tests", scope, "of_project", path)
            except Crashed as crash:
                reason = f"its run {crash}"
            if reason and reason not in reasons:
                reasons.add(reason)
                severity = Severity.ERROR if project.are_tests_named else Severity.NOTE
                message = f"these tests cannot give inputs: {reason}"
                yield path, Diagnostic("UNVERIFIED", message, severity, location=Location(str(path), 1))

    def verify(self, plan: Plan) -> Judgement:
        if self._project.inputs is not None or plan.has_own_test:
            with contextlib.suppress(Crashed):  # The cases that it has made so far are kept.
                method = "of_file" if self._project.inputs is None else "with_inputs"
                self._sides["simulator"].ask("Tests", plan.source, method, plan.source)
        verdicts = {kernel.location.line: self._verdict(plan, at) for at, kernel in enumerate(plan.kernels)}
        try:
            saved, failures = self._sides["port"].ask("Port", _scope(plan), "finish", plan.source)
        except Crashed:
            return Judgement(verdicts)
        return Judgement(verdicts, saved, list(self._import_findings(failures)) if plan.package else [])

    def _verdict(self, plan: Plan, position: int) -> Verdict:
        """A port is not refused for a bad guess: it gets a second try, with a warning about the first."""
        first = self._compare(plan, position, None)
        if first.better_guesses is None:
            return first
        second = self._compare(plan, position, first.better_guesses)
        if second.status == "VERIFIED":
            second.findings += (
                replace(review_note(one.message, one.location), related=one.related) for one in first.findings
            )
        return second if second.status in ("VERIFIED", "FAILED") else first

    def _compare(self, plan: Plan, position: int, guesses: Mapping[str, Any] | None) -> Verdict:
        kernel, request = plan.kernels[position], (_scope(plan), "record", plan.source, position)
        try:
            self._failing_originally.update(self._sides["simulator"].ask("Original", *request, guesses))
            if "gpu" in self._sides:
                self._sides["gpu"].ask("Gpu", *request)
        except Crashed as crash:
            return Verdict.unverified(f"`{kernel.name}` was not run: the run of the original {crash}", kernel.location)
        try:
            verdict: Verdict = self._sides["port"].ask("Port", _scope(plan), "judge", plan.source, position)
        except NotStarted as crash:
            return Verdict.unverified(f"`{kernel.name}` was not run: the run of the port {crash}", kernel.location)
        except Crashed as crash:  # A wrong port may have caused that.
            message = f"the run of the port of `{kernel.name}` {crash}"
            return Verdict("FAILED", ["FAILED"], [Diagnostic("PORT_DIFFERS", message, location=kernel.location)])
        return verdict

    def _import_findings(self, failures: list[Failure]) -> Iterator[Diagnostic]:
        """Python's own import would stop at each of these. It is the port's fault if the original gets past it."""
        for failure in failures:
            if not failure.is_consequence and failure not in self._reported:
                self._reported.add(failure)
                message = f"the port of this module cannot be imported: {failure.reason}"
                if failure.reason in self._failing_originally:
                    yield review_note(f"{message}. Nor can the original, on the simulator", failure.location)
                else:
                    yield Diagnostic("PORT_DIFFERS", message, location=failure.location)


def _scope(plan: Plan) -> Path:
    """A package is imported once for all its modules, and each script starts afresh."""
    return plan.package or plan.source
