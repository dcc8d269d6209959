"""What `npu migrate` prints."""

from __future__ import annotations

import collections
import json
import textwrap
from collections.abc import Iterator, Sequence

from npu_tilelang_migrate.migrate.outcome import Outcome
from npu_tilelang_migrate.migrate.port import KernelPort

_HEADINGS = {"REFUSED": "REFUSED", "FAILED": "WITHHELD"}


def of_file(outcome: Outcome) -> str:
    """A project has many files without a kernel, so those get a section only for their findings."""
    job, findings = outcome.job, [found.render() for found in outcome.diagnostics]
    if outcome.is_package_test:
        lines = [f"{job.target}: the package's `run_test`, which compares with the results that --verify saves"]
        return "\n".join(lines if outcome.is_written else findings) + "\n\n"
    if job.is_in_project and not outcome.kernels:
        return "".join(f"{text}\n\n" for text in findings)
    lines = [f"{job.source} -> {job.target}" if outcome.is_written else f"{job.source}: nothing written"]
    if outcome.is_written and not outcome.kernels:
        lines.append("  no GPU kernel; only its host code moved to the npu")
    lines += (f"  {line}" for kernel in outcome.kernels for line in _of_kernel(outcome, kernel))
    if outcome.is_written and outcome.needs_saved_results and not outcome.verdicts and job.package is None:
        lines.append("  the file has no torch reference, so its `run_test` needs the results that --verify saves")
    if outcome.failed_port is not None:
        lines.append(f"  the port that failed is kept in {outcome.failed_port}")
    if outcome.earlier_port == job.target:
        lines.append(
            f"  {job.target} is an earlier, different file: it stays as it is, and this run has not checked it"
        )
    elif outcome.earlier_port is not None:
        lines.append(f"  the earlier {job.target} held the kernel that failed, and was moved to {outcome.earlier_port}")
    if outcome.earlier_results is not None:
        lines.append(f"  the results that were saved before are kept in {outcome.earlier_results}")
    lines += [textwrap.indent(text, "  ") for text in findings]
    return "\n".join(lines) + "\n\n"


def _of_kernel(outcome: Outcome, kernel: KernelPort) -> Iterator[str]:
    heading = _heading(outcome, kernel)
    yield f"{kernel.name} (line {kernel.location.line}): {heading}"
    if heading != "REFUSED":
        verdict = outcome.verdicts.get(kernel.location.line)
        yield from (f"  changed: {change}" for change in kernel.changes)
        yield f"  UB: {kernel.ub_use}"
        yield from (f"  {line}" for line in (verdict.lines if verdict else ["UNVERIFIED: nothing was checked"]))


def _heading(outcome: Outcome, kernel: KernelPort) -> str:
    return "REFUSED" if kernel.refusal else _HEADINGS.get(outcome.status_of(kernel), "ported")


def summary(outcomes: Sequence[Outcome]) -> str:
    kernels = [(outcome, kernel) for outcome in outcomes for kernel in outcome.kernels]
    if not kernels:
        return "No GPU kernel was found."
    ported = sum(outcome.is_written and _heading(outcome, kernel) == "ported" for outcome, kernel in kernels)
    counts = collections.Counter("REFUSED" if one.refusal else outcome.status_of(one) for outcome, one in kernels)
    parts = [f"{ported} of {len(kernels)} kernels ported"]
    statuses = (status for status in ("REFUSED", "VERIFIED", "UNVERIFIED", "FAILED") if counts[status])
    sentences = [", ".join([*parts, *(f"{counts[status]} {status.lower()}" for status in statuses)])]
    if folders := dict.fromkeys(str(outcome.job.folder) for outcome in outcomes if outcome.is_written):
        others = sum(one.is_written and one.job.is_in_project and not one.kernels for one in outcomes)
        sentences.append(f"The ports are in {', '.join(folders)}" + (f", with {others} other files" if others else ""))
    if ported and counts[""]:
        sentences.append("Nothing was checked: --verify compares each port with its original")
    return ". ".join(sentences) + "."


def as_json(outcomes: Sequence[Outcome]) -> str:
    return json.dumps([found.to_json() for outcome in outcomes for found in outcome.diagnostics], indent=2)
