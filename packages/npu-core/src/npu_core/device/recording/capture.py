"""A capture that is under way: its tasks, the streams that have joined it, and its task groups."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from npu_core.device import observing
from npu_core.device.recording import streams
from npu_core.device.recording.events import Flag
from npu_core.device.recording.tasks import Accesses, StreamId, Task, WeakTensor

_POISON = "aten::empty"
"""The task that poisons a reused block. A chip has none, so it does not count in a task group."""


@dataclass(eq=False)
class TaskGroup:
    """Tasks that an update may replace between replays."""

    stream: StreamId
    tasks: list[Task] = field(default_factory=list)

    def run(self) -> None:
        for task in self.tasks:
            task.run()

    def count(self) -> int:
        return sum(task.name != _POISON for task in self.tasks)


@dataclass
class UpdatableCall:
    """An operator whose arguments `NPUGraph.update` changes. Each replay waits at it for the flag."""

    arguments: dict[str, object]
    flag: Flag


@dataclass
class Recording:
    """What a capture leaves. The order of the capture is a valid one for all its streams, so a replay runs in that."""

    tasks: list[Task] = field(default_factory=list)
    updatable: list[UpdatableCall] = field(default_factory=list)
    reads: list[WeakTensor] = field(default_factory=list)
    writes: list[WeakTensor] = field(default_factory=list)
    on_replay: list[Callable[[], None]] = field(default_factory=list)
    """A replay dispatches no operator, so a profiler that has seen the capture hears of each replay through these."""


class Capture:
    def __init__(self, origin: StreamId, pool: int, error_mode: str, updates_attention: bool) -> None:
        self.origin, self.pool, self.error_mode, self.updates_attention = origin, pool, error_mode, updates_attention
        self.thread = threading.get_ident()
        self.recording = Recording()
        self.events: dict[int, Counter[StreamId]] = {}
        """The clock of its stream at each event's last record."""
        self._clocks: dict[StreamId, Counter[StreamId]] = {}
        """For each stream of the capture, how many steps of every stream come before its next task."""
        self._group: TaskGroup | None = None
        self._has_external_wait = False
        # The observer checks the capture's streams against each other. Nothing runs, so no other stream can race.
        observing.note_order("synchronize_device", [origin.device])
        self._step(origin)

    def add(self, stream: StreamId, task: Task, accesses: Accesses) -> None:
        if self._group is not None and (stream != self._group.stream or task.is_ready):
            raise RuntimeError(f"a task group takes only the kernels of its own stream, not `{task.name}` on {stream}")
        self._step(stream)
        (self._group or self.recording).tasks.append(task)
        self._has_external_wait |= task.is_ready is not None
        if observing.observer is not None:
            observing.note_access(task.name, *stream, *accesses)
            if not self._has_external_wait:  # That wait may be what orders the later tasks with other streams.
                self.recording.reads += map(WeakTensor, accesses.reads)
            self.recording.writes += map(WeakTensor, accesses.writes)

    def record_event(self, event: int, stream: StreamId) -> None:
        self.events[event] = self._clocks[stream].copy()

    def wait_event(self, event: int, stream: StreamId) -> None:
        """A stream that waits for one of the capture's events becomes a part of the capture."""
        self._step(stream)
        self._clocks[stream] |= self.events[event]

    def begin_group(self, stream: StreamId) -> None:
        if self._group is not None:
            raise RuntimeError("a task group is open already. Call graph_task_group_end first.")
        self._group = TaskGroup(stream)

    def end_group(self, stream: StreamId) -> TaskGroup:
        if (group := self._group) is None or group.stream != stream:
            raise RuntimeError(f"{stream} has no open task group. Call graph_task_group_begin first.")
        self._group = None
        self.recording.tasks.append(Task("task group", group.run))
        return group

    def abandon(self) -> None:
        for stream in self._clocks:
            streams.set_recorder(stream, None)
        observing.note_order("synchronize_device", [self.origin.device])

    def finish(self) -> Recording:
        """End the capture, also where it is refused. The checks are those of CANN's `CheckCaptureModelValidity`."""
        self.abandon()
        if self._group is not None:
            raise RuntimeError("the capture ends with an open task group. Call graph_task_group_end first.")
        for stream, clock in self._clocks.items():
            if self._clocks[self.origin][stream] < clock[stream]:
                raise RuntimeError(
                    f"capture model contains a stream that was not joined to the origin stream: {stream}. After its "
                    "last task, call `wait_stream` with it on the stream that began the capture."
                )
        return self.recording

    def _step(self, stream: StreamId) -> None:
        if stream not in self._clocks:
            self._clocks[stream] = Counter()
            streams.set_recorder(stream, self)
        self._clocks[stream][stream] += 1


class GroupUpdate:
    """Records the tasks that take the place of a group's."""

    pool = 0

    def __init__(self, stream: StreamId, group: TaskGroup) -> None:
        self._group, self._new = group, TaskGroup(stream)
        streams.set_recorder(stream, self)

    def add(self, stream: StreamId, task: Task, accesses: Accesses) -> None:
        self._new.tasks.append(task)

    def finish(self) -> None:
        streams.set_recorder(self._new.stream, None)
        if self._new.count() != self._group.count():
            raise RuntimeError(
                f"an update must have as many tasks as its task group, which has {self._group.count()}, but this one "
                f"has {self._new.count()}: {', '.join(task.name for task in self._new.tasks)}"
            )
        streams.give(self._new.stream, Task("task update", lambda: setattr(self._group, "tasks", self._new.tasks)))


def capture_of(stream: StreamId) -> Capture | None:
    return recorder if isinstance(recorder := streams.recorders.get(stream), Capture) else None


def all_captures() -> set[Capture]:
    return {recorder for recorder in list(streams.recorders.values()) if isinstance(recorder, Capture)}
