"""The further tilings of a dynamic kernel, for launches at which an axis of the tile is short.

A tile's shape in UB is fixed when the kernel is compiled, and no one shape serves both a million rows of 8 elements
and 8 rows of a million. So the kernel has a body for each of a few shapes, and the host's tiling step picks one by a
tiling key, as in Ascend C. Each body adds to the compile time, so neighbouring shapes lie far apart.
"""

from __future__ import annotations

from dataclasses import replace

from npu_inductor.ascir.graph import Graph
from npu_inductor.codegen.axis_order import TILE_ELEMENTS
from npu_inductor.codegen.tiling import LANES, LEAST_TILE_ELEMENTS, Tiling, widest_cols, with_cols

_RATIO = TILE_ELEMENTS // LEAST_TILE_ELEMENTS
"""A row that is just too long for one shape fills the next one enough to make a tile of the least size."""
_LEAST_COLS = 16
_MOST_MASKED_ACCESSES = 4
_MIDDLE_COLS = 256


def with_variants(graph: Graph, general: Tiling, room: int, sweeps: int) -> list[Tiling]:
    """A kernel's tilings in the order of preference. The last serves every size, as `general` does."""
    variants = [*(_holding_rows(general, room) if sweeps > 1 else ()), *_holding_cols(general, room, sweeps)]
    # The vectoriser cuts a region at the edges of each mask. With many, as in pooling, one body takes seconds.
    if variants and not sweeps and sum(access.mask is not None for access in graph.accesses) > _MOST_MASKED_ACCESSES:
        return [with_cols(general.plane, min(general.cols, _MIDDLE_COLS), room)]
    return [*variants, general]


def _holding_cols(general: Tiling, room: int, sweeps: int) -> list[Tiling]:
    row, col = general.plane.row, general.plane.col
    if col is None or col.is_static:
        return []
    if row is None:
        return [replace(general, holds=col)] if col.reduced and sweeps > 1 else []
    widest, elements = min(widest_cols(room), general.cols), min(room, TILE_ELEMENTS)
    if row.reduced and row.is_static and col.reduced and sweeps > 1 and 0 < row.hint * LANES <= elements:
        widest = min(widest, widest_cols(2 * elements // row.hint))  # The tile then holds both reduced axes.
    widths = [cols for cols in (widest // _RATIO**2, widest // _RATIO) if cols >= _LEAST_COLS]
    if row.reduced and not col.reduced:
        widths = widths[-1:]  # A column is summed in order, so a taller tile would lose accuracy.
    elif col.reduced and sweeps:
        widths.append(widest)  # Whole rows need no running totals, so one tile's transfers overlap another's work.
    return [replace(with_cols(general.plane, cols, room), holds=col) for cols in widths]


def _holding_rows(general: Tiling, room: int) -> list[Tiling]:
    """A reduction down the columns reads them from GM only once if a tile holds them whole."""
    row, col = general.plane.row, general.plane.col
    if row is None or col is None or row.is_static or not row.reduced:
        return []
    if col.reduced:
        return [replace(general, holds=row)] if general.covers(col) else []
    widths = dict.fromkeys(min(cols, general.cols) for cols in (_RATIO * LANES, LANES))
    return [replace(with_cols(general.plane, cols, room), holds=row) for cols in widths]
