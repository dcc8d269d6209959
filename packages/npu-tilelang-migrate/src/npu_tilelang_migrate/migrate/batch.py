"""Ports files, writes the ports, and has them verified."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npu_core.commands import track
from npu_core.diagnostics import Diagnostic, Location, Severity
from npu_tilelang_migrate.migrate.jobs import Job
from npu_tilelang_migrate.migrate.port import KernelPort, port_file
from npu_tilelang_migrate.migrate.verify import driver
from npu_tilelang_migrate.migrate.verify.plan import Plan, Verdict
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

    @property
    def diagnostics(self) -> list[Diagnostic]:
        own = (found for kernel in self.kernels for found in (kernel.refusal, *kernel.notes) if found is not None)
        return [*self.findings, *own, *(found for verdict in self.verdicts.values() for found in verdict.findings)]

    @property
    def failed(self) -> bool:
        return any(found.severity is Severity.ERROR for found in self.diagnostics)


def run(jobs: Sequence[Job], request: Request) -> Iterator[Outcome]:
    """All ports are written before any is verified, because they may import each other."""
    outcomes = (_port(job, request) for job in jobs)
    for outcome in [_port(job, request) for job in track(jobs, "Porting")] if request.verify else outcomes:
        ported = [kernel for kernel in outcome.kernels if kernel.refusal is None]
        if request.verify and ported and outcome.is_written:
            job = outcome.job
            saves = outcome.needs_saved_results
            outcome.verdicts = driver.verify(
                Plan(
                    job.source.absolute(),
                    job.target.absolute(),
                    ported,
                    request.arguments,
                    request.inputs,
                    request.to_float16,
                    saves,
                )
            )
        yield outcome


def _port(job: Job, request: Request) -> Outcome:
    place = Location(str(job.source), 1)
    try:
        port = port_file(SourceFile.open(job.source), request.arguments, request.to_float16)
    except UnreadableError as error:
        return Outcome(job, findings=[error.diagnostic])
    except Exception as error:  # One file must not stop the others.
        message = f"the migrator failed on this file: {type(error).__name__}: {error}"
        return Outcome(job, findings=[Diagnostic("NOT_PORTED", message, hint="please report this", location=place)])
    outcome = Outcome(job, port.kernels, list(port.notes), needs_saved_results=port.needs_saved_results)
    if port.text is None:
        return outcome
    data = port.text.encode()
    try:
        if os.path.lexists(job.target) and not request.force and job.target.read_bytes() != data:
            message = f"{job.target} exists, and is not what this would write"
            outcome.findings.append(
                Diagnostic("NOT_WRITTEN", message, hint="overwrite it with --force", location=place)
            )
            return outcome
        write(job.target, data)
    except OSError as error:
        outcome.findings.append(
            Diagnostic("NOT_WRITTEN", f"{job.target} cannot be written: {error.strerror}", location=place)
        )
    else:
        outcome.is_written = True
    return outcome


def write(target: Path, data: bytes) -> None:
    """The file is whole at every moment."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".npu-") as scratch:
        (draft := Path(scratch, "port")).write_bytes(data)
        os.replace(draft, target)
