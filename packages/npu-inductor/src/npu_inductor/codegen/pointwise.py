"""Kernels without reductions: each core takes a run of tiles."""

from __future__ import annotations

from npu_core import ir
from npu_inductor.ascir.graph import Node
from npu_inductor.ascir.pieces import Piece
from npu_inductor.codegen.axis_order import Road
from npu_inductor.codegen.frame import Frame, Span, Tile
from npu_inductor.codegen.region import open_region, stage
from npu_inductor.codegen.reuse import Walk


def write_pointwise(frame: Frame, pieces: list[Piece]) -> ir.Expr:
    """Write the kernel's body, and return its block_dim."""
    common = _common_accesses(frame, pieces)
    walk = Walk(frame, "tile", frame.graph.axes, common)
    blocks = frame.builder.on_host("blocks", ir.maximum(ir.minimum(walk.count, frame.chip.vector_cores), 1))
    with walk.share({}, ir.BLOCK_IDX, blocks, stages=2) as (tile, staged):
        staged += [stage(frame, tile, load) for load in common if _is_also_shifted(frame, load, pieces)]
        for piece in pieces:
            part = _overlap(frame, tile, piece)
            is_met = ir.as_expr(True)
            for axis in piece.bounds:
                is_met = ir.apply("and", is_met, ir.apply("gt", part[axis].extent, 0))
            if ir.static(is_met) == 0:
                continue
            stores = piece.graph.stores
            with frame.when(is_met), open_region(frame, part, frame.tiling.plane, stores, staged=staged) as region:
                region.store(stores)
    return blocks


def _common_accesses(frame: Frame, pieces: list[Piece]) -> list[Node]:
    """The accesses of the whole tile, provided that each piece starts at a block of it in UB."""
    for piece in pieces:
        for axis, (low, high) in piece.bounds.items():
            is_static = axis == frame.tiling.plane.col and frame.tiling.covers(axis) and (high - low).is_Integer
            if not (is_static and low.is_Integer and low % ir.BLOCK_BYTES == 0):
                return []
    return [access for access in frame.graph.accesses if access.mask is None]


def _is_also_shifted(frame: Frame, load: Node, pieces: list[Piece]) -> bool:
    """Whether a piece reads another part of the load's row, as a rotary embedding does."""
    plane = frame.tiling.plane
    is_written = any(store.operand == load.operand for store in frame.graph.stores)
    if len(pieces) < 2 or is_written or load.address is not None or plane.road(load) is not Road.DENSE:
        return False
    assert plane.col is not None
    others = (other for piece in pieces for other in piece.graph.accesses)
    return any(0 < abs(other.distance_from(load) or 0) < plane.col.hint for other in others)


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
