"""Chooses the capacity of a tile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from npu_core.analysis.tiling import even_step
from npu_core.ir import round_up
from npu_inductor.ascir.graph import Axis, Node
from npu_inductor.codegen.axis_order import TILE_ELEMENTS, AccessKind, Plane

LEAST_TILE_ELEMENTS = 1024
"""A smaller tile is not worth starting a core for, and its transfers are short."""
LANES = 64
"""The number of float32 elements in one vector."""
_ROWS_TO_TRANSPOSE = 64
_ROWS_TO_REDUCE = 8
_BLOCK_ELEMENTS = 8


@dataclass(frozen=True)
class Tiling:
    plane: Plane
    rows: int
    cols: int
    stages: int = 2
    holds: Axis | None = None
    """A dynamic axis that fits one tile. A launch at which it does not must take another tiling."""
    spread: tuple[Axis, ...] = ()
    """The axes whose tiles the vector cores share. If one is dynamic, a launch may take less than the capacity."""

    def step(self, axis: Axis) -> int:
        return self.rows if axis == self.plane.row else self.cols if axis == self.plane.col else 1

    def covers(self, axis: Axis) -> bool:
        """Whether one tile holds the whole axis, at every launch."""
        return axis == self.holds or (axis.is_static and int(axis.size) <= self.step(axis))

    def count(self, axes: Sequence[Axis]) -> int:
        """The number of tiles along some static axes."""
        return math.prod(-(-axis.hint // self.step(axis)) for axis in axes)

    @property
    def footprint(self) -> int:
        return self.rows * _padded(self.cols)


def choose_tiling(plane: Plane, accesses: list[Node], room: int, rereads: bool) -> Tiling:
    """A tile of at most `room` elements. `rereads` says that the reduced axes are swept more than once."""
    row, col = plane.row, plane.col
    if col is None:
        return Tiling(plane, 1, 1)
    target = min(room, TILE_ELEMENTS)

    least_rows = 1
    if row is not None and any(plane.access_kind(access) is AccessKind.TRANSPOSED for access in accesses):
        least_rows = _ROWS_TO_TRANSPOSE
    elif row is not None and row.reduced and not col.reduced:
        least_rows = row.hint if rereads and row.is_static and row.hint * LANES <= target else _ROWS_TO_REDUCE
    if row is not None and row.is_static:
        least_rows = min(least_rows, row.hint)

    most_cols = max(target // max(least_rows, 1), min(target, LANES))
    if col.reduced and rereads and col.is_static and col.hint <= room:
        cols = max(col.hint, 1)
    elif col.is_static:
        cols = even_step(col.hint, most_cols, LANES)
    else:
        cols = _round_down(most_cols, LANES)
        cols = cols if row is None or col.reduced else min(cols, widest_cols(room))
    return with_cols(plane, cols, room)


def widest_cols(room: int) -> int:
    """The columns of a tile with at least two rows. It is a power of two, as the sizes of many tensors are."""
    return 1 << max(min(room, TILE_ELEMENTS).bit_length() - 2, 0)


def with_cols(plane: Plane, cols: int, room: int) -> Tiling:
    """A tile of `cols` columns, and as many rows as `room` allows."""
    row, most_rows = plane.row, max(min(room, TILE_ELEMENTS) // _padded(cols), 1)
    if row is None:
        return Tiling(plane, 1, cols)
    if row.is_static:
        return Tiling(plane, even_step(row.hint, most_rows, _BLOCK_ELEMENTS), cols)
    return Tiling(plane, _round_down(most_rows, _BLOCK_ELEMENTS), cols)


def shrink_for_all_cores(tiling: Tiling, axes: Sequence[Axis], cores: int) -> Tiling:
    """Shorten a tile along the static ones of `axes`, rows first, until there is one for each core."""
    for axis in tiling.plane.axes:
        if axis not in axes or not all(other.is_static for other in axes) or not 0 < tiling.count(axes) < cores:
            continue
        wanted = -(-cores // tiling.count([other for other in axes if other != axis]))
        least = max(LEAST_TILE_ELEMENTS * tiling.step(axis) // (tiling.rows * tiling.cols), 1)
        limit = min(max(axis.hint // wanted, least), tiling.step(axis))
        if axis == tiling.plane.row:
            tiling = replace(tiling, rows=even_step(axis.hint, limit, _BLOCK_ELEMENTS))
        else:
            narrow = replace(tiling, cols=even_step(axis.hint, max(limit, LANES), LANES))
            tiling = _with_more_reduced_rows(narrow, axes, cores, tiling.footprint)
    return tiling


def _with_more_reduced_rows(tiling: Tiling, axes: Sequence[Axis], cores: int, room: int) -> Tiling:
    """A tile that has given up columns takes as many rows more, if they are reduced and each core still gets some."""
    row = tiling.plane.row
    if row is None or row in axes or not (row.reduced and row.is_static):
        return tiling
    rows_of_core = -(-row.hint // max(cores // tiling.count(axes), 1))
    return replace(
        tiling, rows=max(even_step(rows_of_core, room // _padded(tiling.cols), _BLOCK_ELEMENTS), tiling.rows)
    )


def _round_down(value: int, multiple: int) -> int:
    return value - value % multiple or value


def _padded(cols: int) -> int:
    return round_up(cols, _BLOCK_ELEMENTS)
