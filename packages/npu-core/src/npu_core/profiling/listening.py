"""Kernels and markers are no operators, so they tell a running profiler of themselves here."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from npu_core.profiling.timing import Timing


@dataclass(frozen=True)
class Launch:
    name: str
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]
    model: Callable[[], Timing | None]
    """It changes no tensor. Call it before `run`, which may change the inputs."""
    run: Callable[[], None]


class Listener(Protocol):
    def launch(self, launch: Launch) -> None:
        """Run a kernel, and note it."""

    def mark(self, message: str, domain: str, start_ns: int, end_ns: int) -> None:
        """Note a marker of mstx, with times from `time.monotonic_ns`."""


listener: Listener | None = None


class _Thread(threading.local):
    is_hidden = False


this_thread = _Thread()


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """Operators in this block are the simulator's own work, which no profiler counts."""
    before, this_thread.is_hidden = this_thread.is_hidden, True
    try:
        yield
    finally:
        this_thread.is_hidden = before
