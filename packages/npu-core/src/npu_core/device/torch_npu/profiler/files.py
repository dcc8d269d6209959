"""Writes a profile: its folder, its trace and its stacks."""

from __future__ import annotations

import csv
import datetime
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from npu_core.base.logs import log
from npu_core.device.torch_npu.profiler.experimental_config import ProfilerLevel
from npu_core.device.torch_npu.profiler.records import Records
from npu_core.device.torch_npu.profiler.tables import tables

RECORDS = Path("FRAMEWORK", "records.json")
"""Where a profile's folder keeps what `analyse` needs."""
_OUTPUT = "ASCEND_PROFILER_OUTPUT"


def save(records: Records, metadata: dict[str, Any], root: Path, worker: str | None) -> Path:
    """Make a profile's folder under `root`, named as torch_npu names it."""
    root.mkdir(parents=True, exist_ok=True)
    moment = datetime.datetime.now()
    while (folder := root / _folder_name(worker, moment)).exists():
        moment += datetime.timedelta(milliseconds=1)
    (folder / RECORDS).parent.mkdir(parents=True)
    rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else os.environ.get("RANK")
    info = {"config": records.options, "chip": records.chip, "device_times": "modelled"}
    _write_json(folder / RECORDS, records.to_json())
    _write_json(folder / "profiler_metadata.json", metadata)
    if rank is None:
        _write_json(folder / "profiler_info.json", info)
    else:
        _write_json(folder / f"profiler_info_{rank}.json", info | {"rank_id": rank})
    return folder


def write_results(records: Records, folder: Path) -> None:
    (output := folder / _OUTPUT).mkdir(exist_ok=True)
    for name, rows in tables(records).items():
        with (output / name).open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(rows[0])
            writer.writerows(
                [round(cell, 3) if isinstance(cell, float) else cell for cell in row.values()] for row in rows
            )
    write_trace(records, output / "trace_view.json")


def write_trace(records: Records, path: Path) -> None:
    _write_json(path, list(_trace_events(records)))
    log.info(f"The profile is in {path.parent}. Its device times are modelled for the {records.chip}, not measured.")


def write_stacks(records: Records, path: Path, on_device: bool) -> None:
    """A line for each operator: its stack, outermost first, and its microseconds. Flame graphs are drawn from these."""
    times = zip(records.events, records.own_times()[on_device], strict=True)
    lines = [
        f"{';'.join(reversed(event.stack))} {max(round(time), 1)}\n" for event, time in times if event.stack and time
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(lines), encoding="utf-8")


def _trace_events(records: Records) -> Iterator[dict[str, Any]]:
    options, host = records.options, 0
    yield from _process(host, "Python", "times of the simulator's own run")
    for event in records.events:
        if "CPU" in options["activities"] or event.category == "mstx":
            facts = {"Input Dims": event.shapes, "Call stack": ";\n".join(event.stack)}
            span = _span(event.name, host, event.thread, event.start, event.end - event.start)
            yield span | {"cat": event.category, "args": {name: text for name, text in facts.items() if text}}
    if "NPU" not in options["activities"] or options["profiler_level"] == ProfilerLevel.Level_none:
        return
    for device in sorted({task.device for task in records.tasks}):
        yield from _process(1 + device, "Ascend Hardware", f"NPU {device}, times modelled for the {records.chip}")
    for number, task in enumerate(records.tasks):
        args = {"Task Type": task.core, "Task Id": number, "Time Source": task.source}
        yield _span(task.name, 1 + task.device, task.stream, task.start, task.duration) | {"args": args}


def _process(pid: int, name: str, label: str) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
    yield {"ph": "M", "name": "process_labels", "pid": pid, "tid": 0, "args": {"labels": label}}


def _span(name: str, pid: int, tid: int, start: float, duration: float) -> dict[str, Any]:
    return {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": f"{start:.3f}", "dur": round(duration, 3)}


def _folder_name(worker: str | None, moment: datetime.datetime) -> str:
    stamp = f"{moment:%Y%m%d%H%M%S}{moment.microsecond // 1000:03}"
    return f"{worker or socket.gethostname()}_{os.getpid()}_{stamp}_ascend_pt"


def _write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")
