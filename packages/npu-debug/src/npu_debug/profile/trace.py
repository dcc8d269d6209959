"""Modelled timelines in the Trace Event Format, which Perfetto opens."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

from npu_debug.profile.records import Profile

_EVENT_LIMIT = 500_000


def trace(profiles: Sequence[Profile]) -> bytes:
    """The file, with a process for each kernel, and a thread for each pipe of each core."""
    head = {"displayTimeUnit": "ns", "otherData": {"times": "modelled, not measured"}, "traceEvents": []}
    text, count = io.BytesIO(), 0
    text.write(json.dumps(head).removesuffix("]}").encode())
    # Events take several times the memory of their text, so they are written out a kernel at a time.
    for number, profile in enumerate(profiles, 1):
        if count >= _EVENT_LIMIT:
            break
        events = list(_events(number, profile))
        text.write(((", " if count else "") + json.dumps(events)[1:-1]).encode())
        count += len(events)
    text.write(b"]}\n")
    return text.getvalue()


def _events(process: int, profile: Profile) -> Iterator[dict[str, Any]]:
    cut = f", without its last {profile.events_dropped} instructions" if profile.events_dropped else ""
    title = f"{profile.kernel}({profile.arguments}), modelled{cut}"
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}}
    labels = {
        core.lane: f"{unit} core {number}"
        for unit in ("cube", "vector")
        for number, core in enumerate(profile.cores_of(unit))
    }
    pipes = [(lane, profile.steps[index].pipe) for lane, index, _, _ in profile.events]
    threads = {key: process * 1000 + number for number, key in enumerate(sorted(set(pipes)))}
    for (lane, pipe), thread in threads.items():
        name = {"name": f"{labels[lane]} {pipe}"}
        yield {"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": name}
    ends: dict[int, int] = {}
    for key, (_, index, start, length) in zip(pipes, profile.events, strict=True):
        step, thread = profile.steps[index], threads[key]
        # In whole nanoseconds, because Perfetto drops a slice that rounding makes overlap the one before.
        begin = max(round(1000 * profile.microseconds(start)), ends.get(thread, 0))
        ends[thread] = max(round(1000 * profile.microseconds(start + length)), begin)
        times = {"ts": begin / 1000, "dur": (ends[thread] - begin) / 1000}
        place = {"line": f"{step.file}:{step.line}"}
        yield {"ph": "X", "name": step.op, "pid": process, "tid": thread, **times, "args": place}
