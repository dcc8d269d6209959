"""Kernels with a scan, such as a cumulative sum.

Each core takes a run of tiles of the kept axes, and walks along the scanned one. Within a tile, each element is
combined with the one 1, 2, 4… places before it. That goes through a workspace, because only a transfer can shift
data by less than a block.

With fewer such tiles than cores, several cores share the scanned axis. Each first combines its part into a total, and
after a barrier scans that part, starting from the totals of the parts before it.
"""

from __future__ import annotations

from npu_core import ir
from npu_inductor.ascir.graph import Graph, Node
from npu_inductor.codegen.axis_order import Plane
from npu_inductor.codegen.kernel_writer import AxisSpan, Grid, KernelWriter, TileSpans
from npu_inductor.codegen.region import RegionWriter, open_region


def scan_of(graph: Graph) -> Node | None:
    return next((node for node in graph.nodes if node.op == "scan"), None)


def write_scan(writer: KernelWriter, scan: Node) -> ir.Expr:
    """Write the kernel's body, and return its block_dim."""
    return _ScanWriter(writer, scan).write()


class _ScanWriter:
    def __init__(self, writer: KernelWriter, scan: Node) -> None:
        self._writer, self._builder, self._scan = writer, writer.builder, scan
        tiling, host = writer.tiling, writer.builder.on_host
        [self._axis], self._plane = writer.graph.reduced_axes, tiling.plane
        self._kept_plane = Plane(None, next((axis for axis in tiling.plane.axes if not axis.reduced), None))
        self._kept, self._steps = Grid(writer, "tiles", writer.graph.kept_axes), Grid(writer, "steps", [self._axis])

        cores = ir.const(writer.chip.vector_cores)
        self._teams = host("teams", ir.maximum(ir.minimum(self._kept.count, cores), 1))
        splits = ir.maximum(ir.minimum(cores // self._teams, self._steps.count), 1)
        self._splits = ir.ONE if self._steps.count == ir.ONE else host("splits", splits)
        self._blocks = host("blocks", self._teams * self._splits)
        self._split = ir.BLOCK_IDX % self._splits

        self._width = tiling.step(self._kept_plane.col) if self._kept_plane.col else 1
        self._partials = writer.workspace("partials", scan.dtype, (self._blocks, tiling.rows, tiling.cols))
        self._carry = self._builder.buffer("carry", scan.dtype, (self._width,))

    def write(self) -> ir.Expr:
        writer, stores = self._writer, self._writer.graph.stores
        with writer.share("tile", self._kept.count, ir.BLOCK_IDX // self._splits, self._teams, stages=1) as number:
            tile = self._kept.tile(number)
            self._reset_carry(tile)
            if self._splits != ir.ONE:
                # With more than one split, each block has exactly one tile, so all of them reach the barrier once.
                with writer.when(ir.apply("gt", self._splits, 1)):
                    self._carry_earlier_parts(tile)
            with writer.share("step", self._steps.count, self._split, self._splits, stages=1) as step:
                whole = {**tile, **self._steps.tile(step)}
                self._load(whole)
                self._scan_partials(whole)
                with open_region(writer, whole, self._plane) as region:
                    region.define(self._scan, self._after_carry(region, self._partial(*region.variables)))
                    region.store(stores)
                if self._steps.count != ir.ONE:
                    self._add_to_carry(tile, whole[self._axis].extent - 1)
        return self._blocks

    def _carry_earlier_parts(self, tile: TileSpans) -> None:
        writer, b, axis = self._writer, self._builder, self._axis
        with writer.share("step", self._steps.count, self._split, self._splits, stages=1) as step:
            whole = {**tile, **self._steps.tile(step)}
            self._load(whole)
            self._fold_into_carry(whole)
        totals = writer.workspace("totals", self._scan.dtype, (self._blocks, self._width))
        with open_region(writer, tile, self._kept_plane) as region:
            position = region.position(self._carry)
            b.store(totals, (ir.BLOCK_IDX, *position), b.let("total", ir.Element(self._carry, position)))
        b.call("sync_all")

        self._reset_carry(tile)
        capacity = min(writer.tiling.step(axis), writer.chip.vector_cores)
        with b.loop("done", 0, self._split, capacity) as done:
            count = writer.let("count", ir.minimum(capacity, self._split - done))
            earlier = {**tile, axis: AxisSpan(ir.ZERO, count, capacity)}
            with open_region(writer, earlier, self._plane) as region:
                part = ir.BLOCK_IDX - self._split + done + region.variables[1 if axis == self._plane.col else 0]
                total = b.let("total", ir.Element(totals, (part, *region.position(self._carry))))
                b.store(self._partials, self._partial(*region.variables).indices, total)
            self._fold_into_carry(earlier)

    def _load(self, whole: TileSpans) -> None:
        with open_region(self._writer, whole, self._plane, self._writer.graph.stores) as region:
            value = region.value(self._scan.args[0])
            self._builder.store(self._partials, self._partial(*region.variables).indices, value)

    def _scan_partials(self, whole: TileSpans) -> None:
        span = whole[self._axis]
        with self._builder.loop("level", 0, (span.capacity - 1).bit_length()) as level:
            distance = self._writer.let("distance", ir.apply("shl", ir.ONE, level))
            self._combine_pairs(whole, span.extent - distance, distance, target=distance)

    def _fold_into_carry(self, whole: TileSpans) -> None:
        """Combine the upper half of the partials with the lower, until one is left. Every scan's operator commutes."""
        span = whole[self._axis]
        if self._scan.dtype.is_float and self._scan.combine == "add":
            # Terms that cancel must meet before they grow, as in an alternating series, so only neighbours are added.
            self._scan_partials(whole)
            self._add_to_carry(whole, span.extent - 1)
            return
        levels = (span.capacity - 1).bit_length()
        with self._builder.loop("level", 0, levels) as level:
            distance = self._writer.let("distance", ir.apply("shl", ir.ONE, levels - 1 - level))
            self._combine_pairs(whole, ir.minimum(span.extent - distance, distance), distance, target=ir.ZERO)
        self._add_to_carry(whole, ir.ZERO)

    def _combine_pairs(self, whole: TileSpans, count: ir.Expr, distance: ir.Expr, target: ir.Expr) -> None:
        """Combine the first `count` partials with those `distance` further on, and store them from `target` on."""
        writer, b, span = self._writer, self._builder, whole[self._axis]
        pairs = {**whole, self._axis: AxisSpan(span.start, count := writer.let("pairs", count), span.capacity)}
        with b.when(ir.apply("gt", count, 0)), open_region(writer, pairs, self._plane) as region:
            earlier, later, result = (self._partial(*region.variables, shift) for shift in (0, distance, target))
            b.store(self._partials, result.indices, ir.apply(self._scan.combine, earlier, later))

    def _reset_carry(self, tile: TileSpans) -> None:
        with open_region(self._writer, tile, self._kept_plane) as region:
            self._builder.store(self._carry, region.position(self._carry), self._scan.identity)

    def _add_to_carry(self, tile: TileSpans, place: ir.Expr) -> None:
        with open_region(self._writer, tile, self._kept_plane) as region:
            [across] = region.position(self._carry)
            element = self._partial(across, place) if self._axis == self._plane.col else self._partial(place, across)
            self._builder.store(self._carry, [across], self._after_carry(region, element))

    def _partial(self, row: ir.Expr, col: ir.Expr, shift: ir.ExprLike = 0) -> ir.Element:
        place = (row, col + shift) if self._axis == self._plane.col else (row + shift, col)
        return ir.Element(self._partials, (ir.BLOCK_IDX, *place))

    def _after_carry(self, region: RegionWriter, element: ir.Element) -> ir.Expr:
        return ir.apply(self._scan.combine, ir.Element(self._carry, region.position(self._carry)), element)
