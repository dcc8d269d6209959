"""Writes the logical kernel of a graph, with the largest tiles that fit UB."""

from __future__ import annotations

from npu_core import ir, pipeline
from npu_core.chips import Space
from npu_core.errors import MemoryOverflowError
from npu_inductor.ascir.graph import Graph, Node
from npu_inductor.ascir.passes import plan_passes
from npu_inductor.ascir.pieces import Piece, cut_at_masks
from npu_inductor.codegen.axis_order import Plane, Road, choose_plane
from npu_inductor.codegen.cube import choose_cube_tiling, product_of, write_cube
from npu_inductor.codegen.frame import Frame
from npu_inductor.codegen.pointwise import write_pointwise
from npu_inductor.codegen.reduction import write_reduction
from npu_inductor.codegen.scan import scan_of, write_scan
from npu_inductor.codegen.tiling import choose_tiling

_TEMPORARY_BYTES = 8
"""A guess at what the values between the loads and the stores take, for each element."""


def generate_kernel(name: str, graph: Graph, options: pipeline.Options) -> ir.Kernel:
    chip, product, scan = options.chip, product_of(graph), scan_of(graph)
    passes = plan_passes(graph) if graph.reduced_axes and not (product or scan) else []
    pieces = [Piece(graph, {})] if graph.reduced_axes else cut_at_masks(graph)
    accesses = max((piece.graph.accesses for piece in pieces), key=len, default=[])
    plane = Plane(*graph.kept_axes[-2:]) if product else choose_plane(graph, accesses)
    room = max(chip.memory[Space.UB] // _bytes_per_element(plane, accesses), 1)
    while True:
        tiling = choose_cube_tiling(graph, chip) if product else choose_tiling(plane, accesses, room, len(passes) > 1)
        frame = Frame(graph, tiling, chip)
        if product:
            block_dim = write_cube(frame, product, room)
        elif scan:
            block_dim = write_scan(frame, scan)
        else:
            block_dim = write_reduction(frame, passes) if passes else write_pointwise(frame, pieces)
        kernel = frame.builder.finish(name, block_dim=block_dim)
        try:
            pipeline.lower(kernel, options)
        except MemoryOverflowError as overflow:
            if room == 1:
                raise
            room = max(min(room, tiling.footprint) * overflow.available // overflow.needed, 1)
        else:
            return kernel


def _bytes_per_element(plane: Plane, accesses: list[Node]) -> int:
    double_buffered = (2 * node.dtype.bytes_for(1) for node in accesses if plane.road(node) is not Road.BROADCAST)
    return sum(double_buffered) + _TEMPORARY_BYTES
