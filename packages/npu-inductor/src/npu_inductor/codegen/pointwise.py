"""Kernels without reductions: each core takes a run of tiles."""

from __future__ import annotations

from npu_core import ir
from npu_inductor.ascir.pieces import Piece
from npu_inductor.codegen.frame import Frame, Grid, Span, Tile
from npu_inductor.codegen.region import open_region


def write_pointwise(frame: Frame, pieces: list[Piece]) -> ir.Expr:
    """Write the kernel's body, and return its block_dim."""
    grid = Grid(frame, "tiles", frame.graph.axes)
    blocks = frame.builder.on_host("blocks", ir.maximum(ir.minimum(grid.count, frame.useful_cores()), 1))
    with frame.share("tile", grid.count, ir.BLOCK_IDX, blocks, stages=2) as number:
        tile = grid.tile(number)
        for piece in pieces:
            part = _overlap(frame, tile, piece)
            is_met = ir.as_expr(True)
            for axis in piece.bounds:
                is_met = ir.apply("and", is_met, ir.apply("gt", part[axis].extent, 0))
            if ir.static(is_met) == 0:
                continue
            with frame.when(is_met), open_region(frame, part, frame.tiling.plane) as region:
                region.store(piece.graph.stores)
    return blocks


def _overlap(frame: Frame, tile: Tile, piece: Piece) -> Tile:
    spans = dict(tile)
    for axis, (low, high) in piece.bounds.items():
        span = tile[axis]
        start = frame.let(f"{axis.symbol}_start", ir.maximum(span.start, frame.integer(low)))
        stop = ir.minimum(span.start + span.extent, frame.integer(high))
        extent = frame.let(f"{axis.symbol}_extent", ir.maximum(stop - start, 0))
        longest = int(high - low) if (high - low).is_Integer else span.capacity
        spans[axis] = Span(start, extent, min(span.capacity, longest))
    return spans
