"""Tells `npu profile` of each eager operator and each launch, with its origin and the device's memory."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from npu_core.chips import Chip, current_chip
from npu_core.device.npu import memory
from npu_core.device.recording import streams
from npu_core.device.recording.capture import capture_of
from npu_core.device.watching import Kernel, Watcher
from npu_core.profiling import roofline
from npu_core.profiling.origins import Origin
from npu_debug.profile import launches
from npu_debug.profile.recording import estimates
from npu_debug.profile.recording.callers import Callers
from npu_debug.profile.run import Operator

_SHAPES_SHOWN = 6


class Recorder(Watcher):
    def __init__(self, address: str) -> None:
        super().__init__()
        self._address, self._callers = address, Callers()

    def start_in_all_threads(self) -> None:
        """A dispatch mode belongs to one thread. A thread's profile function is the only hook at its start."""

        def enter_thread(*_: object) -> None:
            sys.setprofile(None)
            self.start()

        self.start()
        threading.setprofile(enter_thread)

    def around(self, name: str, args: Sequence[Any]) -> contextlib.AbstractContextManager[object]:
        self._callers.note_forward()
        return contextlib.nullcontext()

    def on_kernel(self, kernel: Kernel) -> None:
        # The simulated device borrows attention from the CPU, which the user has not asked for.
        name = f"{kernel.namespace}::{kernel.name.replace('_for_cpu', '')}"
        work, chip = roofline.work_of(kernel.name, kernel.reads, kernel.writes, kernel.flops), current_chip()
        operator = estimates.from_roofline(name, _describe(kernel.reads or kernel.writes), work, chip)
        key = f"{name} {operator.arguments} {work} {chip.name}"
        origin, tensors = self._callers.origin(is_eager=True), kernel.writes or kernel.reads
        add = functools.partial(self.add, key, operator, origin, chip, [tensors[0].device])
        if not (stream := streams.recording_stream(tensors)) or stream in streams.backlogs:
            add()
        elif capture := capture_of(stream):
            capture.recording.on_replay.append(add)

    def origin_of_launch(self) -> Origin:
        self._callers.note_forward()
        return self._callers.origin(is_eager=False)

    def add(
        self, key: str, operator: Operator | None, origin: Origin, chip: Chip, devices: Iterable[torch.device]
    ) -> None:
        # The peak is read after each call, because the script may reset it.
        peak = max(map(memory.max_memory_allocated, devices), default=0)
        launches.add(self._address, key, operator, origin, chip, peak)


@functools.cache
def recorder_for(address: str) -> Recorder:
    return Recorder(address)


def _describe(tensors: Sequence[torch.Tensor]) -> str:
    """An optimiser's operator takes every parameter of the model, so only the first few are named."""
    words = [f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" for x in tensors[:_SHAPES_SHOWN]]
    return ", ".join(words) + (f" and {len(tensors) - len(words)} more" if len(tensors) > len(words) else "")
