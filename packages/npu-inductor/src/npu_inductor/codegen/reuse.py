"""Keeps in UB what many tiles read alike, such as a bias or an attention mask, so that a core loads it once."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from npu_core import ir
from npu_inductor.ascir.graph import Axis, Node
from npu_inductor.codegen.axis_order import AccessKind
from npu_inductor.codegen.kernel_writer import Grid, KernelWriter, TileSpans
from npu_inductor.codegen.region import Staged, stage
from npu_inductor.codegen.tiling import LEAST_TILE_ELEMENTS, Tiling

_REPEATED_SHARE = 0.04
"""The share of a kernel's GM traffic that may be repeated."""


@dataclass(frozen=True)
class Reuse:
    """`loads` are the same for all tiles along `axes`."""

    axes: tuple[Axis, ...] = ()
    loads: tuple[Node, ...] = ()


def plan_reuse(tiling: Tiling, axes: Sequence[Axis], accesses: Sequence[Node]) -> Reuse:
    """The loads that save most among the tiles of `axes`, if they save enough."""
    plane, written = tiling.plane, {access.operand for access in accesses if access.op == "store"}
    invariant_axes = {
        load: tuple(axis for axis in axes if not tiling.covers(axis) and not load.depends_on(axis))
        for load in accesses
        if plane.col and load.operand not in written and load.is_plain and plane.access_kind(load) is AccessKind.DENSE
    }
    choices = [
        Reuse(along, tuple(load for load in invariant_axes if set(along) <= set(invariant_axes[load])))
        for along in dict.fromkeys(invariant_axes.values())
        if along
    ]
    best = max(choices, key=lambda reuse: _tile_bytes(tiling, reuse.loads), default=Reuse())
    return best if _tile_bytes(tiling, best.loads) > _REPEATED_SHARE / 2 * _tile_bytes(tiling, accesses) else Reuse()


def with_fewer_repeats(tiling: Tiling, axes: Sequence[Axis], accesses: Sequence[Node], cores: int) -> Tiling:
    """Cores that share the tiles along reused axes each load what is kept. With shorter tiles, fewer have to."""
    reuse, row = plan_reuse(tiling, axes, accesses), tiling.plane.row
    if row not in axes or row in reuse.axes or not reuse.loads or not all(axis.is_static for axis in axes):
        return tiling
    while tiling.rows % 2 == 0 and tiling.footprint >= 4 * LEAST_TILE_ELEMENTS:
        groups, period = tiling.count([axis for axis in axes if axis not in reuse.axes]), tiling.count(reuse.axes)
        kept = _tile_bytes(tiling, reuse.loads)
        least = groups * (kept + period * (_tile_bytes(tiling, accesses) - kept))
        if (cores - math.gcd(groups, cores)) * kept <= _REPEATED_SHARE * least:
            break
        tiling = replace(tiling, rows=tiling.rows // 2)
    return tiling


def _tile_bytes(tiling: Tiling, accesses: Sequence[Node]) -> int:
    return sum(
        access.dtype.bytes_for(math.prod(tiling.step(axis) for axis in tiling.plane.axes if place.depends_on(axis)))
        for access in accesses
        for place in [replace(access, args=())]
    )


class TileLoop:
    """A core's run through the tiles of some axes, with those that reuse loads as the fastest."""

    def __init__(self, writer: KernelWriter, name: str, axes: Sequence[Axis], accesses: Sequence[Node]) -> None:
        self._writer, self._name = writer, name
        self._reuse = reuse = plan_reuse(writer.tiling, axes, accesses)
        self.grid = Grid(writer, f"{name}s", [*(axis for axis in axes if axis not in reuse.axes), *reuse.axes])
        self.count = self.grid.count

    @contextlib.contextmanager
    def share(self, fixed: TileSpans, part: ir.Expr, parts: ir.Expr, stages: int) -> Iterator[tuple[TileSpans, Staged]]:
        """Loop over one of `parts` even runs of the tiles. `fixed` has the spans of the other axes."""
        writer, b = self._writer, self._writer.builder
        if not self._reuse.loads or self.count == parts:
            with writer.share(self._name, self.count, part, parts, stages) as number:
                yield {**fixed, **self.grid.tile(number)}, {}
            return
        period = b.on_host("period", ir.maximum(self.grid.along(self._reuse.axes), 1))
        first, end = (writer.let(name, (part + at) * self.count // parts) for at, name in enumerate(("first", "end")))
        with b.loop("group", first // period, ir.ceil_div(end, period)) as group:
            tile = {**fixed, **self.grid.tile(group * period)}
            staged = {load: stage(writer, tile, load) for load in self._reuse.loads}
            start = writer.let("start", ir.maximum(first, group * period))
            stop = writer.let("stop", ir.minimum(end, (group + 1) * period))
            with b.loop(self._name, start, stop, stages=stages) as number:
                yield {**fixed, **self.grid.tile(number)}, staged
