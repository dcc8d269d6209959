"""Runs another program so that the caller of `npu` cannot tell it from `npu` itself."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import NoReturn

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_PR_SET_PDEATHSIG = 1


def become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process, which keeps its ID, files and signals."""
    _flush()
    os.execve(command[0], command, environment)


def supervise(command: list[str], environment: Mapping[str, str]) -> int:
    """Run a child, pass signals on to it, and return its exit code: minus the signal, if one killed it.

    The child stays in this process group, and so keeps the terminal. If this process is killed, so is the child.
    """
    _flush()
    child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=kill_with_parent())

    def forward(number: int, _frame: object) -> None:
        # The terminal has sent these to the child too, and a second Ctrl-C would cut its clean-up short.
        if not (number in _FROM_KEYBOARD and _in_foreground()):
            child.send_signal(number)

    before = {number: signal.signal(number, forward) for number in _FORWARDED}
    try:
        return child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def exit_as(code: int) -> NoReturn:
    """End this process in the way that `supervise` reported."""
    if code < 0:
        _flush()
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code if code >= 0 else 128 - code)


def kill_with_parent() -> Callable[[], None]:
    """What a child calls before it starts its program, so that Linux kills it when this process dies."""
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def arrange() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            signal.raise_signal(signal.SIGKILL)

    return arrange


def _in_foreground() -> bool:
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()
