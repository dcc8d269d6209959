"""Ports files, writes the ports, and has them verified."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npu_core.commands import if_slow, track
from npu_core.diagnostics import Diagnostic, Severity
from npu_core.errors import NpuError
from npu_tilelang_migrate.migrate import output
from npu_tilelang_migrate.migrate.jobs import Job
from npu_tilelang_migrate.migrate.port import KernelPort, port_file
from npu_tilelang_migrate.migrate.verify import driver
from npu_tilelang_migrate.migrate.verify.plan import Plan, Verdict
from npu_tilelang_migrate.migrate.writing.selftest import SAVED_SUFFIX
from npu_tilelang_migrate.static import SourceFile, UnreadableError


@dataclass(frozen=True)
class Request:
    arguments: Mapping[str, Any] = field(default_factory=dict)
    to_float16: bool = False
    force: bool = False
    verify: bool = False
    inputs: Path | None = None


@dataclass(eq=False)
class Outcome:
    job: Job
    kernels: list[KernelPort] = field(default_factory=list)
    findings: list[Diagnostic] = field(default_factory=list)
    """Those of the file as a whole."""
    is_written: bool = False
    needs_saved_results: bool = False
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    """By the line of the kernel."""
    earlier_results: Path | None = None
    """Where the saved results went that `--verify` replaced."""

    @property
    def diagnostics(self) -> list[Diagnostic]:
        own = (found for kernel in self.kernels for found in (kernel.refusal, *kernel.notes) if found is not None)
        return [*self.findings, *own, *(found for verdict in self.verdicts.values() for found in verdict.findings)]

    @property
    def failed(self) -> bool:
        return any(found.severity is Severity.ERROR for found in self.diagnostics)


def run(jobs: Sequence[Job], request: Request) -> Iterator[Outcome]:
    if not request.verify:
        yield from (_port(job, request) for job in jobs)
        return
    # All ports are written before any is verified, because they may import each other.
    outcomes = [_port(job, request) for job in track(jobs, "Porting")]
    for outcome in track(outcomes, "Verifying"):
        with if_slow("Still verifying") if len(outcomes) == 1 else contextlib.nullcontext():
            _verify(outcome, request)
        yield outcome


def _port(job: Job, request: Request) -> Outcome:
    try:
        source = SourceFile.open(job.source)
    except UnreadableError as error:
        return Outcome(job, findings=[error.diagnostic])
    try:
        port = port_file(source, request.arguments, request.to_float16)
    except Exception as error:  # One file must not stop the others.
        reason = error.diagnostic.message if isinstance(error, NpuError) else error
        message = f"the migrator failed on this file: {type(error).__name__}: {reason}"
        return Outcome(job, findings=[Diagnostic("NOT_PORTED", message, hint="please report this", location=job.place)])
    outcome = Outcome(job, port.kernels, list(port.notes), needs_saved_results=port.needs_saved_results)
    if port.text is None:
        return outcome
    data = port.text.encode()
    with _writing(outcome, job.target):
        if not request.force and output.would_replace(job.target, data):
            message, hint = f"{job.target} exists, and is not what this would write", "overwrite it with --force"
            outcome.findings.append(Diagnostic("NOT_WRITTEN", message, hint=hint, location=job.place))
        else:
            output.write(job.target, data, job.source.stat().st_mode & 0o777)
            outcome.is_written = True
    return outcome


def _verify(outcome: Outcome, request: Request) -> None:
    job, ported = outcome.job, [kernel for kernel in outcome.kernels if kernel.refusal is None]
    if not ported or not outcome.is_written:
        return
    files = job.source.absolute(), job.target.absolute()
    judgement = driver.verify(
        Plan(*files, ported, request.arguments, request.inputs, request.to_float16, outcome.needs_saved_results)
    )
    outcome.verdicts = judgement.verdicts
    if judgement.saved_results is None:
        return
    saved = job.target.with_suffix(SAVED_SUFFIX)
    with _writing(outcome, saved):
        # They may come from a GPU that is no longer at hand.
        if not request.force and saved.is_file() and output.would_replace(saved, judgement.saved_results):
            outcome.earlier_results = output.keep_aside(saved)
        output.write(saved, judgement.saved_results)


@contextlib.contextmanager
def _writing(outcome: Outcome, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message, hint = f"{path} cannot be written: {error.strerror}", "name another folder with -o"
        outcome.findings.append(Diagnostic("NOT_WRITTEN", message, hint=hint, location=outcome.job.place))
