"""The CSV files of a profile, with CANN's columns. A last column says which model gave each device time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from npu_core.device.torch_npu.profiler.experimental_config import AiCMetrics, ProfilerLevel
from npu_core.device.torch_npu.profiler.records import Records, Task

Row = dict[str, Any]

_SOURCE = "Time Source"
_PIPE_COLUMNS = {
    "cube": ("aicore", "aic", {"M": "mac", "S": "scalar", "MTE1": "mte1", "MTE2": "mte2", "FIX": "fixpipe"}),
    "vector": ("aiv", "aiv", {"V": "vec", "S": "scalar", "MTE2": "mte2", "MTE3": "mte3"}),
}
"""For each kind of core: how the column of its whole time begins, how its pipes' columns do, and the pipes' names."""
_MIB = 1 << 20


def tables(records: Records) -> dict[str, list[Row]]:
    """The rows by file name. As with torch_npu, the options decide which files there are, and none is empty."""
    options, level = records.options, records.options["profiler_level"]
    has_tasks = "NPU" in options["activities"] and level != ProfilerLevel.Level_none and bool(records.tasks)
    wanted: list[tuple[str, bool, Callable[[Records], Iterable[Row]]]] = [
        ("kernel_details.csv", has_tasks, _kernel_details),
        ("task_time.csv", has_tasks, _task_time),
        ("step_trace_time.csv", has_tasks, _step_trace_time),
        ("op_statistic.csv", has_tasks and level != ProfilerLevel.Level0, _op_statistic),
        ("operator_details.csv", "CPU" in options["activities"], _operator_details),
        ("operator_memory.csv", True, _operator_memory),
        ("memory_record.csv", True, _memory_record),
    ]
    return {name: rows for name, is_wanted, make in wanted if is_wanted and (rows := list(make(records)))}


def _kernel_details(records: Records) -> Iterator[Row]:
    is_detailed = records.options["profiler_level"] != ProfilerLevel.Level0
    for number, task in enumerate(records.tasks):
        row: Row = {} if task.step is None else {"Step Id": task.step}
        row["Device_id"] = task.device
        if is_detailed:
            row |= {"Task ID": number, "Stream ID": task.stream}
        row |= {"Name": task.name, "Type": task.type, "Accelerator Core": task.core, "Start Time(us)": task.start}
        row |= {"Duration(us)": task.duration, "Wait Time(us)": 0}
        row |= dict.fromkeys(("Block Num", "Block Dim"), task.timing.block_dim)  # CANN has renamed the column.
        if is_detailed:
            for side, operands in (("Input", task.inputs), ("Output", task.outputs)):
                shapes = ";".join(",".join(map(str, operand.shape)) for operand in operands)
                row[f"{side} Shapes"] = f'"{shapes}"'
                row[f"{side} Data Types"] = ";".join(operand.dtype for operand in operands)
                row[f"{side} Formats"] = ";".join(operand.format for operand in operands)
        if is_detailed and records.options["aic_metrics"] == AiCMetrics.PipeUtilization:
            row |= _pipe_utilization(task)
        yield row | {_SOURCE: task.source}


def _pipe_utilization(task: Task) -> Row:
    row: Row = {}
    for unit, (whole, prefix, pipes) in _PIPE_COLUMNS.items():
        busy = task.timing.busy.get(unit, {})
        row[f"{whole}_time(us)"] = task.duration if busy else 0
        for pipe, name in pipes.items():
            row[f"{prefix}_{name}_time(us)"] = busy.get(pipe, 0)
            row[f"{prefix}_{name}_ratio"] = min(busy.get(pipe, 0) / task.duration, 1)
    return row


def _task_time(records: Records) -> Iterator[Row]:
    columns = "Device_id kernel_name kernel_type stream_id task_id task_time(us) task_start(us) task_stop(us)"
    first, last = records.tasks[0], records.tasks[-1]
    # CANN lists the start and the end of profiling as tasks, and scripts drop the first and the last row unseen.
    spans = [
        (first, "N/A", "PROFILING_ENABLE", first.start, 0.0),
        *((task, task.type, task.core, task.start, task.duration) for task in records.tasks),
        (last, "N/A", "PROFILING_DISABLE", last.start + last.duration, 0.0),
    ]
    for number, (task, name, kind, start, duration) in enumerate(spans):
        values = task.device, name, kind, task.stream, number, duration, start, start + duration
        yield dict(zip(columns.split(), values, strict=True)) | {_SOURCE: task.source}


def _op_statistic(records: Records) -> Iterator[Row]:
    totals = {tasks[0].device: _total(tasks) for tasks in _grouped(records, lambda task: task.device)}
    for tasks in sorted(_grouped(records, lambda task: (task.device, task.type, task.core)), key=_total, reverse=True):
        task, total, times = tasks[0], _total(tasks), [task.duration for task in tasks]
        yield {
            "Device_id": task.device,
            "OP Type": task.type,
            "Core Type": task.core,
            "Count": len(tasks),
            "Total Time(us)": total,
            "Min Time(us)": min(times),
            "Avg Time(us)": total / len(tasks),
            "Max Time(us)": max(times),
            "Ratio(%)": 100 * total / totals[task.device],
            _SOURCE: task.source,
        }


def _step_trace_time(records: Records) -> Iterator[Row]:
    for tasks in _grouped(records, lambda task: (task.device, task.step)):
        yield {
            "Device_id": tasks[0].device,
            "Step": tasks[0].step,
            "Computing": _total(tasks),
            **dict.fromkeys(("Communication(Not Overlapped)", "Overlapped", "Communication", "Free"), 0),
            "Stage": _total(tasks),
            "Bubble": 0,
            "Communication(Not Overlapped and Exclude Receive)": 0,
            "Preparing": 0,
            _SOURCE: "modelled",
        }


def _operator_details(records: Records) -> Iterator[Row]:
    own_host, own_device = records.own_times()
    device = list(own_device)
    for index, event in reversed(list(enumerate(records.events))):
        if event.parent is not None:
            device[event.parent] += device[index]
    for event, host, own, total in zip(records.events, own_host, own_device, device, strict=True):
        if event.category == "cpu_op":
            yield {
                "Name": event.name,
                "Input Shapes": event.shapes,
                "Call Stack": ";\n".join(event.stack),
                "Host Self Duration(us)": host,
                "Host Total Duration(us)": event.end - event.start,
                "Device Self Duration(us)": own,
                "Device Total Duration(us)": total,
                "Device Self Duration With AICore(us)": own,
                "Device Total Duration With AICore(us)": total,
                _SOURCE: "device: modelled; host: simulator",
            }


def _operator_memory(records: Records) -> Iterator[Row]:
    for made in records.allocations:
        yield {
            "Name": made.name,
            "Size(KB)": made.size / 1024,
            "Allocation Time(us)": made.start,
            "Release Time(us)": made.end,
            "Duration(us)": made.end and made.end - made.start,
            "Allocation Total Allocated(MB)": made.allocated / _MIB,
            "Allocation Total Reserved(MB)": made.reserved / _MIB,
            "Device Type": f"NPU:{made.device}",
        }


def _memory_record(records: Records) -> Iterator[Row]:
    for made in records.allocations:
        yield {
            "Component": "PTA",
            "Timestamp(us)": made.start,
            "Total Allocated(MB)": made.allocated / _MIB,
            "Total Reserved(MB)": made.reserved / _MIB,
            "Total Active(MB)": made.allocated / _MIB,
            "Device Type": f"NPU:{made.device}",
        }


def _grouped(records: Records, key: Callable[[Task], Hashable]) -> list[list[Task]]:
    groups = defaultdict(list)
    for task in records.tasks:
        groups[key(task)].append(task)
    return list(groups.values())


def _total(tasks: Iterable[Task]) -> float:
    return sum(task.duration for task in tasks)
