"""Kernels with a matrix product.

Each block takes a run of tiles of the result. Without an epilogue, a tile goes from L0C straight to the output.
Otherwise it goes through a channel to the block's two vector cores, which take half the rows each. The core's passes
stage the factors, split the work between the cores and order them.
"""

from __future__ import annotations

import math

from npu_core import ir
from npu_core.analysis.tiling import even_step
from npu_core.chips import FRACTAL_ROWS, Chip, Space
from npu_inductor.ascir.graph import Axis, Graph, Node
from npu_inductor.ascir.indexing import strides
from npu_inductor.codegen.axis_order import TILE_ELEMENTS, Plane
from npu_inductor.codegen.kernel_writer import AxisSpan, Grid, KernelWriter, TileSpans
from npu_inductor.codegen.region import open_region
from npu_inductor.codegen.tiling import Tiling

_SHAPES = ((256, 256), (128, 256), (128, 128))
_SUM_BYTES = 4
_STAGES = 2


def product_of(graph: Graph) -> Node | None:
    return next((node for node in graph.nodes if node.combine == "dot"), None)


def choose_cube_tiling(graph: Graph, chip: Chip) -> Tiling:
    """The largest tile that L0C holds and that still gives each core one. Larger tiles read less of GM."""
    *_, row, col = graph.kept_axes
    shapes = [(rows, cols) for rows, cols in _SHAPES if rows * cols * _SUM_BYTES <= chip.memory[Space.L0C]]
    tilings = [Tiling(Plane(row, col), _step(row, rows), _step(col, cols)) for rows, cols in shapes]
    if not all(axis.is_static for axis in graph.kept_axes):
        return tilings[0]  # Each launch makes the choice, in `_shrink_at_launch`.
    return next((tiling for tiling in tilings if tiling.count(graph.kept_axes) >= chip.cube_cores), tilings[-1])


def _step(axis: Axis, limit: int) -> int:
    return ir.round_up(even_step(axis.hint, limit, FRACTAL_ROWS), FRACTAL_ROWS) if axis.is_static else limit


def _shrink_at_launch(writer: KernelWriter) -> None:
    """Have the host go down `_SHAPES`, rows first, while a dynamic product has fewer tiles than there are cores."""
    axes = writer.graph.kept_axes
    if all(axis.is_static for axis in axes):
        return
    for axis, limit in zip(axes[-2:], _SHAPES[-1], strict=True):
        if (shorter := _step(axis, limit)) < writer.tiling.step(axis):
            is_few = ir.apply("lt", math.prod(map(writer.tiles, axes), start=ir.as_expr(1)), writer.chip.cube_cores)
            step = ir.select(is_few, shorter, writer.steps[axis])
            writer.steps[axis] = writer.builder.on_host(f"{axis.symbol}_step", step)


def write_cube(writer: KernelWriter, product: Node, room: int) -> ir.Expr:
    """Write the kernel's body, and return its block_dim. The epilogue takes at most `room` elements at a time."""
    b, graph, shape = writer.builder, writer.graph, (writer.tiling.rows, writer.tiling.cols)
    (*_, row, col), [depth], (lhs, rhs) = graph.kept_axes, graph.reduced_axes, product.args
    _shrink_at_launch(writer)
    grid = Grid(writer, "tiles", graph.kept_axes)
    blocks = b.on_host("blocks", ir.maximum(ir.minimum(grid.count, writer.chip.cube_cores), 1))
    with writer.share("tile", grid.count, ir.BLOCK_IDX, blocks, _STAGES) as number:
        tile = grid.tile(number)
        whole = {**tile, depth: AxisSpan(ir.ZERO, writer.sizes[depth], depth.hint)}
        b.location = product.location
        sums = b.buffer("sums", product.dtype, shape, Space.L0C)
        total = ir.View.of(sums, sizes=(tile[row].extent, tile[col].extent))
        b.call("matmul", total, _window(writer, lhs, whole, row, depth), _window(writer, rhs, whole, depth, col))
        if all(_is_drained(store, product, row, col) for store in graph.stores):
            for store in graph.stores:
                b.call("drain", _window(writer, store, tile, row, col), total)
        else:
            products = b.buffer("products", product.dtype, shape, Space.GM)
            b.call("drain", ir.View.of(products, sizes=total.shape), total)
            _write_epilogue(writer, tile, product, products, room)
    return blocks


def _is_drained(store: Node, product: Node, row: Axis, col: Axis) -> bool:
    """Whether the way out of L0C can make this store: it can round, and writes whole rows."""
    [value] = store.args
    if value.op == "cast" and value.dtype.is_float and product.dtype.is_float:
        [value] = value.args
    steps = strides(store.index, (row.symbol, col.symbol)) if store.is_plain else None
    return value is product and steps is not None and steps[1] == 1


def _window(writer: KernelWriter, access: Node, tile: TileSpans, row: Axis, col: Axis) -> ir.View:
    starts = {axis.symbol: span.start for axis, span in tile.items()}
    steps = strides(access.index, (row.symbol, col.symbol))
    assert access.operand is not None and steps is not None, "the factors of a product lie in strided memory"
    along = zip((row, col), steps, strict=True)
    dims = (ir.Dim(tile[axis].extent, 0, writer.integer(step, starts)) for axis, step in along)
    return ir.View(writer.tensors[access.operand], (writer.integer(access.index, starts),), tuple(dims))


def _write_epilogue(writer: KernelWriter, tile: TileSpans, product: Node, products: ir.Buffer, room: int) -> None:
    """Run the epilogue on this vector core's half of a tile."""
    *_, row, col = writer.graph.kept_axes
    rows, cols = tile[row], tile[col]
    capacity = even_step(rows.capacity // 2, max(min(room, TILE_ELEMENTS) // cols.capacity, 1), 1)
    half = writer.let("half", (rows.extent + 1) // 2)
    end = writer.let("end", ir.minimum((ir.SUBBLOCK_IDX + 1) * half, rows.extent))
    with writer.builder.loop("band", ir.SUBBLOCK_IDX * half, end, capacity, stages=_STAGES) as start:
        band = AxisSpan(rows.start + start, writer.let("band_rows", ir.minimum(capacity, end - start)), capacity)
        with open_region(writer, {**tile, row: band}, writer.tiling.plane) as region:
            region.define(product, ir.Element(products, (start + region.variables[0], region.variables[1])))
            region.store(writer.graph.stores)
