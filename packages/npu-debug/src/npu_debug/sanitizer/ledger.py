"""The JSON file in which all processes of a run collect their findings."""

from __future__ import annotations

import contextlib
import contextvars
import fcntl
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from npu_core.diagnostics import Diagnostic
from npu_core.errors import NpuError, SettingError
from npu_debug.sanitizer.findings import HINTS, Finding
from npu_debug.sanitizer.switches import FINDINGS

Entry = dict[str, Any]

_ignoring = contextvars.ContextVar("ignoring_diagnostics", default=False)


def add(findings: Sequence[Finding]) -> None:
    """Add to the file that `NPU_FINDINGS` names, if it names one. A repeat raises the count of the first."""
    path = FINDINGS.get()
    if path is None or (not findings and path.exists()):
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+", encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            entries = {_identity(entry): entry for entry in _parse(file.read())}
            for entry in (finding.to_json() for finding in findings):
                first = entries.setdefault(_identity(entry), entry | {"count": 0})
                first["count"] += entry["count"]
            file.truncate(0)
            file.write(_to_text(list(entries.values())))
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it holds something other than findings"
        raise SettingError(
            f"{FINDINGS.variable} names {path}, which cannot be added to: {reason}",
            hint=f"correct or unset {FINDINGS.variable}",
        ) from None


def read(path: Path) -> list[Entry]:
    try:
        with path.open(encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return _parse(file.read())
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is cut off"
        raise NpuError(f"the findings that were collected in {path} cannot be read: {reason}", kind="FILE") from None


def write(path: Path, entries: list[Entry]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)  # The script may have cleared its output folder.
        path.write_text(_to_text(entries), encoding="utf-8")
    except OSError as error:
        raise NpuError(f"the findings cannot be written to {path}: {error.strerror}", kind="FILE") from None


def add_diagnostic(diagnostic: Diagnostic) -> None:
    """Count a fault of one of the sanitizer's kinds that something else caught first, as the verifier can."""
    if diagnostic.kind in HINTS and not _ignoring.get():
        add([Finding.of(diagnostic)])


@contextlib.contextmanager
def ignoring_diagnostics() -> Iterator[None]:
    """For diagnostics that the sanitizer adds by itself, or must not add."""
    token = _ignoring.set(True)
    try:
        yield
    finally:
        _ignoring.reset(token)


def _to_text(entries: list[Entry]) -> str:
    return json.dumps(entries, indent=2) + "\n"


def _parse(text: str) -> list[Entry]:
    entries = json.loads(text or "[]")
    if not isinstance(entries, list):
        raise ValueError(text)
    return entries


def _identity(entry: Entry) -> tuple[object, ...]:
    return entry["kind"], entry["severity"], *((place["file"], place["line"]) for place in (entry, *entry["related"]))
