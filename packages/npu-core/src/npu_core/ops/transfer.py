"""Instructions that move data between memories."""

from __future__ import annotations

from collections.abc import Mapping

from npu_core.chips import Chip, Pipe, Space
from npu_core.errors import InvalidKernelError, UnsupportedError
from npu_core.ir import ONE, Attribute, DType, Layout, Tensor, Tile, View, Window
from npu_core.ops.binding import Bound
from npu_core.ops.declaration import Access, Copy, Footprint, Instruction, Native, Option, Port, Spread
from npu_core.ops.dtype_sets import FLOATS

GM = frozenset({Space.GM})
ON_CHIP = frozenset(Space) - GM
ATOMIC_DTYPES = FLOATS | {DType.I8, DType.I16, DType.I32}

_MOVE_PIPES = {
    (Space.UB, Space.UB): Pipe.V,
    (Space.UB, Space.L1): Pipe.MTE3,
    (Space.L1, Space.UB): Pipe.V,
    (Space.L1, Space.L0A): Pipe.MTE1,
    (Space.L1, Space.L0B): Pipe.MTE1,
    (Space.L1, Space.BIAS): Pipe.MTE1,
    (Space.L1, Space.SCALING): Pipe.FIX,
}


def needs_strided_dma(view: Window, tile: Window) -> bool:
    """Whether elements that are neighbours in a UB tile may be apart in GM."""
    if not isinstance(view, View) or not isinstance(view.base, Tensor) or tile.space is not Space.UB:
        return False
    if isinstance(tile, Tile):
        down_columns = tile.type.layout is Layout.DN
    else:
        down_columns = tile.dims[-1].axis is None and all(
            size == 1 for size in tile.base.shape[(tile.dims[-2].axis or 0) + 1 :]
        )
    dim = view.dims[-2 if down_columns else -1]
    return dim.axis is not None and dim.size != ONE and dim.step * view.base.strides[dim.axis] != ONE


def _check_dma(view: Window, tile: Window, chip: Chip) -> None:
    if tile.dtype is DType.MASK:
        raise InvalidKernelError("a mask cannot go to or from GM", hint="move its bytes as u8, or `select` with it")
    if isinstance(tile, Tile) and not chip.has_strided_dma and needs_strided_dma(view, tile):
        raise UnsupportedError(
            f"the {chip.name} cannot move `{view.name}` with a stride between neighbouring elements",
            hint="move whole rows, then transpose or gather in UB",
        )


def _check_atomic(bound: Bound, chip: Chip) -> None:
    if bound.attributes["atomic"] and bound.dtype not in ATOMIC_DTYPES:
        raise UnsupportedError(f"the {chip.name} has no atomic add of {bound.dtype}")


def _check_store(bound: Bound, chip: Chip) -> None:
    _check_dma(bound.window("dst"), bound.window("src"), chip)
    _check_atomic(bound, chip)


def _move_pipe(bound: Bound) -> Pipe:
    path = bound.window("src").space, bound.window("dst").space
    if path not in _MOVE_PIPES:
        source, target = (space.name for space in path)
        raise UnsupportedError(f"`move` has no path from {source} to {target}", location=bound.call.location)
    return _MOVE_PIPES[path]


def _written(plain: Access) -> Port:
    def access(attributes: Mapping[str, Attribute]) -> Access:
        return Access.ATOMIC if attributes["atomic"] else plain

    return Port("dst", access, Footprint.SAME if plain is Access.WRITE else Footprint.OWN, spaces=GM)


_ATOMIC = {"atomic": Option(False, (False, True))}
_SCALAR_SPACES = frozenset({Space.GM, Space.UB})
_INDEXING = (Port("index", dtype=DType.I64), Port("mask", dtype=DType.MASK, optional=True))

INSTRUCTIONS = (
    Instruction(
        "load",
        "Copy a window of GM into a tile, in the tile's layout.",
        (Port("dst", Access.WRITE, spaces=frozenset({Space.UB, Space.L1})), Port("src", spaces=GM)),
        pipe=Pipe.MTE2,
        meaning=Copy(),
        check=lambda bound, chip: _check_dma(bound.window("src"), bound.window("dst"), chip),
    ),
    Instruction(
        "store",
        "Copy a UB tile to a window of GM or, with `atomic`, add it.",
        (_written(Access.WRITE), Port("src")),
        pipe=Pipe.MTE3,
        options=_ATOMIC,
        domain="src",
        meaning=Copy(lambda bound: "npu::atomic_add<$T>($dst, $src)" if bound.attributes["atomic"] else None),
        check=_check_store,
    ),
    Instruction(
        "move",
        "Copy between on-chip tiles, converting the layout.",
        (Port("dst", Access.WRITE, spaces=ON_CHIP), Port("src", spaces=ON_CHIP)),
        pipe=_move_pipe,
        meaning=Copy(),
        reference=lambda src: src,
    ),
    Instruction(
        "transpose",
        "Copy a tile with rows and columns swapped.",
        (Port("dst", Access.WRITE), Port("src", footprint=Footprint.TRANSPOSED)),
        spread=Spread.TRANSPOSE,
        meaning=Copy(transposed=True),
        reference=lambda src: src.T,
    ),
    Instruction(
        "getval",
        "Read the first element of a window into a variable.",
        (Port("src", footprint=Footprint.OWN, spaces=_SCALAR_SPACES),),
        pipe=Pipe.S,
        has_result=True,
        spread=Spread.ALL,
        meaning=Native("npu::get_value<$T>(core, $site, $src)"),
    ),
    Instruction(
        "setval",
        "Write a scalar to the first element of a window.",
        (Port("dst", Access.WRITE, spaces=_SCALAR_SPACES), Port("value", Access.VALUE)),
        pipe=Pipe.S,
        meaning=Native("npu::set_value<$T>(core, $site, $dst, $value)"),
    ),
    Instruction(
        "gather_gm",
        "`dst[i, j] = src[index[i, j]]`, counting through `src` row by row, or zero where the mask is clear."
        " An index outside `src` is a fault.",
        (Port("dst", Access.WRITE), Port("src", footprint=Footprint.OWN, spaces=GM), *_INDEXING),
        pipe=Pipe.MTE2,
        meaning=Native("npu::gather<$T>(core, $site, $dst, $src, $index, $mask)"),
    ),
    Instruction(
        "scatter_gm",
        "`dst[index[i, j]] = src[i, j]` or, with `atomic`, `+=`, unless the mask is clear."
        " An index outside `dst` is a fault.",
        (_written(Access.UPDATE), Port("src"), *_INDEXING),
        pipe=Pipe.MTE3,
        options=_ATOMIC,
        domain="src",
        meaning=Native("npu::scatter<$T>(core, $site, $dst, $src, $index, $mask, $atomic)"),
        check=_check_atomic,
    ),
)
