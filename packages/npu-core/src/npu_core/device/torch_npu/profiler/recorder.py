"""Collects the records of one cycle."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
import traceback
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import npu_core
from npu_core.chips import current_chip
from npu_core.device.npu import memory, streams
from npu_core.device.torch_npu.profiler import names
from npu_core.device.torch_npu.profiler.experimental_config import _ExperimentalConfig
from npu_core.device.torch_npu.profiler.records import Allocation, Event, Operand, Records, Task
from npu_core.device.watching import Kernel, Watcher
from npu_core.profiling import listening, roofline
from npu_core.profiling.timing import Timing
from npu_core.storage_formats import format_of

_LIBRARIES = tuple(os.path.join(os.path.dirname(module.__file__ or ""), "") for module in (torch, npu_core))


def _now() -> float:
    """Counted from 1970, a float would be too coarse for the shortest kernels."""
    return time.monotonic_ns() / 1000


class Recorder(Watcher):
    def __init__(self, options: dict[str, Any], config: _ExperimentalConfig) -> None:
        super().__init__()
        self._chip, self._config, self._began = current_chip(), config, _now()
        self.records = Records(self._chip.name, options)
        self._lock = threading.RLock()
        self._open: defaultdict[int, list[int]] = defaultdict(list)
        """The events that have not ended, by thread."""
        self._step: int | None = None
        self._step_event: int | None = None
        self._busy_until: dict[int, float] = {}
        self._storages = weakref.WeakSet[torch.UntypedStorage]()

    def start(self) -> None:
        listening.listener = self
        super().start()

    def stop(self) -> None:
        super().stop()
        listening.listener = None
        self.set_step(None)
        for unfinished in self._open.values():
            for index in unfinished:
                self.records.events[index].end = _now()

    def set_step(self, step: int | None) -> None:
        if self._step_event is not None:
            self.records.events[self._step_event].end = _now()
        self._step = step
        self._step_event = None if step is None else self._add_event(f"ProfilerStep#{step}", None)

    @contextlib.contextmanager
    def around(self, name: str, args: Sequence[Any]) -> Iterator[None]:
        event, options = self._begin(name), self.records.options
        if options["record_shapes"]:
            event.shapes = ";".join(",".join(map(str, getattr(arg, "shape", ()))) for arg in args)
        if options["with_stack"]:
            frames = ((frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe()))
            event.stack = [
                f"{code.co_filename}({line}): {code.co_name}"
                for code, line in frames
                if not code.co_filename.startswith((*_LIBRARIES, contextlib.__file__))
            ]
        try:
            yield
        finally:
            self._end()

    def on_range(self, name: str | None) -> None:
        if name is None:
            self._end()
        else:
            self._begin(name)

    def on_kernel(self, kernel: Kernel) -> None:
        timing = roofline.estimate(roofline.work_of(kernel.name, kernel.reads, kernel.writes, kernel.flops), self._chip)
        self._add_task(*names.of_operator(kernel.name), timing, kernel.reads, kernel.writes)

    def launch(self, launch: listening.Launch) -> None:
        tensors = [*launch.reads, *launch.writes]
        with self.around(launch.name, tensors), listening.hidden():
            if _is_capturing() or not any(tensor.device.type == "npu" for tensor in tensors):
                launch.run()
                return
            timing = launch.model() or roofline.estimate(roofline.work_of("", launch.reads, launch.writes), self._chip)
            launch.run()
            self._add_task(launch.name, launch.name, timing, launch.reads, launch.writes)

    def mark(self, message: str, domain: str, start_ns: int, end_ns: int) -> None:
        if self._config.keeps_markers_of(domain):
            start = max(start_ns / 1000, self._began)
            with self._lock:
                self.records.events.append(Event(message, "mstx", threading.get_native_id(), start, end_ns / 1000))

    def _add_event(self, name: str, parent: int | None) -> int:
        with self._lock:
            self.records.events.append(Event(name, "cpu_op", threading.get_native_id(), now := _now(), now, parent))
            return len(self.records.events) - 1

    def _begin(self, name: str) -> Event:
        unfinished = self._open[threading.get_ident()]
        unfinished.append(self._add_event(name, unfinished[-1] if unfinished else self._step_event))
        return self.records.events[unfinished[-1]]

    def _end(self) -> None:
        if unfinished := self._open[threading.get_ident()]:  # A range may have begun before the cycle did.
            self.records.events[unfinished.pop()].end = _now()

    def _add_task(
        self, name: str, type: str, timing: Timing, reads: Sequence[Tensor], writes: Sequence[Tensor]
    ) -> None:
        if _is_capturing():
            return
        device = next(tensor.get_device() for tensor in (*writes, *reads) if tensor.device.type == "npu")
        stream, event = streams.current_stream(device).stream_id, self._open[threading.get_ident()][-1]
        operands = [*map(_operand, reads)], [*map(_operand, writes)]
        with self._lock:
            task = Task(
                name,
                type,
                device,
                stream,
                event,
                self._step,
                self._busy_until.get(device, self._began),
                timing,
                *operands,
            )
            self._busy_until[device] = task.start + task.duration
            self.records.tasks.append(task)
        if self.records.options["profile_memory"]:
            self._note_results(self.records.events[event].name, device, reads, writes)

    def _note_results(self, name: str, device: int, reads: Sequence[Tensor], writes: Sequence[Tensor]) -> None:
        self._storages.update(tensor.untyped_storage() for tensor in reads)
        for storage in (tensor.untyped_storage() for tensor in writes):
            if storage not in self._storages:
                self._storages.add(storage)
                totals = memory.memory_allocated(device), memory.memory_reserved(device)
                self.records.allocations.append(made := Allocation(name, device, storage.nbytes(), _now(), *totals))
                weakref.finalize(storage, _release, made).atexit = False


def _is_capturing() -> bool:
    """Work that a graph captures does not run."""
    return bool(torch.get_device_module("npu").is_current_stream_capturing())


def _release(allocation: Allocation) -> None:
    allocation.end = _now()


def _operand(tensor: Tensor) -> Operand:
    return Operand(list(tensor.shape), names.of_dtype(tensor.dtype), format_of(tensor).name)
