"""Kernels with reductions.

Each core takes a run of tiles of the kept axes, and makes each sweep over the reduced axes. With
fewer such tiles than cores, several cores share one: each sweeps a part, and they combine their
partial results through a workspace.
"""

from __future__ import annotations

import math

from npu_core import ir
from npu_inductor.ascir.graph import Node
from npu_inductor.ascir.sweeps import Sweep
from npu_inductor.codegen.axis_order import Plane
from npu_inductor.codegen.kernel_writer import POINT, AxisSpan, KernelWriter, TileSpans
from npu_inductor.codegen.region import open_region
from npu_inductor.codegen.reuse import TileLoop

_WORK_PER_PARTIAL = 8
"""A core that needs the combined result should sweep this many elements for each partial one that it reads."""


def write_reduction(writer: KernelWriter, sweeps: list[Sweep]) -> ir.Expr:
    """Write the kernel's body, and return its block_dim."""
    return _ReductionWriter(writer, sweeps).write()


class _ReductionWriter:
    def __init__(self, writer: KernelWriter, sweeps: list[Sweep]) -> None:
        self._writer, self._builder, self._sweeps = writer, writer.builder, sweeps
        graph, tiling, host = writer.graph, writer.tiling, writer.builder.on_host
        self._kept_plane = Plane(None, next((axis for axis in tiling.plane.axes if not axis.reduced), None))
        self._width = tiling.step(self._kept_plane.col) if self._kept_plane.col else 1
        swept = [access for access in graph.accesses if any(map(access.depends_on, graph.reduced_axes))]
        swept += [store for store in graph.stores if store.op == "store" and store not in swept]
        self._reduced = TileLoop(writer, "step", graph.reduced_axes, swept if len(sweeps) == 1 else ())
        self._is_resident = self._reduced.count == ir.ONE
        self._kept = TileLoop(writer, "tile", graph.kept_axes, swept if self._is_resident else ())

        cores = ir.const(writer.chip.vector_cores)
        self._teams = host("teams", ir.maximum(ir.minimum(self._kept.count, cores), 1))
        self._most_splits = self._split_limit()
        splits = ir.minimum(ir.minimum(cores // self._teams, self._reduced.count), self._most_splits)
        self._splits = host("splits", ir.maximum(splits, 1)) if self._most_splits > 1 else ir.ONE
        self._blocks = host("blocks", self._teams * self._splits)
        self._split = ir.BLOCK_IDX % self._splits

    def _split_limit(self) -> int:
        reduced, cores = self._writer.graph.reduced_axes, self._writer.chip.vector_cores
        if self._is_resident:
            return 1
        if len(self._sweeps) == 1 or not all(axis.is_static for axis in reduced):
            return cores
        return min(cores, math.isqrt(math.prod(axis.hint for axis in reduced) // _WORK_PER_PARTIAL))

    def write(self) -> ir.Expr:
        if self._is_resident:
            self._write_resident()
        else:
            self._write_in_steps()
        return self._blocks

    def _write_resident(self) -> None:
        """One tile holds the reduced axes, so later sweeps find their values in UB."""
        writer, tiling = self._writer, self._writer.tiling
        rows = {axis: AxisSpan(ir.ZERO, writer.sizes[axis], tiling.step(axis)) for axis in writer.graph.reduced_axes}
        with self._kept.share(rows, ir.BLOCK_IDX, self._teams, tiling.stages) as (tile, staged):
            held: dict[Node, ir.Buffer] = {}
            for sweep in self._sweeps:
                totals = {node: self._buffer(node.combine, node) for node in sweep.reductions}
                with open_region(writer, tile, tiling.plane, [*totals, *sweep.stores], held, staged) as region:
                    for node in sweep.shared:
                        held[node] = self._builder.buffer("shared", node.dtype, (tiling.rows, tiling.cols))
                        region.hold(node, held[node])
                    for node, total in totals.items():
                        region.reduce(node, total, accumulate=False)
                    region.store(sweep.stores)
                held.update(totals)
                self._finish(sweep, tile, held)

    def _write_in_steps(self) -> None:
        writer, team = self._writer, ir.BLOCK_IDX // self._splits
        with writer.share("tile", self._kept.count, team, self._teams, stages=1) as number:
            tile = self._kept.grid.tile(number)
            held: dict[Node, ir.Buffer] = {}
            for sweep in self._sweeps:
                totals = {node: self._buffer(node.combine, node) for node in sweep.reductions}
                self._reset(tile, totals)
                with (
                    self._reduced.share(tile, self._split, self._splits, stages=2) as (whole, staged),
                    open_region(writer, whole, writer.tiling.plane, [*totals, *sweep.stores], held, staged) as region,
                ):
                    for node, total in totals.items():
                        region.reduce(node, total, accumulate=True)
                    region.store(sweep.stores)
                self._combine(tile, totals, everywhere=sweep is not self._sweeps[-1])
                held.update(totals)
                self._finish(sweep, tile, held)

    def _reset(self, tile: TileSpans, totals: dict[Node, ir.Buffer]) -> None:
        if totals:
            with open_region(self._writer, tile, self._kept_plane) as region:
                for node, total in totals.items():
                    self._builder.store(total, region.position(total), node.identity)

    def _combine(self, tile: TileSpans, totals: dict[Node, ir.Buffer], everywhere: bool) -> None:
        """Turn partial totals into whole ones, on all cores of a team or on its first."""
        if not totals or self._splits == ir.ONE:
            return
        b, width = self._builder, self._width
        kept = tile[self._kept_plane.col] if self._kept_plane.col else POINT
        size = b.on_host("partials_count", self._blocks * width)
        partials = {node: self._writer.workspace("partials", node.dtype, [size]) for node in totals}
        # With more than one split, each block has exactly one tile, so all of them reach the barrier once.
        with self._writer.when(ir.apply("gt", self._splits, 1)):
            with b.parallel(("row", 1, 1), ("col", kept.extent, kept.capacity)) as (_, col):
                for node, total in totals.items():
                    b.store(partials[node], [ir.BLOCK_IDX * width + col], b.let("partial", ir.Element(total, (col,))))
            b.call("sync_all")
            with self._writer.when(ir.as_expr(True) if everywhere else self._is_first()):
                self._reset(tile, totals)
                for node, total in totals.items():
                    self._add_partials(node, partials[node], total, kept)

    def _add_partials(self, node: Node, partials: ir.Tensor, total: ir.Buffer, kept: AxisSpan) -> None:
        writer, b, width = self._writer, self._builder, self._width
        first, most = ir.BLOCK_IDX - self._split, ir.static(self._splits) or self._most_splits
        if width == 1:
            with b.parallel(("row", 1, 1), ("col", self._splits, most)) as (_, col):
                b.reduce(total, [0], b.let("partial", ir.Element(partials, (first + col,))), node.combine, True)
            return
        capacity = max(min(most, writer.tiling.footprint // ir.round_up(width, 8)), 1)
        with b.loop("done", 0, self._splits, capacity) as done:
            count = writer.let("count", ir.minimum(capacity, self._splits - done))
            with b.parallel(("row", count, capacity), ("col", kept.extent, kept.capacity)) as (row, col):
                partial = b.let("partial", ir.Element(partials, ((first + done) * width + width * row + col,)))
                b.reduce(total, [col], partial, node.combine, True)

    def _finish(self, sweep: Sweep, tile: TileSpans, held: dict[Node, ir.Buffer]) -> None:
        if sweep.results:
            with open_region(self._writer, tile, self._kept_plane, sweep.results, held) as region:
                for node in sweep.results:
                    held[node] = self._buffer("result", node)
                    region.hold(node, held[node])
        if stores := sweep.result_stores:
            writer = self._writer
            with writer.when(self._is_first()), open_region(writer, tile, self._kept_plane, stores, held) as region:
                region.store(stores)

    def _buffer(self, name: str, node: Node) -> ir.Buffer:
        return self._builder.buffer(f"{name}_buffer", node.dtype, (self._width,))

    def _is_first(self) -> ir.Expr:
        return ir.apply("eq", self._split, 0)
