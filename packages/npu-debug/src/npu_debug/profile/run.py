"""The profile of a whole script: every operator, and where it was called."""

from __future__ import annotations

import enum
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from npu_core.chips import Chip
from npu_core.profiling.origins import Origin
from npu_debug.profile.records import Profile

_NAME_WIDTH = 50
_HASH = re.compile(r"_[0-9a-f]{32}$")


class Estimate(enum.StrEnum):
    """Where a time comes from. Neither kind is measured."""

    CYCLE_MODEL = "cycle model"
    ROOFLINE = "roofline"


@dataclass(frozen=True)
class Operator:
    """A kernel or an eager operator, with one set of shapes. The figures are those of one call."""

    name: str
    arguments: str
    estimate: Estimate
    modelled_us: float
    modelled_bottleneck: str
    gm_bytes: int
    least_memory_us: float = 0
    """For each byte to cross once, at the full rate of device memory."""
    least_arithmetic_us: float = 0
    """For its arithmetic, at the full rate of all cores."""
    profile: Profile | None = None
    """Only the cycle model gives one."""
    calls: Counter[Origin] = field(default_factory=Counter)

    @property
    def count(self) -> int:
        return self.calls.total()

    @property
    def total_us(self) -> float:
        return self.modelled_us * self.count


@dataclass(frozen=True)
class Run:
    chip: Chip
    operators: Sequence[Operator]
    """In the order of their first calls, which an edit of the script changes less than it does their times."""
    peak_memory_bytes: int | None
    """Of the fullest device. A run without it is from version 1 of `profile.json`, and has no eager operators."""

    @property
    def modelled_us(self) -> float:
        """Each operator starts when the one before it has ended."""
        return sum(operator.total_us for operator in self.operators)

    def modelled_us_by(self, estimate: Estimate) -> float:
        return sum(operator.total_us for operator in self.operators if operator.estimate is estimate)

    def share(self, microseconds: float) -> float:
        return microseconds / self.modelled_us if microseconds else 0.0

    def by_time(self) -> list[tuple[str, Operator]]:
        """Each operator with a short name that no other has, from the most modelled time to the least."""
        labels = _distinct_labels([operator.name for operator in self.operators])
        return sorted(zip(labels, self.operators, strict=True), key=lambda pair: -pair[1].total_us)

    def kernels(self) -> list[tuple[str, Profile, int]]:
        """Those of `by_time` that the cycle model has seen, each with the number of its launches."""
        return [(label, operator.profile, operator.count) for label, operator in self.by_time() if operator.profile]


def caveats(run: Run) -> list[str]:
    """What a reader of the total must know."""
    notes = ["Copies to and from the host, collectives and the host's own time are not in the total."]
    if run.modelled_us_by(Estimate.ROOFLINE):
        notes.append("A roofline is optimistic: it moves each tensor once, and works at the chip's peak rates.")
    if others := sorted({profile.chip for _, profile, _ in run.kernels()} - {run.chip.name}):
        notes.append(f"The script changed its chip: the total also holds times on the {' and the '.join(others)}.")
    return notes


def _distinct_labels(names: Sequence[str]) -> list[str]:
    """Each name without its hash, cut to the width of a table, and numbered if others then read the same."""
    short = [_HASH.sub("", name) for name in names]
    short = [name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 3]}..." for name in short]
    totals, seen, labels = Counter(short), Counter[str](), []
    for name in short:
        seen[name] += 1
        labels.append(name if totals[name] == 1 else f"{name} #{seen[name]}")
    return labels
