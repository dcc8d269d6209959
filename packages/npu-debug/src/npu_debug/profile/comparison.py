"""What has changed between two runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from npu_debug.profile import groups
from npu_debug.profile.run import Estimate, Run

_LIKE_SHARES = 0.1


class Totals(NamedTuple):
    calls: int
    modelled_us: float
    gm_bytes: int


class Change(NamedTuple):
    """A side is None if that run lacks the operator or the module."""

    name: str
    arguments: str
    before: Totals | None
    after: Totals | None

    @property
    def gained_us(self) -> float:
        return (self.after.modelled_us if self.after else 0) - (self.before.modelled_us if self.before else 0)


@dataclass(frozen=True)
class Comparison:
    source: str
    """Where the earlier run was read from."""
    total: Change
    peak_memory_bytes: tuple[int | None, int | None]
    operators: list[Change]
    """Those that differ, from the greatest change of time to the least."""
    modules: list[Change]
    notes: list[str]
    """What makes the runs unlike."""


def compare(before: Run, after: Run, source: str) -> Comparison:
    notes = []
    if before.peak_memory_bytes is None:
        notes.append(
            "The earlier profile has version 1, which holds no eager operators, so only kernels are compared. "
            "Its times are from an older cycle model: trust the calls and the bytes."
        )
        after = replace(after, operators=[operator for operator in after.operators if operator.profile])
    if before.chip.name != after.chip.name:
        notes.append(f"The earlier run is for the {before.chip.name}, and this one for the {after.chip.name}.")
    shares = [run.share(run.modelled_us_by(Estimate.ROOFLINE)) for run in (before, after)]
    if abs(shares[0] - shares[1]) > _LIKE_SHARES:
        notes.append(
            f"Rooflines give {shares[0]:.0%} of the earlier time and {shares[1]:.0%} of this one. "
            "They are optimistic, so the comparison favours the run with more eager operators."
        )
    old, new = _by_operator(before), _by_operator(after)
    has_modules = any(origin.module for operator in before.operators for origin in operator.calls)
    merge_layers = groups.has_many_modules(before) or groups.has_many_modules(after)
    # The two runs number their operators apart, so one that is gone must not pass for one of this run.
    labels = {(op.name, op.arguments): f"earlier {label}" for label, op in before.by_time()}
    labels |= {(op.name, op.arguments): label for label, op in after.by_time()}
    operators = _changes(*_paired_by_name(old, new))
    return Comparison(
        source,
        Change("Total", "", _sum(old.values()), _sum(new.values())),
        (before.peak_memory_bytes, after.peak_memory_bytes),
        [change._replace(name=labels[change.name, change.arguments]) for change in operators],
        _changes(_by_module(before, merge_layers), _by_module(after, merge_layers)) if has_modules else [],
        notes,
    )


_Rows = dict[tuple[str, str], Totals]
"""By name and arguments."""


def _by_operator(run: Run) -> _Rows:
    """Kernels with one name and one set of arguments are added up, since nothing says which became which."""
    parts: dict[tuple[str, str], list[Totals]] = {}
    for operator in run.operators:
        totals = Totals(operator.count, operator.total_us, operator.gm_bytes * operator.count)
        parts.setdefault((operator.name, operator.arguments), []).append(totals)
    return {key: _sum(found) for key, found in parts.items()}


def _paired_by_name(old: _Rows, new: _Rows) -> tuple[_Rows, _Rows]:
    """Tuning a kernel often changes its integers. If a name has one row left on each side, those two are a pair."""
    gone, added = ([key for key in rows if key not in others] for rows, others in ((old, new), (new, old)))
    counts = Counter(name for name, _ in gone), Counter(name for name, _ in added)
    successors = {key[0]: key for key in added if counts[0][key[0]] == counts[1][key[0]] == 1}
    return {key if key in new else successors.get(key[0], key): totals for key, totals in old.items()}, new


def _by_module(run: Run, merge_layers: bool) -> _Rows:
    sizes = {label: operator.gm_bytes for label, operator in run.by_time()}
    return {
        (".".join(path), ""): Totals(
            group.calls.total(), group.total_us, sum(sizes[label] * count for label, count in group.calls.items())
        )
        for path, group in groups.by_module(run, merge_layers=merge_layers).items()
    }


def _changes(old: _Rows, new: _Rows) -> list[Change]:
    changes = (Change(*key, old.get(key), new.get(key)) for key in new | old if old.get(key) != new.get(key))
    return sorted(changes, key=lambda change: -abs(change.gained_us))


def _sum(parts: Iterable[Totals]) -> Totals:
    return Totals(*map(sum, zip(Totals(0, 0, 0), *parts, strict=True)))
