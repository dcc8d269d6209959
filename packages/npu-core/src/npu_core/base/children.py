"""Child processes and temporary folders that do not outlive this process, even when it is killed.

No handler runs on SIGKILL. So a small shell waits on a pipe whose other end only this process holds, and cleans up
when the kernel closes that end.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

# SIGTERM comes first, since a compiler then removes its temporary files.
_END_GROUP = "kill -TERM 0; sleep 0.3; kill -KILL 0"
# A child that is being ended may write a last file during the first attempt.
_REMOVE_FOLDER = 'rm -rf -- "$1"; sleep 0.5; rm -rf -- "$1"'
_PATIENCE_SECONDS = 3

_lifelines: set[IO[str]] = set()


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    output: int = subprocess.PIPE,
) -> subprocess.CompletedProcess[str]:
    """As `subprocess.run`, for a program that needs no terminal. `output` takes both of its streams.

    A time-out, an interrupt or the death of this process ends the program and all that it has started.
    """
    with (
        _watcher(_END_GROUP) as watcher,
        subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            errors="replace",
            process_group=watcher.pid,
        ) as child,
    ):
        try:
            stdout, stderr = child.communicate(timeout=timeout)
        except BaseException:
            os.killpg(watcher.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(1)
            child.kill()
            raise
    return subprocess.CompletedProcess(command, child.returncode, stdout, stderr)


def start(command: Sequence[str]) -> subprocess.Popen[str]:
    """Start a silent Python program in the background, until `stop` or the exit. It must call `end_with_parent`."""
    # In a group of its own, it goes on after a Ctrl-C that this process survives.
    silent = subprocess.DEVNULL
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=silent, stderr=silent, text=True, process_group=0)
    assert child.stdin is not None
    _lifelines.add(child.stdin)
    atexit.register(stop, child)
    return child


def stop(child: subprocess.Popen[str]) -> None:
    """End a program of `start`, and wait for it. In a fork this does nothing, as Popen finds no such child there."""
    child.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_PATIENCE_SECONDS)
    child.kill()
    child.wait()
    assert child.stdin is not None
    _lifelines.discard(child.stdin)
    child.stdin.close()


def end_with_parent() -> None:
    """Have this program clean up when its parent calls `stop`, and end at once when the parent dies."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def connected(
    command: Sequence[str | Path], env: Mapping[str, str], log: Path
) -> Iterator[tuple[Connection, Connection]]:
    """A program that runs for the length of the block, with a connection to its stdin and one from its stdout.

    Its stderr is appended to `log`. The end of the block ends the program and all that it has started.
    """
    from multiprocessing.connection import Pipe

    (its_input, requests), (replies, its_output) = Pipe(duplex=False), Pipe(duplex=False)
    with requests, replies, _watcher(_END_GROUP) as watcher:
        with its_input, its_output, log.open("ab") as errors:
            streams = {"stdin": its_input.fileno(), "stdout": its_output.fileno(), "stderr": errors.fileno()}
            child = subprocess.Popen(command, env=env, process_group=watcher.pid, **streams)  # type: ignore[call-overload]
        try:
            yield requests, replies
        finally:
            os.killpg(watcher.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(1)
            child.kill()
            child.wait()


@contextlib.contextmanager
def temporary_folder(prefix: str, parent: Path | None = None) -> Iterator[Path]:
    """A private folder, which is removed at the end of the block or when this process dies."""
    folder = tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)
    with _watcher(_REMOVE_FOLDER, os.path.abspath(folder.name)), folder:
        yield Path(folder.name)


@contextlib.contextmanager
def _watcher(clean_up: str, *arguments: str) -> Iterator[subprocess.Popen[str]]:
    """A shell that runs `clean_up` if this process dies within the block. Its process group ends with the block."""
    with subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' TERM HUP; read _; {clean_up}", "npu-watcher", *arguments],
        cwd="/",
        env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        text=True,
        process_group=0,
    ) as watcher:
        assert watcher.stdin is not None
        _lifelines.add(watcher.stdin)
        try:
            yield watcher
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(watcher.pid, signal.SIGKILL)
            _lifelines.discard(watcher.stdin)


def _close_lifelines() -> None:
    """A forked child that kept a pipe open would hide the death of its parent."""
    while _lifelines:
        _lifelines.pop().close()


os.register_at_fork(after_in_child=_close_lifelines)
