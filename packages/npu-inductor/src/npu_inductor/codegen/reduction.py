"""Kernels with reductions.

Each core takes a run of tiles of the kept axes, and sweeps the reduced axes once for each pass. With
fewer such tiles than cores, several cores share one: each sweeps a part, and they combine their
partial results through a workspace.
"""

from __future__ import annotations

import math

from npu_core import ir
from npu_inductor.ascir.graph import Node
from npu_inductor.ascir.passes import Pass
from npu_inductor.codegen.axis_order import Plane
from npu_inductor.codegen.frame import POINT, Frame, Span, Tile
from npu_inductor.codegen.region import open_region
from npu_inductor.codegen.reuse import Walk

_WORK_PER_PARTIAL = 8
"""A core that needs the combined result should sweep this many elements for each partial one that it reads."""


def write_reduction(frame: Frame, passes: list[Pass]) -> ir.Expr:
    """Write the kernel's body, and return its block_dim."""
    return _Reduction(frame, passes).write()


class _Reduction:
    def __init__(self, frame: Frame, passes: list[Pass]) -> None:
        self._frame, self._builder, self._passes = frame, frame.builder, passes
        graph, tiling, host = frame.graph, frame.tiling, frame.builder.on_host
        self._kept_plane = Plane(None, next((axis for axis in tiling.plane.axes if not axis.reduced), None))
        self._width = tiling.step(self._kept_plane.col) if self._kept_plane.col else 1
        swept = [access for access in graph.accesses if any(map(access.depends_on, graph.reduced_axes))]
        swept += [store for store in graph.stores if store.op == "store" and store not in swept]
        self._kept = Walk(frame, "tile", graph.kept_axes, swept if self._may_be_resident() else ())
        self._reduced = Walk(frame, "step", graph.reduced_axes, swept if len(passes) == 1 else ())

        cores = ir.const(frame.chip.vector_cores)
        self._teams = host("teams", ir.maximum(ir.minimum(self._kept.count, cores), 1))
        self._most_splits = self._split_limit()
        splits = ir.minimum(ir.minimum(cores // self._teams, self._reduced.count), self._most_splits)
        self._splits = host("splits", ir.maximum(splits, 1)) if self._most_splits > 1 else ir.ONE
        self._blocks = host("blocks", self._teams * self._splits)
        self._split = ir.BLOCK_IDX % self._splits

    def _split_limit(self) -> int:
        reduced, cores = self._frame.graph.reduced_axes, self._frame.chip.vector_cores
        if self._reduced.count == ir.ONE:
            return 1
        if len(self._passes) == 1 or not all(axis.is_static for axis in reduced):
            return cores
        return min(cores, math.isqrt(math.prod(axis.hint for axis in reduced) // _WORK_PER_PARTIAL))

    def write(self) -> ir.Expr:
        is_resident = ir.apply("eq", self._reduced.count, 1)
        if ir.static(is_resident) is None and len(self._passes) > 1 and self._may_be_resident():
            with self._builder.when(is_resident):
                self._write_resident()
            with self._builder.when(ir.apply("not", is_resident)):
                self._write_in_steps()
        elif ir.static(is_resident):
            self._write_resident()
        else:
            self._write_in_steps()
        return self._blocks

    def _may_be_resident(self) -> bool:
        return self._frame.tiling.count(self._frame.graph.reduced_axes) == 1

    def _write_resident(self) -> None:
        """One tile holds the reduced axes, so later passes find their values in UB."""
        frame, tiling = self._frame, self._frame.tiling
        rows = {axis: Span(ir.ZERO, frame.sizes[axis], tiling.step(axis)) for axis in frame.graph.reduced_axes}
        with self._kept.share(rows, ir.BLOCK_IDX, self._teams, tiling.stages) as (tile, staged):
            held: dict[Node, ir.Buffer] = {}
            for current in self._passes:
                totals = {node: self._buffer(node.combine, node) for node in current.reductions}
                with open_region(frame, tile, tiling.plane, [*totals, *current.stores], held, staged) as region:
                    for node in current.shared:
                        held[node] = self._builder.buffer("shared", node.dtype, (tiling.rows, tiling.cols))
                        region.hold(node, held[node])
                    for node, total in totals.items():
                        region.reduce(node, total, accumulate=False)
                    region.store(current.stores)
                held.update(totals)
                self._finish(current, tile, held)

    def _write_in_steps(self) -> None:
        frame, team = self._frame, ir.BLOCK_IDX // self._splits
        with frame.share("tile", self._kept.count, team, self._teams, stages=1) as number:
            tile = self._kept.grid.tile(number)
            held: dict[Node, ir.Buffer] = {}
            for current in self._passes:
                totals = {node: self._buffer(node.combine, node) for node in current.reductions}
                self._reset(tile, totals)
                with (
                    self._reduced.share(tile, self._split, self._splits, stages=2) as (whole, staged),
                    open_region(frame, whole, frame.tiling.plane, [*totals, *current.stores], held, staged) as region,
                ):
                    for node, total in totals.items():
                        region.reduce(node, total, accumulate=True)
                    region.store(current.stores)
                self._combine(tile, totals, everywhere=current is not self._passes[-1])
                held.update(totals)
                self._finish(current, tile, held)

    def _reset(self, tile: Tile, totals: dict[Node, ir.Buffer]) -> None:
        if totals:
            with open_region(self._frame, tile, self._kept_plane) as region:
                for node, total in totals.items():
                    self._builder.store(total, region.position(total), node.identity)

    def _combine(self, tile: Tile, totals: dict[Node, ir.Buffer], everywhere: bool) -> None:
        """Turn partial totals into whole ones, on all cores of a team or on its first."""
        if not totals or self._splits == ir.ONE:
            return
        b, width = self._builder, self._width
        kept = tile[self._kept_plane.col] if self._kept_plane.col else POINT
        size = b.on_host("partials_size", self._blocks * width)
        partials = {node: ir.Tensor.dense(b.workspace("partials", node.dtype, size), [size]) for node in totals}
        # With more than one split, each block has exactly one tile, so all of them reach the barrier once.
        with self._frame.when(ir.apply("gt", self._splits, 1)):
            with b.parallel(("row", 1, 1), ("col", kept.extent, kept.capacity)) as (_, col):
                for node, total in totals.items():
                    b.store(partials[node], [ir.BLOCK_IDX * width + col], b.let("partial", ir.Element(total, (col,))))
            b.call("sync_all")
            with self._frame.when(ir.as_expr(True) if everywhere else self._is_first()):
                self._reset(tile, totals)
                for node, total in totals.items():
                    self._add_partials(node, partials[node], total, kept)

    def _add_partials(self, node: Node, partials: ir.Tensor, total: ir.Buffer, kept: Span) -> None:
        frame, b, width = self._frame, self._builder, self._width
        first, most = ir.BLOCK_IDX - self._split, ir.static(self._splits) or self._most_splits
        if width == 1:
            with b.parallel(("row", 1, 1), ("col", self._splits, most)) as (_, col):
                b.reduce(total, [0], b.let("partial", ir.Element(partials, (first + col,))), node.combine, True)
            return
        capacity = max(min(most, frame.tiling.footprint // ir.round_up(width, 8)), 1)
        with b.loop("done", 0, self._splits, capacity) as done:
            count = frame.let("count", ir.minimum(capacity, self._splits - done))
            with b.parallel(("row", count, capacity), ("col", kept.extent, kept.capacity)) as (row, col):
                partial = b.let("partial", ir.Element(partials, ((first + done) * width + width * row + col,)))
                b.reduce(total, [col], partial, node.combine, True)

    def _finish(self, current: Pass, tile: Tile, held: dict[Node, ir.Buffer]) -> None:
        if current.results:
            with open_region(self._frame, tile, self._kept_plane, current.results, held) as region:
                for node in current.results:
                    held[node] = self._buffer("result", node)
                    region.hold(node, held[node])
        if stores := current.result_stores:
            frame = self._frame
            with frame.when(self._is_first()), open_region(frame, tile, self._kept_plane, stores, held) as region:
                region.store(stores)

    def _buffer(self, name: str, node: Node) -> ir.Buffer:
        return self._builder.buffer(f"{name}_buffer", node.dtype, (self._width,))

    def _is_first(self) -> ir.Expr:
        return ir.apply("eq", self._split, 0)
