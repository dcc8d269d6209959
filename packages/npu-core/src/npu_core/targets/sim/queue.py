"""The task queue as Python sees it: waiting for it, and the errors of launches that returned long ago."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from npu_core import settings
from npu_core.errors import NpuError
from npu_core.targets.sim import native

_FORKED_WITHOUT_EXEC = 0x40
_LOADED_BY = os.getpid()

_attaching = threading.Lock()
_owners: list[Callable[[str], NpuError]] = []
_pending = ctypes.c_int()
_runtime: ctypes.PyDLL


def level() -> int:
    """`settings.queue_level`, but 0 in a fork: that mostly ends by `os._exit`, which would lose work and faults."""
    return 0 if _is_forked() else settings.queue_level()


def _is_forked() -> bool:
    # A fork that came before this module was loaded shows only in the flags that Linux keeps.
    with contextlib.suppress(OSError):
        if int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC:
            return True
    return os.getpid() != _LOADED_BY


def join(explain: Callable[[str], NpuError]) -> int:
    """The number under which a kernel queues its launches. `explain` makes the error for a report of theirs."""
    with _attaching:
        if not _owners:
            _attach()
        _owners.append(explain)
        return len(_owners) - 1


def wait() -> None:
    """Finish the queued launches, and raise the error of the first that faulted."""
    if _pending.value and _runtime.npu_queue_wait():
        raise_fault()


def raise_fault() -> None:
    owner = ctypes.c_int64()
    if count := _runtime.npu_queue_take_faults(ctypes.byref(owner)):
        error = _owners[owner.value](native.last_report())
        others = f", and {count - 1} more after it faulted too" if count > 1 else ""
        error.add_note(
            f"  note: this launch was queued earlier{others}. Set ASCEND_LAUNCH_BLOCKING=1 to stop at the launch."
        )
        raise error


def _attach() -> None:
    from npu_core.device.queued_work import attach_queue

    global _pending, _runtime
    _runtime = native.runtime()
    _pending = attach_queue(wait)
    _runtime.npu_queue_attach(ctypes.byref(_pending))
    # A child must find the results in its copy of memory. A fault stays for the parent to see.
    os.register_at_fork(before=_runtime.npu_queue_wait)
    atexit.register(_finish)


def _finish() -> None:
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _runtime.npu_queue_cancel()
    try:
        wait()
    except NpuError as error:
        print(error, *error.__notes__, sep="\n", file=sys.stderr)
        _runtime.npu_fail_at_exit(False)
    except BaseException as error:  # From a signal's handler.
        print(f"{type(error).__name__}: a queued kernel was stopped before its end", file=sys.stderr)
        _runtime.npu_fail_at_exit(isinstance(error, KeyboardInterrupt))
