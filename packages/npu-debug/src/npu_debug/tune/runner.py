"""Runs the script in forks of this process, so that torch starts once and no run can harm another.

Nothing here may compute with torch: a fork would inherit its pool of threads without the threads.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import multiprocessing
import os
import pickle
import re
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from npu_core.cli.process import kill_with_parent
from npu_core.diagnostics import Diagnostic, Location
from npu_debug.tune import child
from npu_debug.tune.records import Cost, Offer, Request, Run

_FIRST_RUN_SECONDS = 3600
_SLACK_SECONDS, _SLACK_FACTOR = 60, 10
"""A later run may take this much more than the first that passed, which may have found its kernels in the cache."""
_SECONDS_TO_END = 2
_LAST_LINES = 10
_SAFE_TO_PRELOAD = ("sympy", "filelock", "npu_core.analysis", "npu_core.ops", "npu_core.passes", "npu_core.targets")
"""Loading these early changes nothing that a script can see. Front ends and torch's compiler read settings or patch."""


class Runner:
    def __init__(self, request: Request, folder: Path) -> None:
        self._command, self._folder, self._timeout = request.command, folder, request.timeout
        self._known: dict[str, Cost] = {}

    def run(self, text: str, choices: Mapping[Offer, int]) -> Run:
        """Run the script with this text, and with these configurations of its autotuners."""
        for file in self._folder.iterdir():
            file.unlink()
        limit, start = self._timeout or _FIRST_RUN_SECONDS, time.monotonic()
        code = self._fork(text, choices, limit)
        report = self._folder / child.REPORT
        run: Run = pickle.loads(report.read_bytes()) if report.exists() else Run()
        run.last_words = "\n".join(self._read(child.PRINTED).splitlines()[-_LAST_LINES:])
        if not run.has_ended:
            run.failure = Diagnostic("SCRIPT_FAILED", _describe_death(code, limit), location=self._last_line())
        if run.failure is None:
            _preload(run.modules)
            self._known |= {identity: launch.cost for identity, launch in run.launches.items()}
            self._timeout = self._timeout or _SLACK_SECONDS + _SLACK_FACTOR * (time.monotonic() - start)
        return run

    def _fork(self, text: str, choices: Mapping[Offer, int], limit: float) -> int | None:
        """The run's exit code, or None if it went past the limit."""
        die_with_parent = kill_with_parent()

        def start() -> None:
            die_with_parent()
            os.setpgid(0, 0)
            child.Child(self._folder, self._command, text).run(choices, self._known)

        gc.freeze()  # A collection in the fork would copy every page that holds one of torch's objects.
        process = multiprocessing.get_context("fork").Process(target=start)
        process.start()
        assert process.pid is not None
        try:
            code = _wait(process, limit)
            if code is None:
                os.kill(process.pid, child.GIVE_UP)
                _wait(process, _SECONDS_TO_END)
            return code
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()

    def _last_line(self) -> Location | None:
        """Where in the script a run was when a signal ended it."""
        path = os.path.abspath(self._command[0])
        escaped = path.encode("ascii", "backslashreplace").decode()  # faulthandler writes names so.
        found = re.search(rf'File "{re.escape(escaped)}", line (\d+)', self._read(child.STACKS))
        return Location(path, int(found[1])) if found else None

    def _read(self, name: str) -> str:
        file = self._folder / name
        return file.read_text(errors="replace") if file.exists() else ""


def _preload(loaded: Sequence[str]) -> None:
    """Import here what a run has imported, so that later runs start with it. That is most of a small script's time."""
    names = [name for name in loaded if name.startswith(_SAFE_TO_PRELOAD)]
    # `torch.testing.assert_close` imports it. In some versions of torch, it brings the compiler along.
    if "torch.distributed.tensor" in loaded and "torch._dynamo" not in loaded:
        names.append("torch.distributed.tensor")
    for name in names:
        with contextlib.suppress(ImportError):  # It may have come from a folder that the script put on its path.
            importlib.import_module(name)


def _wait(process: multiprocessing.process.BaseProcess, seconds: float) -> int | None:
    """`join` alone would also wait for the run's own forks, which hold the pipe that it watches."""
    deadline = time.monotonic() + seconds
    while process.exitcode is None and (left := deadline - time.monotonic()) > 0:
        process.join(min(left, 0.5))
    return process.exitcode


def _describe_death(code: int | None, limit: float) -> str:
    if code is None:
        return f"it was still running after {limit:.0f} seconds, the limit that `--timeout` sets"
    if code < 0:
        return f"its process was killed: {signal.strsignal(-code)}"
    return f"its process ended with the exit code {code} before it had reported"
