"""Records the tiles and scalars after chosen lines of kernels, and compares them with a reference."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from npu_core import ir
from npu_core.diagnostics import Location
from npu_core.ops.breakpoints import MarkKind
from npu_debug.compare import Comparison, compare
from npu_debug.debugger.build import Mark
from npu_debug.debugger.errors import RecordingError
from npu_debug.debugger.switches import RECORD, Line, as_setting, real_path
from npu_debug.debugger.values import StoppedCore, is_in_gm


@dataclass(frozen=True)
class Snapshot:
    """The values on one core after one run of a line. `snapshot[name]` gives one."""

    kernel: str
    location: Location
    unit: str
    core: int
    block_idx: int
    subblock_idx: int
    thread: int | None
    values: Mapping[str, Any] = field(repr=False)
    """By the user's names. In a helper, its callers' variables are there too, unless it has some of the same name."""

    @property
    def line(self) -> int:
        return self.location.line

    def __getitem__(self, name: str) -> Any:
        if name not in self.values:
            hint = f"it has {', '.join(self.values) or 'none'}. A tensor in GM is recorded only if `names` has it"
            raise RecordingError(f"the snapshot has no `{name}`", hint=hint, location=self.location)
        if isinstance(value := self.values[name], ir.Absent):
            message = f"`{name}` has no value on {self.unit} core {self.core}: {value.reason}"
            raise RecordingError(message, hint="choose snapshots by their `unit`", location=self.location)
        return value


@dataclass(frozen=True)
class Verdict:
    """The outcome of `Recording.compare`. It is true when all values match, and prints as a report."""

    compared: int
    """How many snapshots were compared, up to the first that differs."""
    snapshot: Snapshot | None = None
    """The first that differs."""
    comparison: Comparison | None = None

    @property
    def ok(self) -> bool:
        return self.snapshot is None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if (at := self.snapshot) is None:
            return f"All {self.compared} snapshots match."
        scalars = ", ".join(f"{name} = {value}" for name, value in at.values.items() if type(value) is int)
        heading = f"The first difference is after {at.location}, in kernel `{at.kernel}` on {at.unit} core {at.core}"
        where = [f"  with {scalars}"] if scalars else []
        return "\n".join([heading, *at.location.excerpt()[:1], *where, str(self.comparison)])

    __repr__ = __str__


class Recording(Sequence[Snapshot]):
    """The snapshots in the order in which they were taken: launch after launch, and for each core in its own order."""

    def __init__(self, lines: Sequence[Line], names: Collection[str] | None, cores: Collection[int] | None) -> None:
        self.lines, self._names, self._cores = lines, names, cores
        self.unmet = set(lines)
        """The lines that no kernel has had so far."""
        self._snapshots: list[Snapshot] = []

    def __len__(self) -> int:
        return len(self._snapshots)

    def __getitem__(self, index: Any) -> Any:
        return self._snapshots[index]

    def lines_at(self, mark: Mark) -> list[Line]:
        is_after = mark.kind is not MarkKind.BEFORE
        return [line for line in self.lines if is_after and line.is_in(mark.location.file, mark.lines)]

    def take(self, kernel: str, core: StoppedCore) -> None:
        if not self.lines_at(core.mark) or (self._cores is not None and core.position.number not in self._cores):
            return
        shown = {name: value for names in reversed(core.mark.scopes.frames) for name, value in names.items()}
        names = [name for name in shown if (not is_in_gm(shown[name]) if self._names is None else name in self._names)]
        values = {name: _lasting(core.value(shown[name])) for name in names}
        self._snapshots.append(Snapshot(kernel, core.mark.location, **core.identity(), values=values))

    def compare(self, reference: Callable[[Snapshot], Mapping[str, Any] | None], **tolerances: Any) -> Verdict:
        """Find the first snapshot that differs from what `reference` gives for it: values by name, or None to skip it.

        `rtol`, `atol` and `equal_nan` are those of `npu_debug.compare.compare`.
        """
        compared = 0
        for snapshot in self:
            if expected := reference(snapshot):
                compared += 1
                if not (result := compare({name: snapshot[name] for name in expected}, dict(expected), **tolerances)):
                    return Verdict(compared, snapshot, result)
        if not compared:
            hint = "the reference must return values for some snapshot" if self else "no core has come to the lines"
            raise RecordingError("nothing was compared", hint=hint)
        return Verdict(compared)


def _lasting(value: Any) -> Any:
    """A tensor in GM is a view of memory that the kernel goes on to write."""
    if type(value) is tuple:
        return tuple(map(_lasting, value))
    return value.clone() if isinstance(value, torch.Tensor) else value


recordings: list[Recording] = []
"""Those whose `with` blocks are open."""


def record(
    *lines: int | str, names: Collection[str] | None = None, cores: Collection[int] | None = None
) -> contextlib.AbstractContextManager[Recording]:
    """Within a `with` block, take a snapshot each time that a core has run one of `lines` of a kernel.

    A line is `"FILE:LINE"`, or a number in the caller's file. Without `names`, a snapshot has all tiles and scalars.
    `cores` limits it to the cores with these numbers.
    """
    caller = inspect.stack(0)[1].filename
    if not lines:
        raise RecordingError("`record` needs a line", hint='give it "FILE:LINE", or a number in this file')
    chosen = [names] if isinstance(names, str) else names
    return _recording(Recording([_line(line, caller) for line in lines], chosen, cores))


def _line(given: int | str, caller: str) -> Line:
    with contextlib.suppress(ValueError):
        line = Line.parse(f"{real_path(caller)}:{given}" if isinstance(given, int) else str(given))
        if line.condition is None:
            return line
    raise RecordingError(f"{given!r} is not a line", hint='give "FILE:LINE", or a number in this file')


@contextlib.contextmanager
def _recording(recording: Recording) -> Iterator[Recording]:
    recordings.append(recording)
    _announce()
    try:
        yield recording
    finally:
        recordings.remove(recording)
        _announce()
    for line in sorted(recording.unmet):
        raise RecordingError(
            f"no kernel that was launched in the `with` block has a statement at {line}",
            hint="check the file and the line. A branch that is decided at compile time leaves no statement",
        )


def _announce() -> None:
    """Front ends build their kernels again when a setting changes, and so mark the lines."""
    if lines := [line for recording in recordings for line in recording.lines]:
        os.environ[RECORD.variable] = as_setting(lines)
    else:
        os.environ.pop(RECORD.variable, None)
