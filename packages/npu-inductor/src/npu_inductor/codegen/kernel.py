"""Writes the logical kernel of a graph, with the largest tiles that fit UB."""

from __future__ import annotations

import contextlib
import math

from npu_core import ir, pipeline
from npu_core.chips import Chip, Space
from npu_core.errors import MemoryOverflowError
from npu_inductor.ascir.graph import Graph, Node
from npu_inductor.ascir.sweeps import plan_sweeps
from npu_inductor.codegen.axis_order import TILE_ELEMENTS, AccessKind, Plane, choose_plane
from npu_inductor.codegen.cube import choose_cube_tiling, product_of, write_cube
from npu_inductor.codegen.kernel_writer import KernelWriter
from npu_inductor.codegen.pointwise import write_pointwise
from npu_inductor.codegen.reduction import write_reduction
from npu_inductor.codegen.reuse import with_fewer_repeats
from npu_inductor.codegen.scan import scan_of, write_scan
from npu_inductor.codegen.tiling import LEAST_TILE_ELEMENTS, Tiling, choose_tiling, shrink_for_all_cores

_TEMPORARY_BYTES = 8
"""A guess at what the values between the loads and the stores take, for each element."""


def generate_kernel(name: str, graph: Graph, options: pipeline.Options) -> ir.Kernel:
    chip, product, scan = options.chip, product_of(graph), scan_of(graph)
    sweeps = plan_sweeps(graph) if graph.reduced_axes and not (product or scan) else []
    accesses = graph.busiest_accesses
    plane = Plane(*graph.kept_axes[-2:]) if product else choose_plane(graph, accesses)
    room = max(chip.memory[Space.UB] // _bytes_per_element(plane, accesses), 1)

    def write(tiling: Tiling) -> ir.Kernel:
        writer = KernelWriter(graph, tiling, chip)
        if product:
            block_dim = write_cube(writer, product, room)
        elif scan:
            block_dim = write_scan(writer, scan)
        else:
            block_dim = write_reduction(writer, sweeps) if sweeps else write_pointwise(writer)
        kernel = writer.builder.finish(name, block_dim=block_dim)
        pipeline.require_fit(kernel, options)
        return kernel

    for tiling in _whole_row_tilings(graph, plane, room, chip) if len(sweeps) > 1 else ():
        with contextlib.suppress(MemoryOverflowError):
            return write(tiling)
    while True:
        if product:
            tiling = choose_cube_tiling(graph, chip)
        else:
            tiling = choose_tiling(plane, accesses, room, len(sweeps) > 1)
            # Cutting a reduced axis would cost a scan its parallelism, and later sweeps their data in UB.
            axes = graph.kept_axes if scan or len(sweeps) > 1 or _has_short_rows(graph) else graph.axes
            tiling = shrink_for_all_cores(tiling, axes, chip.vector_cores)
            tiling = with_fewer_repeats(tiling, graph.kept_axes, accesses, chip.vector_cores)
        try:
            return write(tiling)
        except MemoryOverflowError as overflow:
            if room == 1:
                raise
            room = max(min(room, tiling.footprint) * overflow.available // overflow.needed, 1)


def _has_short_rows(graph: Graph) -> bool:
    """Whether the reduced axes are too short to be worth sharing among cores."""
    return math.prod(axis.hint for axis in graph.reduced_axes) <= LEAST_TILE_ELEMENTS


def _whole_row_tilings(graph: Graph, plane: Plane, room: int, chip: Chip) -> list[Tiling]:
    """Tilings to try for rows that may just fit UB. Reading a row once is worth more than overlapping transfers."""
    col, rows = plane.col, math.prod(axis.hint for axis in graph.kept_axes)
    if col is None or graph.reduced_axes != (col,) or not col.is_static or rows < chip.vector_cores:
        return []
    if not min(room, TILE_ELEMENTS) // 2 < col.hint <= chip.memory[Space.UB] // _TEMPORARY_BYTES:
        return []
    return [Tiling(plane, 1, col.hint, stages) for stages in (2, 1)]


def _bytes_per_element(plane: Plane, accesses: list[Node]) -> int:
    moved = (node for node in accesses if plane.access_kind(node) is not AccessKind.BROADCAST)
    return sum(2 * node.dtype.bytes_for(1) for node in moved) + _TEMPORARY_BYTES  # Transfers are double-buffered.
