"""The profile of one launch."""

from __future__ import annotations

import dataclasses
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from npu_core.chips import Pipe, find_chip

DEVICE_MEMORY = "GM"
"""Stands for a pipe where the bottleneck is device memory itself."""
PIPES = tuple(pipe.value for pipe in Pipe if pipe is not Pipe.ALL)


@dataclass(frozen=True)
class StatementTotals:
    """One statement of the kernel, summed over all cores. Sync and control flow are not counted."""

    op: str
    pipe: str
    file: str
    line: int
    count: int
    gm_bytes: int
    modelled_cycles: int
    modelled_least_cycles: int = dataclasses.field(default=0, compare=False)
    """What its elements alone take: without fixed costs, and with every vector full. It is not saved."""


@dataclass(frozen=True)
class Core:
    """One of the chip's cores that did work."""

    lane: int
    unit: str
    modelled_busy_cycles: dict[str, int]
    """The cycles of each pipe, by its name."""


@dataclass(frozen=True)
class TileUse:
    """The bytes that a tile's instructions touched."""

    name: str
    space: str
    begin: int
    end: int
    line: int
    first_step: int | None = None
    last_step: int | None = None
    """Its lifetime in the order of the program, as indices of `steps`. Version 1 of `profile.json` has none."""


@dataclass(frozen=True)
class Burst:
    """Runs of neighbouring bytes in GM that have at least `size` bytes, and fewer than twice that."""

    size: int
    count: int
    gm_bytes: int


class Wait(NamedTuple):
    """A pipe stands still, at a sync or a unit flag, until an instruction has ended. Where `S` waits, the core does."""

    lane: int
    pipe: str
    step: int
    """The statement at which it waits, as an index of `steps`."""
    start: int
    length: int
    cause_lane: int
    cause_step: int
    """The instruction that it waits for, which ends at `start + length`. That step names its pipe and its line."""


@dataclass(frozen=True)
class Profile:
    """Counts are exact. Whatever has `modelled` in its name comes from the cycle model, and was measured nowhere."""

    kernel: str
    arguments: str
    chip: str
    block_dim: int
    gm_bytes_read: int
    gm_bytes_written: int
    least_gm_bytes: int
    """The distinct bytes of the arguments that were read, plus those that were written."""
    bursts: list[Burst]
    cores: list[Core]
    tiles: list[TileUse]
    steps: list[StatementTotals]
    modelled_timeline_cycles: int
    events: Iterable[Sequence[int]]
    """The modelled timeline: a core's lane, an index of `steps`, and the first cycle and the length."""
    events_dropped: int
    packed_waits: Iterable[Sequence[int]] = ()
    """The fields of each `Wait`, with an index of `PIPES` for the pipe. They end where `events` do."""
    modelled_memory_cycles: int = 0
    """What the L2 cache and device memory need for the traffic of all cores. The timeline knows nothing of that."""
    modelled_contention_cycles: int = 0
    """What the launch takes beyond the longer of that and the timeline, because cores queue for memory."""
    modelled_launch_cycles: int = 0
    """The launch's own cost, which lies outside the timeline."""
    unchecked: list[str] = dataclasses.field(default_factory=list)
    """Where the launch leaves the range in which the model was checked against chips, as a phrase for each way."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Profile:
        """Takes what `to_json` gives, or a kernel of `profile.json`, which has no events."""
        kinds = {"bursts": Burst, "cores": Core, "tiles": TileUse, "steps": StatementTotals}
        parts: dict[str, Any] = {name: [kind(**one) for one in fields[name]] for name, kind in kinds.items()}
        no_events: dict[str, Any] = {"events": [], "packed_waits": []}
        no_events["events_dropped"] = sum(step.count for step in parts["steps"])
        given = no_events | fields | parts
        return cls(**{field.name: given[field.name] for field in dataclasses.fields(cls) if field.name in given})

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(dataclasses.replace(self, events=[], packed_waits=[]))
        for step in fields["steps"]:
            del step["modelled_least_cycles"]
        return fields | {"events": self.events, "packed_waits": self.packed_waits}

    def waits(self) -> Iterator[Wait]:
        return (Wait(lane, PIPES[pipe], *rest) for lane, pipe, *rest in self.packed_waits)

    @property
    def gm_bytes(self) -> int:
        return self.gm_bytes_read + self.gm_bytes_written

    def cores_of(self, unit: str) -> list[Core]:
        return [core for core in self.cores if core.unit == unit]

    @property
    def balance(self) -> float:
        """The mean work of the cores that were used, as a share of the busiest one's, on the busiest pipe."""
        pipe = self.busiest_pipe
        unit = max(self.cores, key=lambda core: core.modelled_busy_cycles[pipe]).unit if self.cores else ""
        loads = [core.modelled_busy_cycles[pipe] for core in self.cores_of(unit)]
        return statistics.mean(loads) / max(loads) if any(loads) else 1.0

    def bytes_used(self, space: str) -> int:
        used = reached = 0
        for begin, end in sorted((tile.begin, tile.end) for tile in self.tiles if tile.space == space):
            used, reached = used + max(0, end - max(begin, reached)), max(reached, end)
        return used

    def modelled_busy_cycles(self, pipe: str) -> int:
        """On the core where that pipe has most to do."""
        return max((core.modelled_busy_cycles[pipe] for core in self.cores), default=0)

    @property
    def busiest_pipe(self) -> str:
        return max(PIPES, key=self.modelled_busy_cycles)

    @property
    def _memory_cycles(self) -> int:
        chip = find_chip(self.chip)
        # Device memory delivers no more than this, however many cores ask.
        least = round(self.least_gm_bytes / (chip.gm_bytes_per_cycle * chip.cube_cores))
        return max(least, self.modelled_memory_cycles)

    @property
    def modelled_cycles(self) -> int:
        work = max(self.modelled_timeline_cycles, self._memory_cycles)
        return self.modelled_launch_cycles + work + self.modelled_contention_cycles

    @property
    def modelled_bottleneck(self) -> str:
        return DEVICE_MEMORY if self._memory_cycles > self.modelled_timeline_cycles else self.busiest_pipe

    def microseconds(self, cycles: float) -> float:
        return cycles / find_chip(self.chip).clock_mhz

    def causes(self) -> list[tuple[tuple[str, int], list[str], float]]:
        """The lines behind the bottleneck, worst first: each one's place, its instructions, and its share."""
        bottleneck = self.modelled_bottleneck
        weights: Counter[tuple[str, int]] = Counter()
        names: dict[tuple[str, int], dict[str, None]] = {}
        for step in self.steps:
            on_pipe = step.modelled_cycles if step.pipe == bottleneck else 0
            if weight := step.gm_bytes if bottleneck == DEVICE_MEMORY else on_pipe:
                weights[step.file, step.line] += weight
                names.setdefault((step.file, step.line), {})[step.op] = None
        return [(place, list(names[place]), weight / weights.total()) for place, weight in weights.most_common()]
