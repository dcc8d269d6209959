"""Cuts the axes of a kernel into tiles whose sizes its factory works out, and deals the tiles out to the grid."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from npu_core.chips import FRACTAL_ROWS
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, Meta, is_python, is_static
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.chunks import chunked
from npu_tilelang_migrate.migrate.transform.nodes import MapProgram

_ALIGNED = 32
"""Elements in 32 bytes, of any dtype."""
_LONG_ROW = 256
_WIDEST = 512
"""Columns of a tile that has rows too. Wider rows would move no faster, and fewer would share a vector."""
_FULL_TILE = 8192
CHUNKED = "a row that does not fit is read again for each pass, in chunks of"
"""How the report starts to name that change. `--verify` tries long rows on the ports that have it."""
_SQUARE = 64
_LONGEST_DYNAMIC = 4096
"""Elements of an axis whose length only the launch knows. A vector instruction's fixed cost is then a sixth of it."""
_MOST_DYNAMIC_ROWS = 171
"""8,192 rows on 48 cores. Tiles that divide it evenly also share other large powers of two evenly among the cores."""
_PRODUCT_ROWS, _PRODUCT_COLUMNS = 256, 128
"""A product of this size fills L0C. Its factors load in 1.2 times the cube's time, and those of 128 x 128 in 1.6."""


@dataclass(frozen=True, eq=False)
class AxisTiling:
    """The size of tiles along one axis."""

    size: Meta
    length: m.Scalar
    multiple: int
    most: m.Scalar | None
    block: Counter | None
    """The axis of the grid that counts them, if one block does not go through them all."""
    grows: bool = False
    """Whether it is an axis of a GEMM that may be longer than the author's block."""


def cut(
    program: MapProgram,
    spanning: Mapping[Counter, m.Scalar],
    fresh: Callable[[str], str],
    is_long: Callable[[m.Scalar], bool],
) -> list[AxisTiling]:
    """The tiles, columns first. `is_long` says of an extent whether it may be more than a tile can hold."""
    steps, rows = nodes.maps(program.body), axes.row_lanes(program.body)
    gemms = [step for step in steps if step.op == "gemm"]
    lanes = sorted(axes.all_lanes(program.body), key=lambda lane: nodes.among(lane, rows))
    is_turned = any(_is_transposed(step) for step in steps)
    free = [lane for lane in lanes if axes.is_free(program.body, lane)]
    tiles = []
    for lane in lanes:
        is_row, length = nodes.among(lane, rows), lane.extent
        multiple = 1 if is_row else _ALIGNED if rows else _LONG_ROW
        most: m.Scalar | None = None
        grows = False
        if any(nodes.among(lane, gemm.lanes) for gemm in gemms):
            if not nodes.among(lane, free) or not (is_row or lane in spanning):
                continue
            multiple, grows = FRACTAL_ROWS, lane in spanning
            most = length if not grows else _PRODUCT_ROWS if is_row and is_static(length) else _PRODUCT_COLUMNS
        elif is_turned:
            multiple, most = _ALIGNED, _SQUARE
        elif not is_row and rows and nodes.among(lane, free):
            most = _widest(rows)
        if not is_static(length) and most is None:
            most = _MOST_DYNAMIC_ROWS if is_row else _LONGEST_DYNAMIC
        is_short = (m.static(length) or _SQUARE + 1) <= _SQUARE and not is_row and lane not in spanning
        is_spread = nodes.among(lane, free) and not is_short
        if not is_spread and not is_long(length):
            continue
        name = f"tile_{length}" if isinstance(length, Meta | m.Var) and str(length).isidentifier() else ""
        size = Meta(fresh(name or ("tile_rows" if is_row else "tile_cols")), least=multiple, has_known_dtype=True)
        size.multiple = min(multiple, _ALIGNED)
        if is_spread:
            block = _spread_over_grid(program, lane, size, is_row if rows else None)
            tiles.append(AxisTiling(size, length, multiple, most, block, grows))
        elif (body := chunked(program.body, lane, size)) is not None:
            program.body = body
            tiles.append(AxisTiling(size, length, min(multiple, _ALIGNED), most, None))
            program.changes.append(f"{CHUNKED} `{size}`")
    return tiles


def _widest(rows: list[Counter]) -> m.Scalar:
    """Where a block has few rows, its tile must be wider for vector instructions to be worth their fixed cost."""
    counts = [row.extent for row in rows if is_python(row.extent)]
    return m.apply("max", _WIDEST, m.apply("floordiv", _FULL_TILE, counts[0])) if len(counts) == len(rows) else _WIDEST


def _is_transposed(step: nodes.Map) -> bool:
    if step.op == "gemm" or len(step.lanes) != 2:
        return False
    row, column = axes.row_and_column(step)
    for load in (step.target, *nodes.reads(step)):
        places = [[n for n, index in enumerate(load.starts) if nodes.mentions(index, lane)] for lane in (row, column)]
        if all(places) and places[0][-1] > places[1][-1]:
            return True
    return False


def _spread_over_grid(program: MapProgram, lane: Counter, size: Meta, is_row: bool | None) -> Counter:
    length = lane.extent
    stem = {True: "row", False: "col", None: "start"}[is_row]
    block = nodes.TileIndex(f"{stem}_tile", m.INT32, m.Role.BLOCK, extent=m.apply("ceildiv", length, size))
    origin = m.Var(stem, m.INT32, m.Role.LET, block * size)
    axes.resize(program.body, lane, size)
    lane.live = algebra.simplified(length - origin)
    assert origin.value is not None
    program.body = (m.Let(origin, origin.value), *nodes.normalised(axes.renumbered(program.body, lane, origin + lane)))
    program.grid.insert(sum(isinstance(other, nodes.TileIndex) for other in program.grid), block)
    return block
