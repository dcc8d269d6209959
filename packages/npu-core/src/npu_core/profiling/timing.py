"""What a model says of one kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from npu_core.chips import Chip
from npu_core.diagnostics import Location


class HotSpot(NamedTuple):
    """The line that gives the bottleneck most of its work."""

    place: Location
    share: float


@dataclass(frozen=True)
class Account:
    """The least time that a kernel's work allows, and where the rest goes."""

    chip: Chip
    launch_microseconds: float
    """The launch's own cost, which is part of the modelled time and no part of the least."""
    memory_microseconds: float
    """For each byte that it reads or writes to cross once, at the full rate of device memory."""
    cube_microseconds: float
    """For its products, shared evenly among all cube cores."""
    vector_microseconds: float
    """For its arithmetic in full vectors, shared evenly among all vector cores. Copies and casts do not count."""
    operation_microseconds: float
    """What one addition of two float32 numbers adds to that."""
    gm_bytes: int
    least_gm_bytes: int
    vector_use: float
    """The share of the vector unit's time that goes to elements, and not to fixed costs or to half-empty vectors."""
    bottleneck: str
    """The name of the busiest pipe, or `GM`."""
    hot_spot: HotSpot

    @property
    def least_microseconds(self) -> float:
        return max(self.memory_microseconds, self.cube_microseconds, self.vector_microseconds)


@dataclass(frozen=True)
class Timing:
    """A modelled time. Nothing in it was measured."""

    model: str
    """The model's name, which stands beside the time wherever that is shown."""
    microseconds: float
    block_dim: int
    busy: Mapping[str, Mapping[str, float]]
    """The microseconds for which an average core's pipes work, by the kind of core and then by the pipe's name."""
    account: Account | None = None
