"""Lays tiles out in on-chip memory, and tensors over GM."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from npu_core import ir
from npu_core.base.limits import Limit
from npu_core.chips import FRACTAL_BYTES, Space
from npu_core.tracing.values import Scalar, Value
from npu_pypto.datatypes import DataType, to_ir
from npu_pypto.emitting.emitter import Emitter
from npu_pypto.errors import AddressError, ArgumentError, LayoutError, MutexError, ShapeError
from npu_pypto.values import scalars
from npu_pypto.values.base import describe
from npu_pypto.values.control import intrinsic
from npu_pypto.values.enums import TensorLayout, TilePad
from npu_pypto.values.tensors import Pointer, Tensor, as_tensor
from npu_pypto.values.tile_type import TileType
from npu_pypto.values.tiles import Tile, TileGroup, as_tile

MUTEX_IDS = 32
_GROUP_TILES = Limit(1024, "tiles in one group", "use a few tiles in turn, with `next()`")
_AXES = Limit(64, "axes of one tensor", "merge neighbouring axes")


@intrinsic
def make_tile(emitter: Emitter, tile_type: TileType, *, addr: int, size: int | None = None) -> Tile:
    """A tile at byte `addr` of its memory. `size` is the bytes set aside for it, by default those of its shape."""
    reserved = 1 if size is None else scalars.constant(size, "`size`")
    if reserved < 1:
        raise AddressError(f"a tile cannot have a size of {reserved} bytes", hint="leave `size` out")
    address = scalars.constant(addr, "`addr`")
    return _place(emitter, emitter.tile_name(_ir_tile_type(emitter, tile_type), address), tile_type, address, ())


@intrinsic
def make_tile_group(
    emitter: Emitter,
    *,
    type: TileType,
    addrs: int | Sequence[int],
    mutex_ids: Sequence[int | Sequence[int]] | None = None,
    depth: int | None = None,
    fwd_ids: Sequence[int] | None = None,
    bwd_ids: Sequence[int] | None = None,
) -> TileGroup:
    """Tiles of one type that take turns: see `next()`, `current()`, `previous()` and `group[i]`.

    `addrs` is an address for each tile, or the first of tiles that lie end to end, where a 4-bit element counts
    as a byte. `mutex_ids` gives each tile one id or a list of them, for `auto_mutex`; without ids, `depth` counts
    the tiles. `fwd_ids` and `bwd_ids` give each tile the events by which the automatic pipeline hands it to the
    other kind of core, and back.
    """
    mutexes = _mutexes(mutex_ids, None if depth is None else scalars.constant(depth, "`depth`"))
    kind = _ir_tile_type(emitter, type)
    size = kind.dtype.bytes_for(kind.rows * kind.cols)
    if isinstance(addrs, tuple):
        addresses = [scalars.constant(address, "`addrs`") for address in addrs]
    else:
        stride = kind.rows * kind.cols * kind.dtype.bytes_for(1)
        addresses = [scalars.constant(addrs, "`addrs`") + at * stride for at in range(len(mutexes))]
    if len(addresses) != len(mutexes):
        raise AddressError(
            f"the group has {len(mutexes)} tiles, but {len(addresses)} addresses",
            hint="give one for each, or the first",
        )
    for (low, first), (high, second) in itertools.combinations(sorted(zip(addresses, mutexes, strict=True)), 2):
        # Tiles at one address, or less than a row apart, may share out the columns of each row.
        interleaved = high == low or (high - low < kind.dtype.bytes_for(kind.cols) and kind.rows > 1)
        if high < low + size and not interleaved and first and set(first).isdisjoint(second):
            emitter.defer(
                AddressError(
                    f"the group's tiles at {low:#x} and {high:#x} overlap, and no mutex keeps them apart",
                    hint=f"each takes {size} bytes",
                )
            )
    name = emitter.tile_name(kind, *addresses)
    tiles = tuple(_place(emitter, name, type, *slot) for slot in zip(addresses, mutexes, strict=True))
    events = (_event_ids(ids, what) for ids, what in ((fwd_ids, "`fwd_ids`"), (bwd_ids, "`bwd_ids`")))
    return TileGroup(tiles, emitter.cell(f"{name}_cursor", len(tiles) - 1), *events)


def _event_ids(ids: Value, what: str) -> tuple[int, ...]:
    return tuple(scalars.constant(each, what) for each in scalars.indices(() if ids is None else ids, what))


@intrinsic
def set_validshape(emitter: Emitter, tile: Tile | TileGroup, shape: Sequence[Scalar]) -> None:
    """Say how many rows and columns of a tile count from now on. A group's tiles all get the same."""
    tiles = tile.tiles if isinstance(tile, TileGroup) else (as_tile(tile, "tile"),)
    sizes = scalars.indices(shape, "the valid shape")
    if len(sizes) != 2:
        raise ShapeError(f"a valid shape has 2 sizes, not {len(sizes)}", hint="write [rows, columns]")
    for size, limit in zip(map(ir.static, sizes), tiles[0].shape, strict=True):
        if size is not None and not 0 <= size <= limit:
            message = f"a valid size of {size} does not fit `{tiles[0].name}`, whose shape is {list(tiles[0].shape)}"
            emitter.defer(ShapeError(message, hint="clamp it with pl.min, or make the tile larger"))
    named = tuple(emitter.let(f"valid_{axis}", size) for axis, size in zip(("rows", "cols"), sizes, strict=True))
    for each in tiles:
        each.set_valid(emitter, named)


@intrinsic
def make_ptr(emitter: Emitter, ptr: Value, dtype: DataType | None = None) -> Value:
    """The address of a tensor or a pointer, with another element type if `dtype` is given."""
    return _pointer(ptr, dtype)


@intrinsic
def addptr(emitter: Emitter, ptr: Value, offset: Scalar) -> Value:
    """The pointer that is `offset` elements further on. `ptr + offset` is the same."""
    return _pointer(ptr, None).plus(emitter, offset)


@intrinsic
def make_tensor(
    emitter: Emitter,
    ptr: Value,
    shape: Sequence[Scalar],
    stride: Sequence[Scalar] | None = None,
    dtype: DataType | None = None,
) -> Value:
    """A tensor over the memory of a pointer or of another tensor. Strides count elements; by default it has no gaps."""
    sizes = scalars.indices(shape, "the shape")
    _AXES.check(len(sizes))
    strides = None if stride is None else scalars.indices(stride, "the strides")
    if not sizes or any((ir.static(size) or 0) < 0 for size in sizes) or len(strides or sizes) != len(sizes):
        raise ShapeError(
            f"a tensor cannot have the shape {describe(shape)}" + (f" and {len(strides)} strides" if strides else ""),
            hint="give one size and one stride for each axis",
        )
    return Tensor.over(emitter, emitter.target, _pointer(ptr, dtype), sizes, strides)


@intrinsic
def set_stride(emitter: Emitter, tensor: Value, stride: Sequence[Scalar]) -> None:
    """Set how many elements apart a tile's rows and its columns lie in later loads and stores.

    Offsets count as before, which in a tensor of 4-bit elements is in bytes.
    """
    target, steps = as_tensor(tensor, "tensor"), scalars.indices(stride, "the strides")
    if target.layout is TensorLayout.NZ:
        raise LayoutError(f"the strides of the NZ tensor `{target.name}` are fixed", hint="use pl.make_tensor first")
    if len(steps) != 2:
        raise ShapeError(f"pl.set_stride takes 2 strides, not {len(steps)}", hint="write [row_stride, column_stride]")
    for place, value in zip((target.stepped, *target.steps), (ir.as_expr(True), *steps), strict=True):
        place.write(emitter, value)


def _pointer(value: Value, dtype: DataType | None) -> Pointer:
    pointer = value.pointer if isinstance(value, Tensor) else value
    if not isinstance(pointer, Pointer):
        raise ArgumentError(f"expected a pointer or a tensor, not {describe(value)}", hint="pass a kernel parameter")
    return pointer if dtype is None else replace(pointer, dtype=to_ir(dtype))


def _ir_tile_type(emitter: Emitter, tile_type: Value) -> ir.TileType:
    if not isinstance(tile_type, TileType):
        raise ArgumentError(
            f"expected a pl.TileType, not {describe(tile_type)}", hint="write pl.TileType(shape, dtype)"
        )
    return tile_type.lower(emitter.chip)


def _place(emitter: Emitter, name: str, tile_type: TileType, address: int, mutexes: tuple[int, ...]) -> Tile:
    kind = _ir_tile_type(emitter, tile_type)
    assert tile_type.valid_shape is not None
    rows, cols = (emitter.cell(f"{name}_{axis}", tile_type.valid_shape[at]) for at, axis in enumerate(("rows", "cols")))
    ids = tuple(map(ir.Const, mutexes))
    pad, compact = TilePad(tile_type.pad), tile_type.compact or 0
    tile = Tile(
        name, kind, pad, compact, ir.Const(address), (rows, cols), mutexes=ids, possible_mutexes=frozenset(mutexes)
    )
    alignment = FRACTAL_BYTES if kind.space in (Space.L0A, Space.L0B) else emitter.chip.alignment(kind.space)
    if address < 0 or address % alignment:
        raise AddressError(
            f"a {tile.memory} tile cannot start at byte {address}", hint=f"use a multiple of {alignment}"
        )
    end, available = address + kind.dtype.bytes_for(kind.rows * kind.cols), emitter.chip.memory[kind.space]
    if end > available:
        raise AddressError(
            f"`{name}` ends at byte {end}, but {tile.memory} memory has {available} on the {emitter.chip.name}",
            hint=f"make it smaller, or move it down by {end - available} bytes",
        )
    row = kind.dtype.bytes_for(kind.cols)
    if kind.space is Space.UB and kind.layout is ir.Layout.ND and min(tile.shape) > 1 and row % ir.BLOCK_BYTES:
        emitter.warn(
            ShapeError.kind,
            f"the rows of `{name}` have {row} bytes, but a chip needs a multiple of {ir.BLOCK_BYTES}",
            "widen the tile, and give it a valid shape",
        )
    return tile


def _mutexes(mutex_ids: Value, depth: int | None) -> list[tuple[int, ...]]:
    """The ids of each tile of a group."""
    if mutex_ids is not None and not isinstance(mutex_ids, tuple):
        raise MutexError(f"`mutex_ids` cannot be {describe(mutex_ids)}", hint="list an id for each tile, as in [0, 1]")
    if not mutex_ids:
        if depth is None or depth < 1:
            raise ArgumentError(
                "a group without mutex ids needs a positive `depth`", hint="give `mutex_ids` or `depth`"
            )
        _GROUP_TILES.check(depth)
        return [()] * depth
    _GROUP_TILES.check(len(mutex_ids))
    entries = (entry if isinstance(entry, tuple) else (entry,) for entry in mutex_ids)
    found = [tuple(scalars.constant(id, "a mutex id") for id in entry) for entry in entries]
    for ids in found:
        if (
            not ids
            or len(set(ids)) != len(ids)
            or len(ids) != len(found[0])
            or not all(0 <= id < MUTEX_IDS for id in ids)
        ):
            raise MutexError(
                f"a tile of this group cannot have the mutex ids {list(ids)}",
                hint=f"each tile has the same number of distinct ids, from 0 to {MUTEX_IDS - 1}",
            )
    if depth not in (None, len(found)):
        raise MutexError(f"`depth` is {depth}, but `mutex_ids` lists {len(found)} tiles", hint="leave `depth` out")
    return found
