"""Puts the debugger around the launches of a kernel.

The launch itself runs as it always does, so its results, faults, dumps and checks stay the same. The debugger runs a
build of its own on copies of the tensors: before the launch to stop and record, and after it to explain a fault or
a NaN.
"""

from __future__ import annotations

import atexit
import functools
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from npu_core import device, ir, ops, plugins
from npu_core.base.logs import log
from npu_core.base.tensor_memory import group_by_memory, is_readable
from npu_core.diagnostics import Severity
from npu_core.errors import AICError, NpuError
from npu_core.ops.breakpoints import MarkKind, is_mark, kind_of
from npu_core.pipeline import Artifact, Launcher
from npu_core.targets.arguments import Parameters
from npu_debug.debugger import marks, nans, post_mortem
from npu_debug.debugger.build import DebugBuild
from npu_debug.debugger.recording import recordings
from npu_debug.debugger.session import session
from npu_debug.debugger.switches import ADDRESSES, BREAK, PDB, RECORD, TRAP_NAN, Line
from npu_debug.debugger.values import StoppedCore
from npu_debug.debugger.watch import Position, Watch
from npu_debug.storages import Copies

_ONE_AT_A_TIME = threading.RLock()
"""There is one terminal, and one session."""
_met_lines: set[Line] = set()


def debugged(artifact: Artifact, launcher: Launcher) -> Launcher:
    """The launcher as it is, for a kernel in which the debugger has nothing to do."""
    kernel = DebuggedKernel(artifact, launcher)
    if BREAK.get():
        _warn_of_unmet_lines_at_exit()
    if not (kernel.stops or kernel.is_recorded or kernel.explains):
        return launcher
    if ADDRESSES in artifact.options.extras:
        log.warning(f"Kernel `{artifact.kernel.name}` reaches tensors by their addresses, and cannot be debugged.")
        return launcher
    return kernel.launch


class DebuggedKernel:
    def __init__(self, artifact: Artifact, launcher: Launcher) -> None:
        self._artifact, self._launcher, self._parameters = artifact, launcher, Parameters(artifact.kernel)
        self._has_pdb, self._traps_nans = PDB.get(), TRAP_NAN.get()
        self._breaks, self._recorded = self._own(BREAK.get()), self._own(RECORD.get())
        self._has_warned = False
        _met_lines.update(self._breaks)
        written = ops.written_pointers(artifact.kernel)
        self._outputs = [at for at, param in enumerate(artifact.kernel.params) if param.name in written]
        calls = ir.calls(artifact.unlowered.body if artifact.unlowered else ())
        has_stop = any(is_mark(call) and kind_of(call) is MarkKind.STOP for call in calls)
        # The core has warned that a `breakpoint()` does nothing on another target.
        self.stops = bool(self._breaks) or (has_stop and artifact.options.target == "sim")
        self.is_recorded, self.explains = bool(self._recorded), self._has_pdb or self._traps_nans

    def _own(self, lines: Sequence[Line]) -> list[Line]:
        """Those of some lines at which the kernel has a statement."""
        unlowered = self._artifact.unlowered
        if unlowered is not None and marks.has_names(unlowered):
            statements: list[ir.Statement] = [call for call in ir.calls(unlowered.body) if is_mark(call)]
        else:
            statements = list(ir.walk(self._artifact.kernel.body))
        return [line for line in lines if any(_is_at(statement, line) for statement in statements)]

    def _wants(self, mark: ir.Call) -> bool:
        if kind_of(mark) is MarkKind.BEFORE:
            return self.stops or self._has_pdb
        return kind_of(mark) is MarkKind.STOP or any(_is_at(mark, line) for line in self._recorded)

    @functools.cached_property
    def _marked(self) -> DebugBuild:
        artifact = self._artifact
        return DebugBuild(artifact.kernel, artifact.unlowered, artifact.options, self._wants)

    @functools.cached_property
    def _following_nans(self) -> DebugBuild:
        artifact, wants = self._artifact, self._wants if self._has_pdb else None
        return DebugBuild(artifact.kernel, artifact.unlowered, artifact.options, wants, follows_nans=True)

    def launch(self, *given: Any) -> None:
        args = self._parameters.usable(given)
        tensors = {at: arg for at, arg in enumerate(args) if isinstance(arg, torch.Tensor)}
        if any(tensor.device.type not in ("cpu", "npu") or tensor.is_sparse for tensor in tensors.values()):
            self._launcher(*given)  # It refuses them.
            return
        _wait_for(tensors)  # An earlier kernel's fault is not this one's.
        if self.stops or self.is_recorded:
            with _ONE_AT_A_TIME:
                self._stop_and_record(args)
        if not self.explains:
            self._launcher(*given)
            return
        before = self._as_they_are(args, tensors)
        try:
            self._launcher(*given)
            _wait_for(tensors)
        except NpuError as error:
            if self._has_pdb and (isinstance(error, AICError) or isinstance(error.__cause__, AICError)):
                with _ONE_AT_A_TIME:
                    if post_mortem.stop_at_fault(self._marked, before) is None:
                        log.warning("The fault does not come again on one simulated thread, so pdb cannot stop at it.")
            raise
        if self._traps_nans:
            outputs = [at for at in self._outputs if at in tensors and is_readable(tensors[at])]
            if spoiled := [at for at in outputs if nans.has_non_finite(tensors[at])]:
                self._trap(before, spoiled)

    def _as_they_are(self, args: Sequence[Any], tensors: dict[int, torch.Tensor]) -> list[Any]:
        """The arguments, with copies in place of those that the launch can change."""
        groups = (group for _, group in group_by_memory(tensors) if any(at in self._outputs for at in group))
        changing = {at for group in groups for at in group}
        copies = Copies((tensors[at] for at in changing), "cpu")
        return [copies.of(arg) if at in changing else arg for at, arg in enumerate(args)]

    def _stop_and_record(self, args: Sequence[Any]) -> None:
        """A fault ends this run in silence, since the launch is about to raise it."""
        build = self._marked
        recorded = [at for at, mark in enumerate(build.marks) if any(each.lines_at(mark) for each in recordings)]
        for recording in recordings:
            recording.unmet -= set(self._recorded)
        if self.stops:
            session().add_breakpoints(build.marks, self._breaks)
        with Watch(build, args) as watch:

            def arm() -> bool:
                may_stop = self.stops and session().arm(watch)
                for number in recorded:
                    watch.is_armed[number] = True
                return may_stop

            def on_stop(position: Position) -> bool:
                for recording in recordings:
                    recording.take(build.kernel.name, StoppedCore(watch, position))
                if self.stops and session().visit(watch, position):
                    arm()
                return True

            try:
                if (may_stop := arm()) or recorded:
                    watch.run(on_stop, timeout=0 if may_stop else None)  # The time at a prompt is no time-out.
            finally:
                if self.stops:
                    session().end_run()

    def _trap(self, args: Sequence[Any], outputs: Sequence[int]) -> None:
        if (found := nans.find_origin(self._following_nans, args, outputs)) is None:
            return
        diagnostic = found.error.diagnostic
        if found.is_from_infinities:
            if not self._has_warned:
                self._has_warned, warning = True, replace(diagnostic, severity=Severity.WARNING)
                plugins.manager().hook.npu_diagnostic(diagnostic=warning)
                log.warning(warning.render())
            return
        plugins.manager().hook.npu_diagnostic(diagnostic=diagnostic)
        if self._has_pdb and found.position.marks_reached:
            with _ONE_AT_A_TIME:
                post_mortem.stop_at(self._following_nans, args, found.position, diagnostic.location, str(found.error))
        raise found.error


def _is_at(statement: ir.Statement, line: Line) -> bool:
    return statement.location is not None and line.is_in(statement.location.file, marks.lines_of(statement))


def _wait_for(tensors: dict[int, torch.Tensor]) -> None:
    for index in {tensor.device.index for tensor in tensors.values() if not tensor.is_cpu}:
        device.synchronize(index)


@functools.cache
def _warn_of_unmet_lines_at_exit() -> None:
    @atexit.register
    def warn() -> None:
        for line in (line for line in BREAK.get() if line not in _met_lines):
            log.warning(f"No kernel had a statement at {line.file}:{line.number}, so nothing stopped there.")
