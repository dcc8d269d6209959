"""How a front end's autotuner offers its configurations, and learns which one to use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npu_core import plugins
from npu_core.diagnostics import Location
from npu_core.errors import MemoryOverflowError, NpuError

__all__ = ["Search", "choose"]


@dataclass(frozen=True)
class Search:
    """The configurations that one autotuner has for one set of arguments."""

    function: str
    """The name of the function that is tuned."""
    location: Location | None
    key: str
    """The arguments that the choice is for, such as `M=1024, N=512`. It must be the same in each run of a script."""
    configs: Sequence[Mapping[str, Any]]
    """The keyword values of each configuration."""
    build: Callable[[int], object]
    """Builds the kernel of the configuration with this index, and does not launch it."""
    benchmark: Callable[[int], object] | None = None
    """For an autotuner that has inputs of its own: launches that kernel on them once, and raises if a check fails.

    One that is called with the script's tensors leaves it out, since the script's launch follows the choice.
    """


def choose(search: Search) -> int:
    """The index of the configuration to use. Ask once for each key, and keep the answer.

    Time on the simulator says nothing of a chip. So unless a plugin chooses, as that of `npu tune` does, it is the
    first configuration that fits the chip's memories. If none does, the first one's error is raised.
    """
    if not search.configs:
        raise NpuError(f"the autotuner of `{search.function}` has no configuration", location=search.location)
    chosen: int | None = plugins.manager().hook.npu_autotune(search=search)
    return first_that_fits(search) if chosen is None else chosen


def first_that_fits(search: Search) -> int:
    overflows = []
    for index in range(len(search.configs)):
        try:
            search.build(index)
        except MemoryOverflowError as overflow:
            overflows.append(overflow)
        else:
            return index
    raise overflows[0]
