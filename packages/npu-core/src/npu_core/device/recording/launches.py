"""Makes a task of a kernel's launch. The sanitizer, dumps and the profiler see it at each replay."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from npu_core import ir, ops
from npu_core.device.recording import streams
from npu_core.device.recording.tasks import Accesses, Task, hold
from npu_core.torch_compat.uncompiled import never_compiled


def recordable(kernel: ir.Kernel, launch: Callable[..., None]) -> Callable[..., None]:
    recording = streams.recording
    return lambda *args: _record_or_launch(kernel, launch, args) if recording else launch(*args)


@never_compiled
def _record_or_launch(kernel: ir.Kernel, launch: Callable[..., None], args: tuple[Any, ...]) -> None:
    named = zip(kernel.params, args, strict=False)
    tensors = {param.name: arg for param, arg in named if isinstance(arg, torch.Tensor)}
    if (stream := streams.recording_stream(tensors.values())) is None:
        launch(*args)
        return
    written, write_only = ops.written_pointers(kernel), ops.write_only_pointers(kernel)
    on_npu = {name: tensor for name, tensor in tensors.items() if not tensor.is_cpu}
    reads = [tensor for name, tensor in on_npu.items() if name not in write_only]
    writes = [tensor for name, tensor in on_npu.items() if name in written]
    frozen = [hold(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]
    streams.give(stream, Task(kernel.name, lambda: launch(*frozen)), Accesses(reads, writes))
