"""Instructions that move data between memories."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from npu_core.chips import Chip, Pipe, Space
from npu_core.errors import InvalidKernelError, UnsupportedError
from npu_core.ir import ONE, Attribute, DType, Layout, Tensor, Tile, View, Window
from npu_core.ops import hivm
from npu_core.ops.binding import Bound
from npu_core.ops.declaration import SWITCH, Access, Copy, Footprint, Instruction, Native, Port, Spread
from npu_core.ops.dtype_sets import FLOATS
from npu_core.ops.pto import transfer as pto
from npu_core.ops.pto.vector import move_in_ub

GM = frozenset({Space.GM})
ON_CHIP = frozenset(Space) - GM
ATOMIC_DTYPES = FLOATS | {DType.I8, DType.I16, DType.I32}
ATOMIC = {"atomic": SWITCH}

_MOVE_PIPES = {
    (Space.UB, Space.UB): Pipe.V,
    (Space.UB, Space.L1): Pipe.MTE3,
    (Space.L1, Space.UB): Pipe.V,
    (Space.L1, Space.L0A): Pipe.MTE1,
    (Space.L1, Space.L0B): Pipe.MTE1,
    (Space.L1, Space.BIAS): Pipe.MTE1,
    (Space.L1, Space.SCALING): Pipe.FIX,
    (Space.L1, Space.SCALE_LEFT): Pipe.MTE1,
    (Space.L1, Space.SCALE_RIGHT): Pipe.MTE1,
}


def is_column_major(tile: Window) -> bool:
    """Whether a UB tile, or the one that a view of a buffer will become, is contiguous down its columns."""
    if isinstance(tile, Tile):
        return tile.type.layout is Layout.DN
    long_axes = [axis for axis, size in enumerate(tile.base.shape) if size != 1]
    return max(long_axes, default=len(tile.base.shape) - 1) == tile.dims[-2].axis


def needs_strided_dma(view: Window, tile: Window) -> bool:
    """Whether elements that are neighbours in a UB tile may be apart in GM."""
    if not isinstance(view, View) or not isinstance(view.base, Tensor) or tile.space is not Space.UB:
        return False
    if view.layout is Layout.NZ:
        return False
    inner = -2 if is_column_major(tile) else -1
    return view.dims[inner].axis is not None and view.dims[inner].size != ONE and not view.is_dense(inner)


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
        hint = "`drain` leads out of L0C" if path[0] is Space.L0C else ""
        raise UnsupportedError(f"`move` has no path from {source} to {target}", hint=hint, location=bound.call.location)
    return _MOVE_PIPES[path]


def _check_move(bound: Bound, chip: Chip) -> None:
    dst, src = bound.window("dst"), bound.window("src")
    widens = dst.space is Space.BIAS and dst.dtype is DType.F32 and src.dtype.is_float
    if dst.dtype is not src.dtype and not widens:
        raise InvalidKernelError(
            f"`src` of `move` is {src.dtype}, but must be {dst.dtype}", kind="WRONG_DTYPE", hint="cast it first"
        )


def _converting_move(bound: Bound) -> str | None:
    if bound.window("dst").dtype is bound.window("src").dtype:
        return None
    return "npu::copy_as(core, $dst, npu::type_of<$T_dst>, $src, npu::type_of<$T_src>)"


def _padding_load(bound: Bound) -> str | None:
    if bound.get("rest") is None:
        return None
    bits = "0" if bound.get("value") is None else "npu::bits_of<$T>($value)"
    return f"npu::copy($dst, $src), npu::fill_bits($rest, {bits})"


def atomic_or(plain: Access) -> Callable[[Mapping[str, Attribute]], Access]:
    """The access of a destination that the attribute `atomic` adds to."""
    return lambda attributes: Access.ATOMIC if attributes["atomic"] else plain


_LOADED = frozenset({Space.UB, Space.L1})
_SCALAR_SPACES = frozenset({Space.GM, Space.UB})
_INDEXING = (Port("index", dtype=DType.I64), Port("mask", dtype=DType.MASK, optional=True))

INSTRUCTIONS = (
    Instruction(
        "load",
        "Copy a window of GM into a tile, in the tile's layout. The chip writes whole 32-byte blocks: `rest` names"
        " what the data leaves of them, and is set to `value`, or to zero.",
        (
            Port("dst", Access.WRITE, spaces=_LOADED),
            Port("src", spaces=GM, fractals=True),
            Port("rest", Access.WRITE, Footprint.OWN, spaces=_LOADED, optional=True),
            Port("value", Access.VALUE, optional=True),
        ),
        pipe=Pipe.MTE2,
        meaning=Copy(_padding_load),
        check=lambda bound, chip: _check_dma(bound.window("src"), bound.window("dst"), chip),
        spelling={"npuir": hivm.load, "ascend": pto.load},
    ),
    Instruction(
        "store",
        "Copy a UB tile to a window of GM or, with `atomic`, add it.",
        (Port("dst", atomic_or(Access.WRITE), spaces=GM, fractals=True), Port("src")),
        pipe=Pipe.MTE3,
        options=ATOMIC,
        domain="src",
        meaning=Copy(lambda bound: "npu::atomic_add<$T>($dst, $src)" if bound.attributes["atomic"] else None),
        check=_check_store,
        spelling={"npuir": hivm.store, "ascend": pto.store},
    ),
    Instruction(
        "move",
        "Copy between on-chip tiles, converting the layout. On the way to the bias buffer, f16 and bf16 become f32.",
        (Port("dst", Access.WRITE, spaces=ON_CHIP), Port("src", dtype="any", spaces=ON_CHIP)),
        pipe=_move_pipe,
        meaning=Copy(_converting_move),
        reference=lambda src: src,
        check=_check_move,
        spelling={"npuir": hivm.move, "ascend": pto.move},
    ),
    Instruction(
        "transpose",
        "Copy a tile with rows and columns swapped.",
        (Port("dst", Access.WRITE), Port("src", footprint=Footprint.TRANSPOSED)),
        spread=Spread.TRANSPOSE,
        meaning=Copy(transposed=True),
        reference=lambda src: src.T,
        spelling={"npuir": "vtranspose ins($src) outs($dst) permutation = [1, 0]", "ascend": move_in_ub},
    ),
    Instruction(
        "getval",
        "Read the first element of a window into a variable.",
        (Port("src", footprint=Footprint.OWN, spaces=_SCALAR_SPACES),),
        pipe=Pipe.S,
        has_result=True,
        spread=Spread.ALL,
        meaning=Native("npu::get_value<$T>(core, $site, $src)"),
        spelling={"npuir": "@getval", "ascend": pto.getval},
    ),
    Instruction(
        "setval",
        "Write a scalar to the first element of a window.",
        (Port("dst", Access.WRITE, spaces=_SCALAR_SPACES), Port("value", Access.VALUE)),
        pipe=Pipe.S,
        meaning=Native("npu::set_value<$T>(core, $site, $dst, $value)"),
        spelling={"npuir": "@setval", "ascend": pto.setval},
    ),
    Instruction(
        "gather_gm",
        "`dst[i, j] = src[index[i, j]]`, counting through `src` row by row, or zero where the mask is clear."
        " An index outside `src` is a fault.",
        (Port("dst", Access.WRITE), Port("src", footprint=Footprint.OWN, spaces=GM), *_INDEXING),
        pipe=Pipe.MTE2,
        meaning=Native("npu::gather<$T>(core, $site, $dst, $src, $index, $mask)"),
        spelling={"npuir": "@gather", "ascend": pto.gather},
    ),
    Instruction(
        "scatter_gm",
        "`dst[index[i, j]] = src[i, j]` or, with `atomic`, `+=`, unless the mask is clear."
        " An index outside `dst` is a fault.",
        (Port("dst", atomic_or(Access.UPDATE), Footprint.OWN, spaces=GM), Port("src"), *_INDEXING),
        pipe=Pipe.MTE3,
        options=ATOMIC,
        domain="src",
        meaning=Native("npu::scatter<$T>(core, $site, $dst, $src, $index, $mask, $atomic)"),
        check=_check_atomic,
        spelling={"npuir": "@scatter", "ascend": pto.scatter},
    ),
)
