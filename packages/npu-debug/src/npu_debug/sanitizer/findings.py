"""The kinds of finding, and how repeats fold into one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from npu_core.diagnostics import Diagnostic, Severity

HINTS = {
    "GM_OUT_OF_BOUNDS": "check the offsets, and clamp the valid shape of the last tile to what is left of the tensor",
    "TILE_OUT_OF_BOUNDS": "keep each index, and each offset plus its size, within the tile's declared shape",
    "TILE_OVERLAP": "unless the tiles are meant to share memory, give them addresses that are further apart",
    "MISALIGNED_ACCESS": "start tiles at multiples of 32 bytes (512 in L0C), and tensors at multiples of their dtype",
    "UNINITIALIZED_READ": "write those elements first, or use only the ones that were written",
    "PIPE_RACE": "order the two pipes with a flag or a mutex",
    "MISSING_BARRIER": "put a barrier of that pipe between the two",
    "EVENT_OVERFLOW": "let the receiver answer on another id, and wait for that before setting more",
    "CORE_RACE": "order the two cores with a cross-core event or <sync_all>",
    "SHARED_CACHE_LINE": "give each core whole lines of 64 bytes, or collect the values in UB and copy them out"
    "[, or let the cores take turns, each with <dcci> before and after its stores]",
    "STREAM_RACE": "call `reader.wait_stream(writer)` between the two, or wait for an event, or synchronize",
    "UNFINISHED_COPY": "synchronize that stream, or an event recorded after the copy, before the host reads it",
    "THREAD_RACE": "give each thread its own elements, or split the work into two launches",
    "MISSING_MEM_BAR": "put <memory_barrier> between the store and the load",
    "DEADLOCK": "each wait needs one set with the same id, on every path through the kernel",
    "MUTEX_UNLOCK_BEFORE_LOCK": "lock the same id on the same pipe first, or remove this unlock",
    "UNPAIRED_MUTEX_LOCK": "unlock the same id on the same pipe, on every path through the kernel",
    "MUTEX_DOUBLE_LOCK": "unlock it between the two locks, or remove one of them",
    "PHASE_MISMATCH": "open a chain with a plain matmul, accumulate in place, and give a phase to every write and read"
    " of it or to none",
    "PHASE_DEADLOCK": "give the phase Final to the last write of each chain and to its last read, and to no other",
    "SYNC_UNPAIRED_SRC": "wait for it with the same pipes and id, or remove this set",
    "SYNC_UNPAIRED_DST": "set it first with the same pipes and id, or remove this wait",
    "SYNC_EVENT_REUSE": "a flag is one bit: wait for it before setting it again, or use another id",
}
"""What to do about each kind, where the check has nothing more exact to say. `spell_calls` fills in the calls."""


def repeat_note(count: int) -> str:
    return f" (same defect hit {count} times at this location)" if count > 1 else ""


@dataclass(frozen=True, slots=True)
class Finding(Diagnostic):
    """A diagnostic of the sanitizer. It stands for `count` repeats, and describes one of them."""

    count: int = 1

    @classmethod
    def of(cls, diagnostic: Diagnostic, **changes: Any) -> Self:
        return cls(**{field.name: getattr(diagnostic, field.name) for field in fields(diagnostic)} | changes)

    @property
    def identity(self) -> Hashable:
        """What its repeats have in common."""
        places = (self.location, *(other.location for other in self.related))
        lines = tuple(tuple(map(str, place.chain())) for place in places if place is not None)
        return self.kind, self.severity, lines

    def to_json(self) -> dict[str, object]:
        return Diagnostic.to_json(self) | {"count": self.count}

    def render(self) -> str:
        return Diagnostic.render(replace(self, message=self.message + repeat_note(self.count)))


def fold(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for all that differ only in the instruction of a line that made them."""
    folded: dict[Hashable, Finding] = {}
    for finding in findings:
        first = folded.get(finding.identity)
        folded[finding.identity] = finding if first is None else replace(first, count=first.count + finding.count)
    return list(folded.values())


def fold_barrier_warnings(findings: Sequence[Finding]) -> list[Finding]:
    """A kernel that does without barriers between long instructions lacks dozens. One warning lists their lines."""
    alike = [one for one in findings if (one.kind, one.severity) == ("MISSING_BARRIER", Severity.WARNING)]
    if len(alike) < 2:
        return list(findings)
    first, *others = alike
    lines = dict.fromkeys(str(one.location.line) for one in others if one.location)
    summary = replace(first, message=f"{first.message}. More barriers are missing before line {', '.join(lines)}")
    return [summary if one is first else one for one in findings if one not in others]


def tally(severities: Sequence[str]) -> str:
    """Such as "2 errors and 1 warning"."""
    counts = ((severities.count(severity), severity) for severity in (Severity.ERROR, Severity.WARNING))
    parts = [f"1 {severity}" if count == 1 else f"{count} {severity}s" for count, severity in counts if count]
    return " and ".join(parts) or "nothing"
