"""Shows a kernel's launches to `torch.profiler`, and to the profiler of the `torch_npu` stand-in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from npu_core import ops, plugins
from npu_core.pipeline.formats import with_formats
from npu_core.pipeline.options import Artifact, Launcher
from npu_core.profiling import listening
from npu_core.profiling.timing import Timing
from npu_core.torch_compat.profiling import profiler_state


def with_profilers(artifact: Artifact, launch: Launcher) -> Launcher:
    kernel = artifact.kernel

    def launch_or_profile(*args: Any) -> None:
        if listening.listener is not None:
            listening.listener.launch(describe(args))
        elif profiler_state._is_profiler_enabled:
            with torch.profiler.record_function(kernel.name):
                launch(*args)
        else:
            launch(*args)

    @functools.cache
    def facts() -> tuple[set[str], set[str], Callable[..., Timing | None]]:
        model = plugins.manager().hook.npu_time_model(artifact=artifact) or (lambda *_: None)
        return ops.write_only_pointers(kernel), ops.written_pointers(kernel), with_formats(artifact, model)

    def describe(args: Sequence[Any]) -> listening.Launch:
        write_only, written, model = facts()
        given = zip(kernel.params, args, strict=False)  # A wrong count is the launcher's to refuse.
        tensors = {param.name: arg for param, arg in given if isinstance(arg, torch.Tensor)}
        reads = [tensor for name, tensor in tensors.items() if name not in write_only]
        writes = [tensor for name, tensor in tensors.items() if name in written]
        return listening.Launch(kernel.name, reads, writes, lambda: model(*args), lambda: launch(*args))

    return launch_or_profile
