"""The cycle model's time of a launch, for `torch_npu.profiler`."""

from __future__ import annotations

import statistics
from typing import Any

import torch

from npu_core import ir
from npu_core.errors import NpuError
from npu_core.ops.debug import PRINTING
from npu_core.pipeline import Artifact
from npu_core.profiling.timing import Timing
from npu_debug.profile.observer import Profiler, describe
from npu_debug.profile.records import PIPES, Profile
from npu_debug.sanitizer import ledger
from npu_debug.storages import Copies


def can_model(artifact: Artifact) -> bool:
    """A kernel for a GPU has no pipes. One that prints would print twice."""
    prints = any(site.op in PRINTING - {"assert"} for site in artifact.sources.sites)
    return artifact.kernel.level is not ir.Level.REFERENCE and not prints


class TimeModel:
    """Runs a kernel once more for each set of sizes, on copies. The real launch keeps its checks and its dump."""

    def __init__(self, artifact: Artifact) -> None:
        self._kernel, self._profiler = artifact.kernel, Profiler(artifact)
        self._known: dict[str, Timing] = {}

    def __call__(self, *args: Any) -> Timing | None:
        sizes = describe(self._kernel, args)
        if sizes not in self._known:
            tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
            copies = Copies(tensors, str(next(tensor.device for tensor in tensors if tensor.device.type == "npu")))
            try:
                with ledger.ignoring_diagnostics():
                    found = self._profiler.run(
                        [copies.of(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]
                    )
            except NpuError:
                return None  # The real launch goes on to raise it.
            self._known[sizes] = _timing(found)
        return self._known[sizes]


def _timing(profile: Profile) -> Timing:
    busy = {
        unit: {
            pipe: profile.microseconds(statistics.mean(core.modelled_busy_cycles[pipe] for core in cores))
            for pipe in PIPES
        }
        for unit in ("cube", "vector")
        if (cores := profile.cores_of(unit))
    }
    return Timing("cycle model", profile.microseconds(profile.modelled_cycles), profile.block_dim, busy)
