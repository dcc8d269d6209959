"""Runs a launch under the profiler's C++, which lies in `native/`."""

from __future__ import annotations

import ctypes
import functools
import json
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from npu_core import ir, pipeline, simulator
from npu_core.chips import Space
from npu_core.profiling.origins import users_place
from npu_debug import builds
from npu_debug.profile.costs import cost_of
from npu_debug.profile.records import PIPES, Burst, Core, Profile, StatementTotals, TileUse

_PACKAGE = Path(__file__).parents[1]
_SOURCES = _PACKAGE / "sanitizer" / "native" / "footprint.h", _PACKAGE / "profile" / "native" / "profiler.cpp"
_EVENT_LIMIT = 50_000


@functools.cache
def _library() -> ctypes.PyDLL:
    library = simulator.load_plugin_library("profiler", _SOURCES)
    library.profiler_new.restype, library.profiler_report.restype = ctypes.c_void_p, ctypes.c_char_p
    return library


def describe(kernel: ir.Kernel, args: Sequence[Any]) -> str:
    """What tells launches of one kernel apart: their tensors' shapes, and their integers."""
    words = []
    for param, value in zip(kernel.params, args, strict=False):  # A wrong count is the launcher's to refuse.
        if isinstance(param, ir.Pointer):
            words += [list(value.shape)] if isinstance(value, torch.Tensor) else []
        elif not param.dtype.is_float:
            words.append(value.tolist() if isinstance(value, torch.Tensor | np.generic) else value)
    return ", ".join(map(str, words))


def _text(codes: list[int]) -> str:
    return bytes(codes).decode(errors="replace")


class Profiler:
    """A built kernel, ready for profiled launches. They run on the simulator, and write what any launch would."""

    def __init__(self, artifact: pipeline.Artifact) -> None:
        artifact = self._artifact = builds.observable(artifact)
        self._simulation, chip = simulator.Simulation(artifact), artifact.options.chip
        self._costs = b"".join(struct.pack("=qdddq", *cost_of(site, chip)) for site in artifact.sources.sites)

    def run(self, args: Sequence[Any]) -> Profile:
        library = _library()
        observer = library.profiler_new(self._costs, len(self._artifact.sources.sites), ctypes.c_int64(_EVENT_LIMIT))
        try:
            self._simulation.run(args, observer)
            return self._profile(args, json.loads(library.profiler_report(ctypes.c_void_p(observer))))
        finally:
            library.profiler_delete(ctypes.c_void_p(observer))

    def _profile(self, args: Sequence[Any], report: dict[str, Any]) -> Profile:
        kernel = self._artifact.kernel
        steps = []
        for site, (count, cycles, size, least) in zip(self._artifact.sources.sites, report["sites"], strict=True):
            place = users_place(site.location) or users_place(kernel.location)
            file, line = (place.file, place.line) if place else ("", 0)
            steps.append(StatementTotals(site.op, site.pipe.value, file, line, count, size, cycles, least))
        tiles = [
            TileUse(_text(name), list(Space)[space].value, begin, end, steps[first].line, first, last)
            for name, (space, begin, end, first, last) in report["tiles"]
        ]
        bursts = enumerate(zip(report["bursts"], report["burst_bytes"], strict=True))
        block_dim, cycles, dropped = report["totals"]
        read, written, *distinct = report["gm"]
        return Profile(
            kernel=kernel.name,
            arguments=describe(kernel, args),
            chip=self._artifact.options.chip.name,
            block_dim=block_dim,
            gm_bytes_read=read,
            gm_bytes_written=written,
            least_gm_bytes=sum(distinct),
            bursts=[Burst(1 << power, count, size) for power, (count, size) in bursts if count],
            cores=[
                Core(lane, "cube" if is_cube else "vector", dict(zip(PIPES, busy, strict=True)))
                for (lane, is_cube), busy in report["lanes"]
            ],
            tiles=sorted(tiles, key=lambda tile: (tile.space, tile.begin, tile.name, tile.end)),
            steps=steps,
            modelled_timeline_cycles=cycles,
            events=report["events"],
            events_dropped=dropped,
            packed_waits=report["waits"],
        )
