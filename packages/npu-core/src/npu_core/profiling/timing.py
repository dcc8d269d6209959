"""What a model says of one kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """A modelled time. Nothing in it was measured."""

    model: str
    """The model's name, which stands beside the time wherever that is shown."""
    microseconds: float
    block_dim: int
    busy: Mapping[str, Mapping[str, float]]
    """The microseconds for which an average core's pipes work, by the kind of core and then by the pipe's name."""
