"""The cycle model's time of a launch, for `torch_npu.profiler` and `npu migrate`."""

from __future__ import annotations

import statistics
from typing import Any

import torch

from npu_core import ir
from npu_core.chips import Pipe, find_chip
from npu_core.diagnostics import Location
from npu_core.errors import NpuError
from npu_core.ops.debug import PRINTING
from npu_core.pipeline import Artifact
from npu_core.profiling.timing import Account, HotSpot, Timing
from npu_debug.profile.costs import OPERATION_CYCLES
from npu_debug.profile.observer import Profiler
from npu_debug.profile.records import PIPES, Profile
from npu_debug.sanitizer import ledger
from npu_debug.storages import Copies

_NO_ARITHMETIC = frozenset(
    {"move", "transpose", "fill", "fillpad", "broadcast", "iota", "cast", "cast_wrapping", "bitcast"}
)
"""The vector instructions that only move, make or convert values."""


def can_model(artifact: Artifact) -> bool:
    """A kernel for a GPU has no pipes. One that prints would print twice."""
    prints = any(site.op in PRINTING - {"assert"} for site in artifact.sources.sites)
    return artifact.kernel.level is not ir.Level.REFERENCE and not prints


class TimeModel:
    """Runs a kernel once more for each `Profiler.key`, on copies. The real launch keeps its checks and its dump."""

    def __init__(self, artifact: Artifact) -> None:
        self._profiler = Profiler(artifact, dry_run=True)
        self._known: dict[tuple[str, ...], Timing] = {}

    def __call__(self, *args: Any) -> Timing | None:
        if (key := self._profiler.key(args)) not in self._known:
            tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
            copies = Copies(tensors, str(next(tensor.device for tensor in tensors if tensor.device.type == "npu")))
            try:
                with ledger.ignoring_diagnostics():
                    found = self._profiler.run(copies.in_place_of(args))
            except NpuError:
                return None  # The real launch goes on to raise it.
            self._known[key] = _timing(found)
        return self._known[key]


def _timing(profile: Profile) -> Timing:
    busy = {
        unit: {
            pipe: profile.microseconds(statistics.mean(core.modelled_busy_cycles[pipe] for core in cores))
            for pipe in PIPES
        }
        for unit in ("cube", "vector")
        if (cores := profile.cores_of(unit))
    }
    return Timing(
        "cycle model", profile.microseconds(profile.modelled_cycles), profile.block_dim, busy, account_of(profile)
    )


def account_of(profile: Profile) -> Account:
    chip = find_chip(profile.chip)
    vector = [step for step in profile.steps if step.pipe == Pipe.V.value and step.modelled_least_cycles]
    products = sum(step.modelled_least_cycles for step in profile.steps if step.pipe == Pipe.M.value)
    arithmetic = sum(step.modelled_least_cycles for step in vector if step.op not in _NO_ARITHMETIC)
    spent = sum(step.modelled_cycles for step in vector)
    place, _, share = next(iter(profile.causes()), (("", 0), [], 0.0))
    return Account(
        chip=chip,
        launch_microseconds=profile.microseconds(profile.modelled_launch_cycles),
        memory_microseconds=profile.microseconds(profile.least_gm_bytes / (chip.gm_bytes_per_cycle * chip.cube_cores)),
        cube_microseconds=profile.microseconds(products / chip.cube_cores),
        vector_microseconds=profile.microseconds(arithmetic / chip.vector_cores),
        operation_microseconds=profile.microseconds(OPERATION_CYCLES / chip.vector_cores),
        gm_bytes=profile.gm_bytes,
        least_gm_bytes=profile.least_gm_bytes,
        vector_use=sum(step.modelled_least_cycles for step in vector) / spent if spent else 1.0,
        bottleneck=profile.modelled_bottleneck,
        hot_spot=HotSpot(Location(*place), share),
    )
