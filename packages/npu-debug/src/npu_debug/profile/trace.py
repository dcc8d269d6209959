"""Modelled timelines in the Trace Event Format, which Perfetto opens."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

from npu_core.chips import Pipe
from npu_debug.profile.records import PIPES, Profile

_EVENT_LIMIT = 500_000


def trace(profiles: Sequence[Profile]) -> bytes:
    """The file, with a process for each kernel, and a thread for each pipe of each core. Waits have arrows."""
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
    events, waits = list(profile.events), list(profile.waits())

    def pipe_of(lane: int, index: int) -> tuple[int, str]:
        pipe = profile.steps[index].pipe
        return lane, pipe if pipe in PIPES else Pipe.S.value

    def line_of(index: int) -> str:
        return f"{profile.steps[index].file}:{profile.steps[index].line}"

    def time(cycles: int) -> int:
        """In whole nanoseconds, because Perfetto drops a slice that rounding makes overlap the one before."""
        return round(1000 * profile.microseconds(cycles))

    def span(pipe: tuple[int, str], start: int, length: int) -> dict[str, Any]:
        times = {"ts": time(start) / 1000, "dur": (time(start + length) - time(start)) / 1000}
        return {"ph": "X", "pid": process, "tid": threads[pipe], **times}

    used = {pipe_of(lane, index) for lane, index, _, _ in events} | {(wait.lane, wait.pipe) for wait in waits}
    threads = {pipe: process * 1000 + number for number, pipe in enumerate(sorted(used))}
    names = {(lane, pipe): f"{labels[lane]} {pipe}" for lane, pipe in used}
    for pipe, thread in threads.items():
        yield {"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": {"name": names[pipe]}}
    for lane, index, start, length in events:
        step = {"name": profile.steps[index].op, "args": {"line": line_of(index)}}
        yield span(pipe_of(lane, index), start, length) | step
    for number, wait in enumerate(waits):
        waiting, cause = (wait.lane, wait.pipe), pipe_of(wait.cause_lane, wait.cause_step)
        awaited = f"{profile.steps[wait.cause_step].op} on {names[cause]}, {line_of(wait.cause_step)}"
        details = {"line": line_of(wait.step), "waits for": awaited}
        yield span(waiting, wait.start, wait.length) | {"name": f"wait for {cause[1]}", "cat": "wait", "args": details}
        # An arrow joins the slices that enclose its ends. Both of these end with the wait.
        last = max(time(wait.start + wait.length) - 1, time(wait.start)) / 1000
        arrow = {"name": "wait", "cat": "wait", "id": process << 32 | number, "pid": process, "ts": last}
        yield arrow | {"ph": "s", "tid": threads[cause]}
        yield arrow | {"ph": "f", "bp": "e", "tid": threads[waiting]}
