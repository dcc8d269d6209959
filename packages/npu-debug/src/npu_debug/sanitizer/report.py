"""The report file, in the form that PyPTO's tools know."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from pathlib import Path

from npu_core import settings
from npu_core.logs import log
from npu_core.pipeline import Artifact
from npu_debug.sanitizer.findings import Finding, repeat_note

IN_BUILD_FOLDER = "pypto_sanitizer_report.txt"
ELSEWHERE = "npu_sanitizer_report.txt"


def append(artifact: Artifact, findings: Sequence[Finding]) -> Path | None:
    """Add a launch's findings to the kernel's report. Returns where that is, unless it cannot be written."""
    folder = artifact.options.extras.get("build_folder")
    path = Path(folder, IN_BUILD_FOLDER) if folder else (settings.WORK_PATH.get() or Path()) / ELSEWHERE
    lines = [
        f"===== kernel '{artifact.kernel.name}' launch {uuid.uuid4().hex} ({folder or artifact.folder}) =====",
        f"PyPTO Sanitizer: {len(findings)} issue(s) detected",
    ]
    for number, finding in enumerate(findings, 1):
        where = f" at {finding.location}" if finding.location else ""
        lines.append(f"[{number}/{len(findings)}] {finding.kind}: {finding.message}{where}{repeat_note(finding.count)}")
        lines.append(f"      Hint: {finding.hint}")
        callers = list(finding.location.chain())[1:] if finding.location else []
        lines += [f"      Called from {place}" for place in callers]
        lines += [f"      Related: {other.message} ({other.location})" for other in finding.related]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # In one write, so that the launches of several processes do not mix.
        with path.open("ab", buffering=0) as file:
            file.write("\n".join([*lines, "", ""]).encode(errors="replace"))
    except OSError as error:
        log.warning(f"The sanitizer's report {path} cannot be written: {error.strerror}")
        return None
    return path.absolute()
