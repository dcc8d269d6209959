"""Writes the logical kernel of a graph, with the largest tiles that fit UB."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from npu_core import ir, pipeline
from npu_core.chips import Chip, Space
from npu_core.errors import MemoryOverflowError
from npu_inductor.ascir.graph import Axis, Graph, Node
from npu_inductor.ascir.sweeps import plan_sweeps
from npu_inductor.codegen.axis_order import TILE_ELEMENTS, AccessKind, Plane, choose_plane
from npu_inductor.codegen.cube import choose_cube_tiling, product_of, write_cube
from npu_inductor.codegen.kernel_writer import KernelWriter
from npu_inductor.codegen.pointwise import write_pointwise
from npu_inductor.codegen.reduction import write_reduction
from npu_inductor.codegen.reuse import with_fewer_repeats
from npu_inductor.codegen.scan import scan_of, write_scan
from npu_inductor.codegen.tiling import LEAST_TILE_ELEMENTS, Tiling, choose_tiling, shrink_for_all_cores
from npu_inductor.codegen.variants import with_variants

_TEMPORARY_BYTES = 8
"""A guess at what the values between the loads and the stores take, for each element."""


def generate_kernel(name: str, graph: Graph, options: pipeline.Options) -> ir.Kernel:
    chip, product, scan = options.chip, product_of(graph), scan_of(graph)
    sweeps = plan_sweeps(graph) if graph.reduced_axes and not (product or scan) else []
    accesses = graph.busiest_accesses
    plane = Plane(*graph.kept_axes[-2:]) if product else choose_plane(graph, accesses)
    room = max(chip.memory[Space.UB] // _bytes_per_element(plane, accesses), 1)

    def write(tilings: Sequence[Tiling]) -> ir.Kernel:
        writer = KernelWriter(graph, chip)

        def write_body() -> ir.Expr:
            if product:
                return write_cube(writer, product, room)
            if scan:
                return write_scan(writer, scan)
            return write_reduction(writer, sweeps) if sweeps else write_pointwise(writer)

        block_dim = writer.write_bodies(tilings, write_body)
        kernel = writer.builder.finish(name, block_dim=block_dim)
        pipeline.require_fit(kernel, options)
        return kernel

    def spread(tiling: Tiling) -> Tiling:
        axes = _spread_axes(graph, plane, len(sweeps))
        tiling = shrink_for_all_cores(replace(tiling, spread=axes), axes, chip.vector_cores)
        return with_fewer_repeats(tiling, graph.kept_axes, accesses, chip.vector_cores)

    # Reading a row once is worth more than overlapping transfers, so a row that may just fit UB is tried whole.
    row_axis = plane.col if len(sweeps) > 1 and graph.reduced_axes == (plane.col,) else None
    for tiling in _whole_row_tilings(graph, plane, room, chip) if row_axis and row_axis.is_static else ():
        with contextlib.suppress(MemoryOverflowError):
            return write([tiling])
    is_transposed = any(plane.access_kind(access) is AccessKind.TRANSPOSED for access in accesses)
    has_dynamic_rows = row_axis and not row_axis.is_static and plane.row and not is_transposed
    longest_row = _longest_row(plane, chip, write) if has_dynamic_rows else 0
    while True:
        if product:
            tilings = [choose_cube_tiling(graph, chip)]
        else:
            general = choose_tiling(plane, accesses, room, len(sweeps) > 1)
            *variants, general = with_variants(graph, general, room, len(sweeps))
            long_rows = [_single_row(plane, longest_row)] if longest_row > general.cols else []
            tilings = [*map(spread, [*variants, *long_rows, general])]
        try:
            return write(tilings)
        except MemoryOverflowError as overflow:
            if room == 1:
                raise
            footprint = max(tiling.footprint for tiling in tilings if tiling.stages > 1)
            room = max(min(room, footprint) * overflow.available // overflow.needed, 1)
            # The long row fits alone, and may fail to beside the other bodies' buffers only for gaps between them.
            longest_row = max(longest_row - LEAST_TILE_ELEMENTS, 0) if room > LEAST_TILE_ELEMENTS else 0


def _spread_axes(graph: Graph, plane: Plane, sweeps: int) -> tuple[Axis, ...]:
    """The axes along which tiles shrink to give each core one."""
    reduced = graph.reduced_axes
    is_short = all(axis.is_static for axis in reduced) and math.prod(a.hint for a in reduced) <= LEAST_TILE_ELEMENTS
    # Cutting a reduced axis would cost later sweeps their data in UB. A scan down the columns does better to cut its
    # rows, since cores that share one scan read it twice.
    is_kept_whole = is_short or sweeps > 1 or (sweeps == 0 and plane.col not in reduced)
    return graph.kept_axes if is_kept_whole else graph.axes


def _whole_row_tilings(graph: Graph, plane: Plane, room: int, chip: Chip) -> list[Tiling]:
    [col], rows = graph.reduced_axes, math.prod(axis.hint for axis in graph.kept_axes)
    if rows < chip.vector_cores:
        return []
    if not min(room, TILE_ELEMENTS) // 2 < col.hint <= chip.memory[Space.UB] // _TEMPORARY_BYTES:
        return []
    return [Tiling(plane, 1, col.hint, stages) for stages in (2, 1)]


def _single_row(plane: Plane, cols: int) -> Tiling:
    return Tiling(plane, 1, cols, stages=1, holds=plane.col)


def _longest_row(plane: Plane, chip: Chip, write: Callable[[Sequence[Tiling]], ir.Kernel]) -> int:
    """The most elements of a dynamic row that UB holds through all sweeps."""
    cols = chip.memory[Space.UB] // _TEMPORARY_BYTES
    while cols := cols - cols % LEAST_TILE_ELEMENTS:
        try:
            write([_single_row(plane, cols)])
            break
        except MemoryOverflowError as overflow:
            cols = cols * overflow.available // overflow.needed
    return cols


def _bytes_per_element(plane: Plane, accesses: list[Node]) -> int:
    moved = (node for node in accesses if plane.access_kind(node) is not AccessKind.BROADCAST)
    return sum(2 * node.dtype.bytes_for(1) for node in moved) + _TEMPORARY_BYTES  # Transfers are double-buffered.
