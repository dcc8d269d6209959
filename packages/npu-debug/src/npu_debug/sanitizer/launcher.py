"""Launches a sanitized kernel for the user: checks it, reports what was found, and decides whether to raise."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from npu_core.base.logs import log
from npu_core.diagnostics import Severity
from npu_core.errors import SanitizerError
from npu_core.pipeline import Artifact
from npu_debug.sanitizer import ledger, report, switches
from npu_debug.sanitizer.checker import Checker, Outcome
from npu_debug.sanitizer.findings import Finding
from npu_debug.sanitizer.printer import Printer
from npu_debug.storages import Copies


class SanitizedKernel:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact, self._checker = artifact, Checker(artifact)
        self._name = artifact.kernel.name
        self._asked_by_kernel = artifact.options.extras[switches.SANITIZED] != switches.WITH_ALL
        self._device = artifact.options.extras.get(switches.MEANT_FOR)
        self._printer = Printer(self._name)
        if self._device:
            log.warning(
                f"Kernel `{self._name}` is sanitized, so it runs on the simulator and not on the target"
                f" {self._device!r}. It works on copies of its tensors, and its results are copied back.",
                kernel=self._name,
            )

    def launch(self, *args: Any) -> None:
        outcome = self._run(args)
        findings = outcome.findings
        ledger.add(findings)
        if not findings:
            return
        # The simulator has announced its own fault.
        before_fault = findings[:-1] if outcome.error else findings
        ledger.announce(before_fault)
        path = report.append(self._artifact, findings)

        failed = any(finding.severity is Severity.ERROR for finding in findings)
        if failed and (self._asked_by_kernel or not (outcome.error or ledger.is_collecting())):
            raise self._error(findings, path) from outcome.error
        self._printer.show(before_fault, path)
        if outcome.error:
            raise outcome.error

    def _run(self, args: Sequence[Any]) -> Outcome:
        if not self._device:
            return self._checker.run(args)
        copies = Copies((arg for arg in args if isinstance(arg, torch.Tensor)), "cpu")
        outcome = self._checker.run(copies.in_place_of(args))
        copies.write_back(args[position] for position in self._checker.outputs if args[position] is not None)
        return outcome

    def _error(self, findings: tuple[Finding, ...], path: Path | None) -> SanitizerError:
        parts = [f"the {self._printer.headline(findings)}", *(finding.render() for finding in findings)]
        error = SanitizerError("\n\n".join([*parts, *([f"The report is in {path}"] if path else [])]))
        error.findings = findings
        return error
