"""What spellings ask about their operands, and the ways in which they are put together."""

from __future__ import annotations

from npu_core.chips import Space
from npu_core.errors import NoSpellingError
from npu_core.ir import BLOCK_BYTES, Expr, Layout, Tensor, Tile, View, is_multiple, static
from npu_core.ops.binding import Bound

BY_ELEMENT = "@elements"
"""A loop on the scalar unit, for an instruction that scalar expressions have."""
SCRATCH_BYTES = 8192
"""The size of `$tmp`."""
TRANSPOSED = "t_"
"""Before a port's name, it stands for the window with rows and columns swapped."""
BY_COLUMNS = (Layout.DN, Layout.ZN, Layout.NN)
"""The layouts whose lines are columns."""


def with_barriers(*steps: str) -> str:
    """Vector instructions, each of which needs the result of the one before."""
    return "; npu::vector_barrier(); ".join(steps)


def tile_at(bound: Bound, port: str, prefix: str = "") -> Tile:
    window = bound.window(port)
    assert isinstance(window, Tile), "in a placed kernel, all on-chip memory is tiles"
    return window.transposed() if prefix == TRANSPOSED else window


def is_scalar(bound: Bound, port: str) -> bool:
    return isinstance(bound.get(port), Expr)


def is_aligned(tile: Tile) -> bool:
    """Whether each line of a window surely starts on a block."""
    along_lines = tile.row if tile.type.layout in BY_COLUMNS else tile.col
    return is_multiple(along_lines, BLOCK_BYTES * 8 // tile.dtype.bits)


def if_aligned(bound: Bound, words: list[str], vector: str, scalar: str) -> str:
    """The vector unit starts only at blocks. `words` are ports, each with its prefix."""
    unsure = [f"${word}" for word in words if not is_aligned(tile_at(bound, word.removeprefix(TRANSPOSED)))]
    return f"if (npu::aligned({', '.join(unsure)})) {vector}; else {scalar}" if unsure else vector


def by_rows(bound: Bound, port: str) -> str:
    """The prefix under which a tile is ND, NZ or ZZ."""
    return TRANSPOSED if tile_at(bound, port).type.layout in BY_COLUMNS else ""


def is_whole(tile: Tile) -> bool:
    sizes = tuple(map(static, (tile.row, tile.col, *tile.shape)))
    return sizes == (0, 0, tile.type.rows, tile.type.cols)


def column_stride(bound: Bound, port: str, prefix: str = "") -> int | None:
    """The elements from one column of a GM window to the next, if that is known."""
    view = bound.window(port)
    assert isinstance(view, View) and isinstance(view.base, Tensor)
    dim = view.dims[0 if prefix == TRANSPOSED else 1]
    return 1 if dim.axis is None or static(dim.size) == 1 else static(dim.step * view.base.strides[dim.axis])


def require_scalars(bound: Bound) -> None:
    """Refuse a call that would take elements of its main dtype through the scalar unit, which lacks that dtype."""
    if bound.dtype is not None and bound.dtype.is_coded:
        raise NoSpellingError(f"the scalar unit has no {bound.dtype}", hint="use its bytes as u8")


def no_path(source: Tile | None, target: Tile | None) -> NoSpellingError:
    """None stands for GM."""
    ends = (Space.GM.name if tile is None else f"{tile.type.layout} in {tile.space.name}" for tile in (source, target))
    return NoSpellingError("PTO has no way from {} to {}".format(*ends))
