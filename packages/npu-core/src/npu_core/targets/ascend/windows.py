"""Windows as PTO's tiles and global tensors.

A PTO tile has a pitch that is part of its type, and no origin. So a window's origin goes into its address.
"""

from __future__ import annotations

from dataclasses import replace

from npu_core import ir
from npu_core.chips import FRACTAL_ROWS, Space
from npu_core.errors import NoSpellingError
from npu_core.ir import DType, Layout
from npu_core.ops.pto.tiles import BY_COLUMNS
from npu_core.targets.ascend.scalars import Scalars, element_type

_UNSIGNED = {8: DType.U8, 16: DType.U16, 32: DType.U32, 64: DType.U64}
_FACTORS = (Space.L0A, Space.L0B)


def canonical(tile: ir.Tile) -> ir.Tile:
    """The same window in one standard form.

    A single line has the layout in which it is contiguous, and a single element is ND.
    """
    kind = tile.type
    if tile.space in (*_FACTORS, Space.L0C):
        return replace(tile, pitch=None)  # Moves, products and drains all keep to the capacity: see npu_cube.h.
    if kind.layout not in (Layout.ND, Layout.DN):
        return tile
    if kind.layout is Layout.DN:
        transposed = canonical(tile.transposed())
        return transposed if transposed.shape == (ir.ONE, ir.ONE) else transposed.transposed()
    if kind.cols == 1 and kind.rows > 1 and tile.pitch is None:
        row = replace(tile, type=replace(kind, layout=Layout.DN)).transposed()
        return row if tile.shape == (ir.ONE, ir.ONE) else row.transposed()
    return tile


def as_bits(window: ir.Window) -> ir.Window:
    """The window as unsigned integers, unless the scalar unit can carry its own type."""
    if window.dtype.bits < 8:
        return _as_bytes(window) if window.dtype.is_coded else window
    dtype = _UNSIGNED[window.dtype.bits] if window.dtype.is_coded else window.dtype
    if isinstance(window, ir.Tile):
        return replace(window, type=replace(window.type, dtype=dtype))
    return replace(window, base=replace(window.base, dtype=dtype))


def _as_bytes(window: ir.Window) -> ir.Window:
    """A window of 4-bit elements as the bytes that hold them. Its rows must start and end with whole bytes."""
    if isinstance(window, ir.Tile):
        kind = window.type
        if kind.layout not in (Layout.ND, Layout.NZ):
            return _as_bytes(window.transposed()).transposed() if kind.layout is not Layout.ZZ else window
        pitch = window.pitch if window.pitch is None or kind.layout is Layout.NZ else _half(window.pitch)
        halved = replace(kind, dtype=DType.U8, cols=kind.cols // 2)
        return replace(window, type=halved, col=_half(window.col), cols=_half(window.cols), pitch=pitch)
    tensor = window.base
    assert isinstance(tensor, ir.Tensor)
    if tensor.layout is Layout.NZ:
        raise NoSpellingError(f"it cannot move the 4-bit elements of the NZ tensor `{tensor.name}`", hint="move bytes")
    dense = [axis for axis, stride in enumerate(tensor.strides) if ir.static(stride) == 1]
    packed = next((dim.axis for dim in window.dims if dim.axis in dense and ir.static(dim.step) == 1), None)
    if packed is None:
        raise NoSpellingError(f"the 4-bit elements of `{tensor.name}` must lie next to each other along one axis")
    strides = tuple(stride if axis == packed else _half(stride) for axis, stride in enumerate(tensor.strides))
    return ir.View(
        replace(tensor, dtype=DType.U8, strides=strides),
        tuple(_half(at) if axis == packed else at for axis, at in enumerate(window.offsets)),
        tuple(replace(dim, size=_half(dim.size)) if dim.axis == packed else dim for dim in window.dims),
    )


def _half(count: ir.Expr) -> ir.Expr:
    if (ir.static(count) or 0) % 2:
        raise NoSpellingError("it moves 4-bit elements only in pairs")
    return count // 2


def evenness_conditions(window: ir.Window) -> list[ir.Expr]:
    """The assumptions of `as_bits` about a window that can only be checked at run time."""
    if window.dtype.bits >= 8 or not window.dtype.is_coded:
        return []
    halved = (part for part in ir.find(_as_bytes(window), ir.Apply) if part.op == "floordiv")
    own = set(ir.find(window, ir.Apply))
    counts = dict.fromkeys(part.args[0] for part in halved if part not in own)
    return [ir.apply("eq", count % 2, 0) for count in counts if not ir.is_multiple(count, 2)]


def whole(tile: ir.Tile) -> ir.Tile:
    return replace(ir.Tile.whole(tile.name, tile.type, tile.address), pitch=tile.pitch, subblock=tile.subblock)


def construction(window: ir.Window, spell: Scalars) -> tuple[str, list[ir.Expr]]:
    """The call that makes a window, and the conditions that it must meet at run time."""
    if isinstance(window, ir.Tile):
        return _tile(window, spell)
    return _fractals(window, spell) if window.layout is Layout.NZ else (_view(window, spell), [])


def _fractals(view: ir.View, spell: Scalars) -> tuple[str, list[ir.Expr]]:
    tensor = view.base
    assert isinstance(tensor, ir.Tensor) and tensor.block
    if [(dim.axis, dim.step) for dim in view.dims] != [(tensor.rank - 2, ir.ONE), (tensor.rank - 1, ir.ONE)]:
        raise NoSpellingError(
            f"it takes the NZ tensor `{tensor.name}` only by its rows and columns", hint="transpose into a ZN tile"
        )
    *starts, col = (ir.cast(at, ir.INDEX) for at in view.offsets)
    strides = [ir.cast(stride, ir.INDEX) for stride in tensor.strides]
    offset = sum((at * stride for at, stride in zip((*starts, col // tensor.block), strides, strict=True)), ir.ZERO)
    numbers = ", ".join(map(spell, (offset, *(ir.cast(size, ir.INDEX) for size in view.shape), strides[-1])))
    text = f"npu::gm_fractals<{element_type(tensor.dtype)}, {tensor.block}>({_first_byte(tensor, spell)}, {numbers})"
    return text, _alignment_conditions(view, col, tensor.block)


def _first_byte(tensor: ir.Tensor, spell: Scalars) -> str:
    pointer = spell.names.of(tensor.pointer, tensor.name)
    return pointer if ir.static(tensor.offset) == 0 else f"{pointer} + ({spell(tensor.offset)})"


def _view(view: ir.View, spell: Scalars) -> str:
    tensor = view.base
    assert isinstance(tensor, ir.Tensor), "the verifier allows no buffer in a placed kernel"
    strides = [ir.cast(stride, ir.INDEX) for stride in tensor.strides]
    offset = sum((ir.cast(at, ir.INDEX) * stride for at, stride in zip(view.offsets, strides, strict=True)), ir.ZERO)
    rows, cols = (ir.cast(size, ir.INDEX) for size in view.shape)
    steps = (
        default if dim.axis is None or ir.static(dim.size) == 1 else ir.cast(dim.step, ir.INDEX) * strides[dim.axis]
        for dim, default in zip(view.dims, (cols, ir.ONE), strict=True)
    )
    base = _first_byte(tensor, spell)
    return f"npu::gm<{element_type(tensor.dtype)}>({base}, {', '.join(map(spell, (offset, rows, cols, *steps)))})"


def _tile(tile: ir.Tile, spell: Scalars) -> tuple[str, list[ir.Expr]]:
    transposed = tile.type.layout in BY_COLUMNS
    by_rows = tile.transposed() if transposed else tile
    capacity, shape, address, conditions = _geometry(by_rows)
    step = -1 if transposed else 1
    words = [f"npu::{tile.space.name}", element_type(tile.dtype), *map(str, capacity[::step])]
    if tile.type.layout is not Layout.ND:
        words.append(f"npu::{tile.type.layout}")
    if tile.space in _FACTORS:
        words.append("CompactMode::Normal")
    sizes = () if tuple(map(ir.static, shape)) == capacity else shape[::step]
    return f"npu::tile<{', '.join(words)}>({', '.join(map(spell, (address, *sizes)))})", conditions


def _geometry(tile: ir.Tile) -> tuple[tuple[int, int], tuple[ir.Expr, ir.Expr], ir.Expr, list[ir.Expr]]:
    """The capacity, valid shape and address of an ND, NZ or ZZ tile, and what its origin must meet."""
    kind = tile.type
    pitch = kind.pitch if tile.pitch is None else ir.static(tile.pitch)
    if pitch is None:
        raise NoSpellingError(f"the pitch of `{tile.name}` is not known until the kernel runs")
    address, row, col, rows, cols = (ir.cast(x, ir.INDEX) for x in (tile.address, tile.row, tile.col, *tile.shape))
    block = kind.block

    def address_after(elements: ir.Expr) -> ir.Expr:
        return address + (elements // 2 if kind.dtype.bits == 4 else elements * kind.dtype.bytes_for(1))

    if kind.layout is Layout.ND:
        if pitch % block and kind.rows > 1 and ir.static(rows) != 1:
            raise NoSpellingError(
                f"the lines of `{tile.name}` do not start on blocks", hint="make each a multiple of 32 bytes"
            )
        if kind.dtype is not DType.MASK:
            return (kind.rows, ir.round_up(pitch, block)), (rows, cols), address_after(row * pitch + col), []
        address += row * (pitch // 8) + col // 8
        capacity = kind.rows, ir.round_up(pitch, block) // 8
        return capacity, (rows, ir.ceil_div(cols, 8)), address, _alignment_conditions(tile, col, 8)
    if kind.layout is Layout.NZ:
        address = address_after(col * pitch + row * block)
        return (pitch, ir.round_up(kind.cols, block)), (rows, cols), address, _alignment_conditions(tile, col, block)
    address = address_after(row * pitch + col * FRACTAL_ROWS)
    conditions = _alignment_conditions(tile, row, FRACTAL_ROWS) + _alignment_conditions(tile, col, block)
    return (ir.round_up(kind.rows, FRACTAL_ROWS), pitch), (rows, cols), address, conditions


def _alignment_conditions(tile: ir.Window, start: ir.Expr, unit: int) -> list[ir.Expr]:
    if ir.is_multiple(start, unit):
        return []
    if ir.static(start) is not None:
        raise NoSpellingError(f"this window of `{tile.name}` starts at {ir.static(start)}, not at a multiple of {unit}")
    return [ir.apply("eq", start % unit, 0)]
