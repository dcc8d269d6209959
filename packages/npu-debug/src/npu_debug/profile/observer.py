"""Runs a launch under the profiler's C++, which lies in `native/`."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import json
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from npu_core import ir, ops, pipeline, simulator
from npu_core.chips import Pipe, Space
from npu_core.profiling.origins import users_place
from npu_debug import builds
from npu_debug.profile import costs
from npu_debug.profile.checked_range import find_unchecked
from npu_debug.profile.records import PIPES, Burst, Core, Profile, StatementTotals, TileUse
from npu_debug.storages import digest, has_elements

_PACKAGE = Path(__file__).parents[1]
_SOURCES = _PACKAGE / "sanitizer" / "native" / "footprint.h", _PACKAGE / "profile" / "native" / "profiler.cpp"
_EVENT_LIMIT = 50_000


@functools.cache
def _library() -> ctypes.PyDLL:
    library = simulator.load_plugin_library("profiler", _SOURCES)
    library.profiler_new.restype, library.profiler_report.restype = ctypes.c_void_p, ctypes.c_char_p
    return library


def describe(artifact: pipeline.Artifact, args: Sequence[Any]) -> str:
    """The shapes of a launch's tensors, and its integers."""
    given = zip(artifact.kernel.params, args, strict=False)  # A wrong count is the launcher's to refuse.
    words = [_word(param, value) for param, value in given]
    if (signature := artifact.options.signature) is not None and len(words) == len(artifact.kernel.params):
        return signature.format(*words)
    return ", ".join(filter(None, words))


def _word(param: ir.Pointer | ir.Var, value: Any) -> str:
    if isinstance(param, ir.Pointer):
        return str(list(value.shape)) if isinstance(value, torch.Tensor) else ""
    return (
        "" if param.dtype.is_float else str(value.tolist() if isinstance(value, torch.Tensor | np.generic) else value)
    )


def _text(codes: list[int]) -> str:
    return bytes(codes).decode(errors="replace")


def _is_steered_by_data(kernel: ir.Kernel) -> bool:
    """Whether what a tile or a tensor holds can decide which instructions run, or which addresses they touch."""
    return any(
        call.result is not None or call.op in ("gather_gm", "scatter_gm") or ops.lookup(call.op).regions
        for call in ir.calls(kernel.body)
    )


class Profiler:
    """A built kernel, ready for profiled launches. They run on the simulator, and write what any launch would.

    A caller that wants only the figures asks for a dry run. That skips the arithmetic if nothing in the kernel depends
    on it, which is much faster, and leaves the outputs undefined.
    """

    def __init__(self, artifact: pipeline.Artifact, *, dry_run: bool = False) -> None:
        kernel = artifact.kernel
        is_steered, write_only = _is_steered_by_data(kernel), ops.write_only_pointers(kernel)
        self._steering = [at for at, param in enumerate(kernel.params) if is_steered and param.name not in write_only]
        is_dry = dry_run and not is_steered
        artifact = self._artifact = builds.dry(artifact) if is_dry else builds.observable(artifact)
        self._simulation = simulator.Simulation(artifact)
        self._costs = [costs.cost_of(site, artifact.options.chip) for site in artifact.sources.sites]

    def key(self, args: Sequence[Any]) -> tuple[str, ...]:
        """Launches with the same key take the same time.

        Tensors of integers, such as the lengths of sequences, can steer loops and addresses. Floats are taken not to.
        """
        tensors = (arg for at, arg in enumerate(args) if at in self._steering and has_elements(arg))
        return describe(self._artifact, args), *(digest(one) for one in tensors if not one.is_floating_point())

    def run(self, args: Sequence[Any]) -> Profile:
        library, chip = _library(), self._artifact.options.chip
        observer = library.profiler_new(
            b"".join(struct.pack("=qqdddq", list(Pipe).index(cost.pipe), *cost[1:]) for cost in self._costs),
            len(self._costs),
            struct.pack("=7d3q", *costs.memory_costs(chip)),
            ctypes.c_double(costs.block_start_cycles(chip)),
            ctypes.c_int64(_EVENT_LIMIT),
        )
        try:
            self._simulation.run(args, observer)
            found = self._profile(args, json.loads(library.profiler_report(ctypes.c_void_p(observer))))
            return dataclasses.replace(found, unchecked=find_unchecked(found, self._artifact.sources.sites))
        finally:
            library.profiler_delete(ctypes.c_void_p(observer))

    def _profile(self, args: Sequence[Any], report: dict[str, Any]) -> Profile:
        kernel, chip = self._artifact.kernel, self._artifact.options.chip
        steps = []
        for site, cost, totals in zip(self._artifact.sources.sites, self._costs, report["sites"], strict=True):
            count, cycles, size, least = totals
            place = users_place(site.location) or users_place(kernel.location)
            file, line = (place.file, place.line) if place else ("", 0)
            steps.append(StatementTotals(site.op, cost.pipe.value, file, line, count, size, cycles, least))
        tiles = [
            TileUse(_text(name), list(Space)[space].value, begin, end, steps[first].line, first, last)
            for name, (space, begin, end, first, last) in report["tiles"]
        ]
        bursts = enumerate(zip(report["bursts"], report["burst_bytes"], strict=True))
        block_dim, resident_blocks, cycles, memory_cycles, dropped = report["totals"]
        read, written, *distinct = report["gm"]
        return Profile(
            kernel=kernel.name,
            arguments=describe(self._artifact, args),
            chip=chip.name,
            block_dim=block_dim,
            gm_bytes_read=read,
            gm_bytes_written=written,
            least_gm_bytes=sum(distinct),
            bursts=[Burst(1 << power, count, size) for power, (count, size) in bursts if count],
            cores=[
                Core(lane, "cube" if is_cube else "vector", dict(zip(PIPES, busy, strict=True)))
                for lane, ((has_worked, is_cube), busy) in enumerate(report["lanes"])
                if has_worked
            ],
            tiles=sorted(tiles, key=lambda tile: (tile.space, tile.begin, tile.name, tile.end)),
            steps=steps,
            modelled_timeline_cycles=cycles,
            modelled_memory_cycles=memory_cycles,
            modelled_contention_cycles=costs.contention_cycles(cycles, memory_cycles),
            modelled_launch_cycles=chip.launch_cycles(block_dim / resident_blocks),
            events=report["events"],
            events_dropped=dropped,
            packed_waits=report["waits"],
        )
