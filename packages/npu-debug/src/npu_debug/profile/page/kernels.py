"""What the page shows of one kernel: its figures, its source, a part of its timeline, and its tiles."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from npu_core.chips import SUBBLOCKS, Space, find_chip
from npu_debug.profile import table
from npu_debug.profile.records import PIPES, Profile, StatementTotals, Wait

_CONTEXT_LINES, _LONGEST_GAP = 2, 16
"""The lines that stand around one with work, and the most without work that stand between two such."""
_WAITS_LISTED = 6


def kernel_data(profile: Profile, instruction_limit: int) -> dict[str, Any]:
    places = list(dict.fromkeys(table.place(step.file, step.line) for step in profile.steps))
    numbers = {place: number for number, place in enumerate(places)}
    memories = find_chip(profile.chip).memory
    return {
        "time_parts": table.time_parts(profile).replace(" us", " µs"),
        "facts": {"Cores": f"{table.cores_used(profile)}; balance {profile.balance:.0%}", **table.facts(profile)},
        "pipes": [
            (pipe, busy / profile.modelled_cycles) for pipe in PIPES if (busy := profile.modelled_busy_cycles(pipe))
        ],
        "places": places,
        "steps": [(step.op, step.pipe, numbers[table.place(step.file, step.line)]) for step in profile.steps],
        "sources": _sources(profile),
        "instructions": _instructions(profile),
        "timeline": _timeline(profile, instruction_limit),
        "memories": [_memory(profile, space, size) for space, size in memories.items() if profile.bytes_used(space)],
    }


def _times(profile: Profile, steps: Sequence[StatementTotals]) -> dict[str, float]:
    """The microseconds of some statements on each pipe, as the mean over the cores that use that pipe."""
    cycles: Counter[str] = Counter()
    for step in steps:
        cycles[step.pipe] += step.modelled_cycles
    cores = {pipe: sum(1 for core in profile.cores if core.modelled_busy_cycles.get(pipe)) for pipe in cycles}
    return {pipe: profile.microseconds(total / (cores[pipe] or 1)) for pipe, total in cycles.items()}


def _instructions(profile: Profile) -> list[dict[str, Any]]:
    kinds: defaultdict[tuple[str, str], list[StatementTotals]] = defaultdict(list)
    for step in profile.steps:
        if step.count:
            kinds[step.op, step.pipe].append(step)
    rows: list[dict[str, Any]] = [
        {
            "op": op,
            "pipe": pipe,
            "count": sum(step.count for step in steps),
            "modelled_us": _times(profile, steps)[pipe],
        }
        for (op, pipe), steps in kinds.items()
    ]
    return sorted(rows, key=lambda row: -row["modelled_us"])


def _sources(profile: Profile) -> list[dict[str, Any]]:
    """For each file, the lines with work and those around them."""
    files: defaultdict[str, defaultdict[int, list[StatementTotals]]] = defaultdict(lambda: defaultdict(list))
    for step in profile.steps:
        if step.count:
            files[step.file][step.line].append(step)

    def row(file: str, line: int, steps: Sequence[StatementTotals]) -> dict[str, Any]:
        work = {"times": [*_times(profile, steps).items()], "ops": [*dict.fromkeys(step.op for step in steps)]}
        return {"line": line, "text": table.source_line(file, line), **work}

    return [
        {"file": table.short_path(file), "rows": [row(file, n, lines.get(n, ())) for n in _with_context(sorted(lines))]}
        for file, lines in files.items()
    ]


def _with_context(lines: Sequence[int]) -> list[int]:
    shown = set(lines)
    for line, following in zip(lines, (*lines[1:], None), strict=True):
        end = following if following and following - line <= _LONGEST_GAP else line + 1
        shown.update(range(max(line - _CONTEXT_LINES, 1), end))
    return sorted(shown)


def _timeline(profile: Profile, limit: int) -> dict[str, Any]:
    """The first instructions of the core that ends last, and of those that it works with. Other cores look alike."""
    events, waits = list(profile.events), list(profile.waits())
    lanes = _lanes_shown(events, waits)
    events = sorted((event for event in events if event[0] in lanes), key=lambda event: event[2])
    waits = [wait for wait in waits if wait.lane in lanes]
    end = events[limit][2] if len(events) > limit else max((start + length for *_, start, length in events), default=0)
    totals: Counter[tuple[int, str, int, int, int]] = Counter()
    for wait in waits:
        totals[wait.lane, wait.pipe, wait.step, wait.cause_lane, wait.cause_step] += wait.length
    names = {
        core.lane: f"{unit} core {number}"
        for unit in ("cube", "vector")
        for number, core in enumerate(profile.cores_of(unit))
    }
    return {
        "cycle_us": profile.microseconds(1),
        "cores": {lane: names.get(lane, "an idle core") for lane in lanes | {wait.cause_lane for wait in waits}},
        "core_count": len(profile.cores),
        "end": end,
        "whole_end": profile.modelled_timeline_cycles,
        "events": events[:limit],
        "waits": [wait for wait in waits if wait.start < end][:limit],
        "longest_waits": [(*key, cycles) for key, cycles in totals.most_common(_WAITS_LISTED)],
    }


def _lanes_shown(events: Sequence[Sequence[int]], waits: Sequence[Wait]) -> set[int]:
    """At most the cores of one block: a cube core and its vector cores."""
    if not events:
        return set()
    lanes = {max(events, key=lambda event: (event[2] + event[3], -event[0]))[0]}
    pairs = Counter(frozenset((wait.lane, wait.cause_lane)) for wait in waits if wait.lane != wait.cause_lane)
    for _ in range(SUBBLOCKS):
        lanes |= next((pair for pair, _ in pairs.most_common() if len(pair & lanes) == 1), frozenset())
    return lanes


def _memory(profile: Profile, space: Space, capacity: int) -> dict[str, Any]:
    """Its axis has only the statements that ran, so that a branch which was not taken leaves no gap."""
    tiles = [(tile, tile.first_step or 0, tile.last_step or 0) for tile in profile.tiles if tile.space == space]
    ends = {step for _, first, last in tiles for step in (first, last)}
    steps = sorted(ends.union(step for step in range(min(ends), max(ends)) if profile.steps[step].count))
    return {
        "space": space.name,
        "capacity": capacity,
        "used": profile.bytes_used(space),
        "steps": steps,
        "tiles": [
            (tile.name, tile.begin, tile.end, steps.index(first), steps.index(last)) for tile, first, last in tiles
        ],
    }
