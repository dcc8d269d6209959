"""What one cycle of the profiler has collected. Times are in microseconds."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from npu_core.profiling.timing import Timing


class Operand(NamedTuple):
    shape: list[int]
    dtype: str
    format: str


@dataclass
class Event:
    """A span on the host. Its times are those of the simulator's own run."""

    name: str
    category: str
    thread: int
    start: float
    end: float
    parent: int | None = None
    """An index among the events."""
    shapes: str = ""
    stack: list[str] = field(default_factory=list)


@dataclass
class Task:
    """A kernel on the device."""

    name: str
    type: str
    device: int
    stream: int
    event: int
    step: int | None
    start: float
    """A device runs its tasks back to back, since the simulator cannot know when a real host would give them."""
    timing: Timing
    inputs: list[Operand]
    outputs: list[Operand]

    @property
    def duration(self) -> float:
        return max(round(self.timing.microseconds, 3), 0.001)  # Scripts take a time of 0 for a failure.

    @property
    def core(self) -> str:
        units = set(self.timing.busy)
        return "MIX_AIC" if len(units) > 1 else "AI_CORE" if units == {"cube"} else "AI_VECTOR_CORE"

    @property
    def source(self) -> str:
        return f"modelled ({self.timing.model})"


@dataclass
class Allocation:
    """The result of a kernel, and the device's totals after it, in bytes."""

    name: str
    device: int
    size: int
    start: float
    allocated: int
    reserved: int
    end: float | None = None


@dataclass
class Records:
    chip: str
    options: dict[str, Any]
    """The profiler's arguments, and those of its experimental configuration."""
    events: list[Event] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {"version": 1, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Records:
        tasks = [
            task
            | {"timing": Timing(**task["timing"])}
            | {side: [Operand(*operand) for operand in task[side]] for side in ("inputs", "outputs")}
            for task in fields["tasks"]
        ]
        return cls(
            fields["chip"],
            fields["options"],
            [Event(**event) for event in fields["events"]],
            [Task(**task) for task in tasks],
            [Allocation(**allocation) for allocation in fields["allocations"]],
        )

    def own_times(self) -> tuple[list[float], list[float]]:
        """For each event, its time on the host without its children's, and the time of its own tasks."""
        host, device = [event.end - event.start for event in self.events], [0.0] * len(self.events)
        for event in self.events:
            if event.parent is not None:
                host[event.parent] -= event.end - event.start
        for task in self.tasks:
            device[task.event] += task.duration
        return [max(time, 0) for time in host], device
