"""What the command is asked to do, and what becomes of each file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npu_core.diagnostics import Diagnostic, Severity
from npu_tilelang_migrate.host import SourceFile
from npu_tilelang_migrate.migrate.jobs import Job
from npu_tilelang_migrate.migrate.port import KernelPort
from npu_tilelang_migrate.migrate.verify.plan import Verdict


@dataclass(frozen=True)
class Request:
    arguments: Mapping[str, Any] = field(default_factory=dict)
    to_float16: bool = False
    force: bool = False
    verify: bool = False
    inputs: Path | None = None
    tests: Sequence[Path] = ()


@dataclass(eq=False)
class Outcome:
    job: Job
    kernels: list[KernelPort] = field(default_factory=list)
    findings: list[Diagnostic] = field(default_factory=list)
    """The findings that concern the file as a whole."""
    source: SourceFile | None = None
    text: str | None = None
    """The port, as it is before any verdict."""
    is_written: bool = False
    needs_saved_results: bool = False
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    """The verdict of each kernel, by the line that it is defined at."""
    earlier_results: Path | None = None
    """Where the saved results went that `--verify` replaced."""
    failed_port: Path | None = None
    """Where a port that failed is kept, under a name that Python does not import."""
    earlier_port: Path | None = None
    """After a failure, where the other file is that was in the port's place. It has moved if it held that kernel."""
    is_package_test: bool = False
    """Whether this is the file that holds the `run_test` of the job's package."""

    @property
    def ported(self) -> list[KernelPort]:
        return [kernel for kernel in self.kernels if kernel.refusal is None]

    def status_of(self, kernel: KernelPort) -> str:
        """That of its verdict, or nothing if it has none."""
        return self.verdicts[kernel.location.line].status if kernel.location.line in self.verdicts else ""

    @property
    def diagnostics(self) -> list[Diagnostic]:
        own = (found for kernel in self.kernels for found in (kernel.refusal, *kernel.notes) if found is not None)
        return [*self.findings, *own, *(found for verdict in self.verdicts.values() for found in verdict.findings)]

    @property
    def failed(self) -> bool:
        return any(found.severity is Severity.ERROR for found in self.diagnostics)
