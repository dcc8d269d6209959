"""Where a launch leaves the range in which the cycle model was compared with timings on chips.

docs/internals/cycle-model.md lists those timings. A part of a launch is named only if it is large enough to matter.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from npu_core import ir, ops
from npu_core.chips import Arch, Pipe, Space, find_chip
from npu_core.pipeline import Site
from npu_debug.profile.records import Profile, StatementTotals

_CUBE_CORES = {Arch.A3: 24, Arch.A5: 32}
_SHORTEST_MICROSECONDS = 10
_SHORTEST_BURST = 128
_LEAST_SHARE = 0.1
_VECTOR_INSTRUCTIONS = frozenset(
    {"add", "sub", "mul", "div", "max", "min", "fma", "abs", "neg", "relu", "exp", "log", "sqrt", "and", "or"}
    | {"cast", "fill", "move", "broadcast", "select", "reduce_sum", "reduce_max", "reduce_min"}
)
"""Those that the timed kernels have, or whose cost pto-isa measured."""
_FACTOR_BITS = 8, 16


def find_unchecked(profile: Profile, sites: Sequence[Site]) -> list[str]:
    """A phrase for each way. `sites` are the statements behind the profile's steps."""
    return [*_of_the_launch(profile), *_of_the_instructions(profile, sites)]


def _of_the_launch(profile: Profile) -> Iterator[str]:
    chip = find_chip(profile.chip)
    if chip.cube_cores != _CUBE_CORES[chip.arch] or chip.name.startswith("Ascend950DT"):
        yield f"no timing is from a chip with the cores and the memory of the {chip.name}"
    if profile.microseconds(profile.modelled_cycles) < _SHORTEST_MICROSECONDS:
        yield f"it takes under {_SHORTEST_MICROSECONDS} us, less than any timed kernel"
    short = sum(burst.gm_bytes for burst in profile.bursts if burst.size < _SHORTEST_BURST)
    if short > _LEAST_SHARE * profile.gm_bytes:
        yield f"{short / profile.gm_bytes:.0%} of its bytes move in bursts under {_SHORTEST_BURST} B"


def _of_the_instructions(profile: Profile, sites: Sequence[Site]) -> Iterator[str]:
    cycles: Counter[str] = Counter()
    names: dict[str, dict[str, None]] = {}
    for site, step in zip(sites, profile.steps, strict=True):
        if step.count and isinstance(site.statement, ir.Call) and (kind := _kind(ops.bind(site.statement), step)):
            cycles[kind] += step.modelled_cycles
            names.setdefault(kind, {})[step.op] = None
    busiest = sum(core.modelled_busy_cycles[profile.busiest_pipe] for core in profile.cores)
    for kind, spent in cycles.most_common():
        if spent > _LEAST_SHARE * busiest:
            yield f"{kind} ({', '.join(names[kind])})"


def _kind(bound: ops.Bound, step: StatementTotals) -> str | None:
    """What sets a call apart from those of the timed kernels, if anything does."""
    if step.op in ("getval", "setval"):
        return "scalar access to GM" if any(window.space is Space.GM for _, window in bound.memory()) else None
    if step.pipe != bound.pipe.value:
        return "instructions that the scalar unit does an element at a time"
    if ir.Threads in bound.instruction.regions:
        return "SIMT threads, whose arithmetic and latency are left out"
    if bound.attributes.get("atomic"):
        return "atomic stores, which count as plain ones"
    for _, window in bound.memory():
        if bound.pipe is Pipe.M and window.space is Space.L0A and window.dtype.bits not in _FACTOR_BITS:
            return f"products of {window.dtype.bits}-bit factors"
    if bound.pipe is Pipe.V and not bound.instruction.regions and step.op not in _VECTOR_INSTRUCTIONS:
        return "vector instructions whose cost is assumed"
    return None
