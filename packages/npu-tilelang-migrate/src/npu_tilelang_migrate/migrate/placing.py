"""Puts each port in its place, says in it what has not been checked, and keeps away what has failed."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from npu_core.diagnostics import Diagnostic, Severity
from npu_tilelang_migrate.migrate import output
from npu_tilelang_migrate.migrate.jobs import Job
from npu_tilelang_migrate.migrate.outcome import Outcome, Request
from npu_tilelang_migrate.migrate.port import KernelPort, port_file
from npu_tilelang_migrate.migrate.verify import identity
from npu_tilelang_migrate.migrate.write import selftest

_FAILED_SUFFIX = ".failed"
_UNCHECKED = "# UNVERIFIED: nothing has checked this port. `npu migrate --verify` compares it with its original.\n"
_UNVERIFIED = "# UNVERIFIED: `npu migrate --verify` could not run {}. Nothing has checked that part of this port.\n"
_MARK = re.compile("|".join(re.escape(mark).replace(r"\{\}", ".*") for mark in (_UNCHECKED, _UNVERIFIED)).encode())
_LARGEST_DATA = 256 << 20


def write_unchecked(outcome: Outcome, request: Request) -> None:
    """For a run without `--verify`, and for a file that has nothing to verify."""
    if outcome.job.is_data or (outcome.job.is_in_project and outcome.source is None):
        _copy(outcome, request.force)
    elif outcome.text is not None:
        _write_unless_failed(outcome, request, _UNCHECKED if outcome.ported else "")


def write_judged(outcome: Outcome, request: Request, saved_results: bytes | None) -> None:
    job = outcome.job
    mark = _mark_for([kernel for kernel in outcome.ported if outcome.status_of(kernel) == "UNVERIFIED"])
    if failed := [kernel for kernel in outcome.ported if outcome.verdicts[kernel.location.line].withholds]:
        _withhold(outcome, request, failed, mark)
    elif mark:
        _write_unless_failed(outcome, request, mark)
    else:
        _write(outcome, outcome.text or "", request.force)
        with _writing(outcome, _failed_place(job)):
            if outcome.is_written and _has_failed_before(outcome):
                _remove(_failed_place(job), outcome)
    if saved_results is not None and outcome.is_written:
        place = job.target.with_suffix(selftest.SAVED_SUFFIX)
        with _writing(outcome, place):  # The earlier ones may come from a GPU that is gone.
            outcome.earlier_results = output.write_keeping(place, saved_results, request.force)


def write_package_test(job: Job, force: bool) -> Outcome:
    """`job` is that of any module of the package."""
    assert job.package is not None
    package = job.ported_package
    target = job.folder / f"test_{package.name}_port.py"
    outcome = Outcome(Job(job.package / "__init__.py", target, job.folder, job.package), is_package_test=True)
    _write(outcome, selftest.package_test(os.path.relpath(package, job.folder)), force)
    return outcome


def _mark_for(unverified: Sequence[KernelPort]) -> str:
    names = ", ".join(dict.fromkeys(f"`{kernel.name}`" for kernel in unverified))
    return _UNVERIFIED.format(names) if names else ""


def _withhold(outcome: Outcome, request: Request, failed: list[KernelPort], mark: str) -> None:
    """The kernels that failed count as refused. Even `--force` loses no other file for what is left."""
    job, text, source = outcome.job, outcome.text, outcome.source
    assert text is not None and source is not None
    with _writing(outcome, _failed_place(job)):
        output.write_keeping(_failed_place(job), text.encode(), request.force, job.source.stat().st_mode & 0o666)
        outcome.failed_port = _failed_place(job)
    lines = [kernel.location.line for kernel in failed]
    rest = port_file(source, request.arguments, request.to_float16, lines, job.role).text
    with _writing(outcome, job.target):
        if identity.shared_kernels(job.target, text, [kernel.entry for kernel in failed]) or _holds(job.target, text):
            outcome.earlier_port = _remove(job.target, outcome)
        elif job.target.exists() and (rest is None or not _holds(job.target, rest)):
            outcome.earlier_port = job.target
    if rest is not None:
        _write(outcome, rest, False, mark, "it stays as it is until every kernel verifies, or you remove it")


def _remove(path: Path, outcome: Outcome) -> Path | None:
    """A file that is not this very port may hold the user's edits, so it is kept. Returns where."""
    if not _holds(path, outcome.text or ""):
        return output.move_aside(path, _failed_place(outcome.job))
    path.unlink()
    return None


def _write_unless_failed(outcome: Outcome, request: Request, mark: str) -> None:
    place = _failed_place(outcome.job)
    with _writing(outcome, place):
        if _has_failed_before(outcome):
            message = f"this port has failed verification before, and is kept in {place}"
            _not_written(outcome, message, "change the kernel, or run --verify again")
        else:
            _write(outcome, outcome.text or "", request.force, mark)


def _write(outcome: Outcome, text: str, force: bool, mark: str = "", hint: str = "overwrite it with --force") -> None:
    start = text.index("\n") + 1 if text.startswith("#!") else 0
    with _writing(outcome, outcome.job.target):
        _put(outcome, (text[:start] + mark + text[start:]).encode(), force or _holds(outcome.job.target, text), hint)


def _copy(outcome: Outcome, force: bool) -> None:
    job = outcome.job
    try:
        data = job.source.read_bytes() if job.source.stat().st_size <= _LARGEST_DATA else None
    except OSError as error:
        _not_written(outcome, f"{job.source} cannot be read: {error.strerror}")
        return
    if data is None:
        message, hint = f"{job.source} has over {_LARGEST_DATA >> 20} MB", "copy or link it if the port needs it"
        outcome.findings.append(Diagnostic("NOT_WRITTEN", message, Severity.WARNING, hint))
        return
    with _writing(outcome, job.target):
        _put(outcome, data, force, "overwrite it with --force")


def _put(outcome: Outcome, data: bytes, may_replace: bool, hint: str) -> None:
    job = outcome.job
    if not may_replace and output.would_replace(job.target, data):
        _not_written(outcome, f"{job.target} exists, and is not what this would write", hint)
    else:
        output.write(job.target, data, job.source.stat().st_mode & 0o777)
        outcome.is_written = True


def _holds(path: Path, text: str) -> bool:
    """Whether a file is this port, with or without the line that calls it unverified."""
    return path.is_file() and _MARK.sub(b"", path.read_bytes(), count=1) == text.encode()


def _failed_place(job: Job) -> Path:
    return job.target.with_name(job.target.name + _FAILED_SUFFIX)


def _has_failed_before(outcome: Outcome) -> bool:
    """The file does not say which of its kernels failed, so a change to any of them makes this a new port."""
    names = [kernel.entry for kernel in outcome.ported]
    place, text = _failed_place(outcome.job), outcome.text
    if text is None or not place.is_file():
        return False
    if _holds(place, text):
        return True
    return bool(names) and identity.shared_kernels(place, text, names) == names and not identity.has_more(place, text)


def _not_written(outcome: Outcome, message: str, hint: str = "") -> None:
    place = None if outcome.job.is_data else outcome.job.place  # A data file has no line to show.
    outcome.findings.append(Diagnostic("NOT_WRITTEN", message, hint=hint, location=place))


@contextlib.contextmanager
def _writing(outcome: Outcome, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _not_written(outcome, f"{path} cannot be written: {error.strerror}", "name another folder with -o")
