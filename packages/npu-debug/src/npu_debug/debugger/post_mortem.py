"""Stops in pdb at the line of a fault. One run finds how far the core gets, and a second stops it there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from npu_core.base.logs import log
from npu_core.diagnostics import Location
from npu_core.errors import AICError, NpuError
from npu_debug.debugger.build import DebugBuild
from npu_debug.debugger.session import session
from npu_debug.debugger.values import StoppedCore
from npu_debug.debugger.watch import Position, Watch


def stop_at_fault(
    build: DebugBuild, args: Sequence[Any], timeout: float | None = None, explain: Callable[[NpuError], str] = str
) -> NpuError | None:
    """Run a launch, and if it faults, prompt at that line. Returns the fault."""
    with Watch(build, args) as watch:
        error = watch.run(timeout=timeout)
        label = error.core if isinstance(error, AICError) else None
        last = next((core for core in watch.unfinished_cores() if core.label == label and core.marks_reached), None)
    if error is not None and last is None:
        log.warning(f"Kernel `{build.kernel.name}` faults before its first line, so there is no line to stop at.")
    elif error is not None and last is not None:
        stop_at(build, args, last, error.diagnostic.location, explain(error))
    return error


def stop_at(build: DebugBuild, args: Sequence[Any], last: Position, location: Location | None, heading: str) -> None:
    """Run a launch until a core has come as far as `last`, and prompt there."""
    with Watch(build, args) as watch:

        def prompt(position: Position) -> bool:
            session().post_mortem(StoppedCore(watch, position), location, heading)
            return False

        watch.controls.last_core, watch.controls.last_count = last.index, last.marks_reached
        watch.run(prompt, timeout=0)
