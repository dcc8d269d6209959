"""The hooks through which the debugger joins the toolkit."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any

from npu_core.hookspecs import hookimpl
from npu_debug.debugger.switches import BREAK, PDB, PYTHONBREAKPOINT, RECORD, TRAP_NAN

if TYPE_CHECKING:
    from npu_core.ops import Instruction
    from npu_core.pipeline import Artifact, Launcher, Pass
    from npu_core.settings import Setting


@hookimpl
def npu_settings() -> Iterable[Setting[Any]]:
    return [BREAK, PDB, TRAP_NAN, RECORD, PYTHONBREAKPOINT]


@hookimpl
def npu_commands() -> Iterable[tuple[str, Any]]:
    from npu_debug.debugger.command import run_options

    return [("run:options", run_options)]


@hookimpl
def npu_instructions() -> Iterable[Instruction]:
    from npu_debug.debugger.probes import PROBE

    return [PROBE]


@hookimpl
def npu_passes() -> Iterable[Pass]:
    from npu_debug.debugger.keeping import KEEP_VALUES

    return [KEEP_VALUES]


@hookimpl
def npu_watches(file: str, lines: range) -> bool | None:
    return PDB.get() or any(line.is_in(file, lines) for line in (*BREAK.get(), *RECORD.get())) or None


@hookimpl(wrapper=True)
def npu_launch(artifact: Artifact) -> Generator[None, Launcher | None, Launcher | None]:
    from npu_debug.debugger.marks import has_marks

    launcher = yield
    is_asked_for = any(setting.get() for setting in (BREAK, PDB, TRAP_NAN, RECORD))
    if launcher is None or not (is_asked_for or has_marks(artifact.unlowered)):
        return launcher
    from npu_debug.debugger.launcher import debugged

    return debugged(artifact, launcher)
