"""pdb, for a kernel. It shows frames that `frames.py` makes, and moves a simulated core where it would trace Python."""

from __future__ import annotations

import bdb
import contextlib
import functools
import pdb
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

from npu_core.diagnostics import Location
from npu_core.ops.breakpoints import MarkKind
from npu_debug.debugger import frames, terminal
from npu_debug.debugger.build import Mark
from npu_debug.debugger.switches import Line
from npu_debug.debugger.values import StoppedCore
from npu_debug.debugger.watch import Position, Watch

_TABLES = ("next", "bplist", "bpbynumber")
"""The class attributes in which bdb keeps the breakpoints of all debuggers."""


@dataclass(frozen=True)
class _Step:
    """A command that moves one core, or one thread of it, until `has_arrived` holds for a mark's depth and line."""

    core: int
    thread: int | None
    has_arrived: Callable[[int, int], bool]

    def ends_at(self, core: StoppedCore) -> bool:
        if core.position.index != self.core or core.mark.kind is MarkKind.AFTER:
            return False
        is_own_thread = None in (self.thread, core.thread) or self.thread == core.thread
        return is_own_thread and self.has_arrived(_depth_of(core.mark.location), core.mark.location.line)


class Session(pdb.Pdb):
    """One serves the whole process, so that breakpoints and their conditions last from one launch to the next."""

    def __init__(self) -> None:
        self._tables: dict[str, Any] = {"next": 1, "bplist": {}, "bpbynumber": [None]}
        self._given: set[tuple[str, int, str | None]] = set()
        self._frames: list[FrameType] = []
        """The kernel's frames at this stop, outermost first."""
        self._host_frames: list[FrameType] = []
        self._at: tuple[int, int | None] = 0, None
        self._step: _Step | None = None
        self._displayed: list[str] = []
        with self._own_breakpoints():
            super().__init__(nosigint=True)
            self.reset()

    @contextlib.contextmanager
    def _own_breakpoints(self) -> Iterator[None]:
        """A pdb on the host must not inherit these breakpoints: it would trace all Python in search of them."""
        theirs = {name: getattr(bdb.Breakpoint, name) for name in _TABLES}
        for name, table in self._tables.items():
            setattr(bdb.Breakpoint, name, table)
        try:
            yield
        finally:
            self._tables = {name: getattr(bdb.Breakpoint, name) for name in _TABLES}
            for name, table in theirs.items():
                setattr(bdb.Breakpoint, name, table)

    def add_breakpoints(self, marks: Sequence[Mark], lines: Sequence[Line]) -> None:
        """Make each `breakpoint()` and each of `lines` a numbered breakpoint, which pdb's commands can change."""
        for mark in marks:
            file = mark.location.file
            wanted = [(line.number, line.condition) for line in lines if line.is_in(file, mark.lines)]
            for number, condition in [(mark.location.line, None)] if mark.kind is MarkKind.STOP else wanted:
                if (file, number, condition) not in self._given:
                    self._given.add((file, number, condition))
                    frames.show_source(
                        self.canonic(file), mark.location.lines or tuple(mark.location.file_lines()) or ("",) * number
                    )
                    with self._own_breakpoints():
                        self.set_break(file, number, cond=condition)

    def arm(self, watch: Watch) -> bool:
        """Have a run stop where a breakpoint or a step may hold. Returns whether there is any such place."""
        marks = watch.build.marks
        with self._own_breakpoints():
            stops = {(mark.location.file, mark.location.line) for mark in marks if mark.kind is MarkKind.STOP}
            for number, mark in enumerate(marks):
                # In `if last: breakpoint()`, only the call is the place to stop.
                is_shadowed = mark.kind is MarkKind.BEFORE and (mark.location.file, mark.location.line) in stops
                watch.is_armed[number] = not is_shadowed and bool(self._break_lines(mark))
        watch.controls.stepping_core = -1 if self._step is None else self._step.core
        return any(watch.is_armed)

    def end_run(self) -> None:
        self._step = None

    def _break_lines(self, mark: Mark) -> list[int]:
        lines = () if mark.kind is MarkKind.AFTER else mark.lines
        return [line for line in lines if any(point.enabled for point in self.get_breaks(mark.location.file, line))]

    def visit(self, watch: Watch, position: Position) -> bool:
        """A core has come to a mark. Prompt the user if a breakpoint or a step ends here, and say whether one did."""
        core = StoppedCore(watch, position)
        with self._own_breakpoints():
            if self._step is not None and self._step.ends_at(core):
                self._prompt(core, core.mark.location, "")
            elif watch.is_armed[position.mark] and self._is_hit(core):
                self._prompt(core, core.mark.location, f"Kernel `{watch.build.kernel.name}` stopped on {_who(core)}")
            else:
                return False
        if self.quitting:
            terminal.quit()
        return True

    def _is_hit(self, core: StoppedCore) -> bool:
        """Let bdb decide, by conditions and counts. Only the variables that a condition may name are read for it."""
        for line in self._break_lines(core.mark):
            place = replace(core.mark.location, line=line)
            conditions = " ".join(point.cond or "" for point in self.get_breaks(place.file, line))
            variables = core.frames(only=re.findall(r"\w+", conditions))[0]
            if self.break_here(frames.frame_at(place, variables, core.identity())):
                return True
        return False

    def post_mortem(self, core: StoppedCore, location: Location | None, heading: str) -> None:
        """Prompt at the line of a fault, before it runs. `core` is at the last mark before that.

        As in `pdb.post_mortem`, every command that moves, and `quit` too, only ends the prompt.
        """
        if location is None or _depth_of(location) > _depth_of(core.mark.location):
            location = core.mark.location
        with self._own_breakpoints():
            self._prompt(core, location, f"{heading}\nStopped before that, on {_who(core)}")
        self.end_run()

    def _prompt(self, core: StoppedCore, location: Location, heading: str) -> None:
        chain = list(location.chain())
        # The last mark before a fault may lie in a helper that has returned since.
        variables = core.frames()[-len(chain) :]
        for place in chain:
            frames.show_source(self.canonic(place.file), place.lines)
        identity = core.identity()
        self._frames = [frames.frame_at(place, names, identity) for place, names in zip(chain, variables, strict=True)][
            ::-1
        ]
        self._host_frames, self._at, self._step = frames.host_frames(), (core.position.index, core.thread), None
        self.quitting = False
        with terminal.released(self):
            self.stdin, self.stdout = sys.stdin, sys.stdout
            if heading:
                self.message(heading)
            self.user_line(self._frames[-1])
        self._frames, self._host_frames = [], []

    def get_stack(self, f: Any, t: Any) -> tuple[list[tuple[FrameType, int]], int]:
        stack = [(frame, frame.f_lineno) for frame in (*self._host_frames, *self._frames)]
        return stack, len(stack) - 1

    def _depth(self, frame: FrameType) -> int:
        """The kernel's own function has the depth 1, and the host's frames have 0."""
        return self._frames.index(frame) + 1 if frame in self._frames else 0

    def _move(self, has_arrived: Callable[[int, int], bool]) -> None:
        self._step = _Step(*self._at, has_arrived)

    def set_step(self) -> None:
        self._move(lambda depth, line: True)

    def set_next(self, frame: FrameType) -> None:
        own = self._depth(frame)
        self._move(lambda depth, line: depth <= own)

    def set_return(self, frame: FrameType) -> None:
        own = self._depth(frame)
        self._move(lambda depth, line: depth < own)

    def set_until(self, frame: FrameType, lineno: int | None = None) -> None:
        own, first = self._depth(frame), lineno or frame.f_lineno + 1
        self._move(lambda depth, line: depth < own or (depth == own and line >= first))

    def set_continue(self) -> None:
        self._step = None

    def set_quit(self) -> None:
        self.quitting = True

    def do_display(self, arg: str) -> None:
        """display [expression]

        Print the value of an expression at each stop. Without one, print all such values now.
        """
        if arg:
            self._displayed.append(arg)
        self._display([arg] if arg else self._displayed)

    def do_undisplay(self, arg: str) -> None:
        """undisplay [expression]

        Stop printing an expression, or all of them.
        """
        self._displayed = [expression for expression in self._displayed if arg and expression != arg]

    def preloop(self) -> None:
        # pdb's own `display` belongs to one frame, and cannot compare tensors.
        self._display(self._displayed)

    def _display(self, expressions: Sequence[str]) -> None:
        for expression in expressions:
            self.stdout.write(f"display {expression}: ")
            self.do_p(expression)

    def do_jump(self, arg: str) -> None:
        """A kernel runs as native code, so `jump`, `debug` and `run` do not work in it."""
        self.error("this command does not work in a kernel")

    do_j = do_debug = do_run = do_restart = do_jump


def _depth_of(location: Location) -> int:
    return len(list(location.chain()))


def _who(core: StoppedCore) -> str:
    return core.position.label + ("" if core.thread is None else f", thread {core.thread}")


@functools.cache
def session() -> Session:
    return Session()
