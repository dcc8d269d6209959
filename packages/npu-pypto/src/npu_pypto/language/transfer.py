"""Loads, stores and single elements: between GM and tiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from npu_core import ir
from npu_core.chips import Space
from npu_core.tracing.constants import opposite
from npu_core.tracing.values import Scalar, Value
from npu_pypto.datatypes import dt_names
from npu_pypto.emitting.emitter import Emitter
from npu_pypto.emitting.issue import issue
from npu_pypto.errors import ArgumentError, DTypeError, LayoutError, ShapeError
from npu_pypto.language import fixpipe, fractals, padding
from npu_pypto.language.operands import require_that
from npu_pypto.values import scalars
from npu_pypto.values.control import intrinsic
from npu_pypto.values.enums import AtomicType, ReluPreMode, STPhase, TensorLayout, member
from npu_pypto.values.tensors import Tensor, as_tensor
from npu_pypto.values.tiles import Tile, as_tile

Offsets = Sequence[Scalar]
Order = Sequence[int] | None


@intrinsic
def load(emitter: Emitter, dst_tile: Tile, src_tensor: Value, offsets: Offsets, *, order: Order = None) -> None:
    """Fill the valid shape of a Vec or Mat tile from a tensor, starting at one element offset for each axis.

    `order` names the tensor's axes along which the tile's rows and columns go: by default the last two.
    A descending order transposes.
    """
    _load(emitter, dst_tile, src_tensor, offsets, order, in_tiles=False)


@intrinsic
def load_tile(
    emitter: Emitter, dst_tile: Tile, src_tensor: Value, tile_offsets: Offsets, *, order: Order = None
) -> None:
    """`load`, with the offsets of the two axes of `order` counted in whole tiles."""
    _load(emitter, dst_tile, src_tensor, tile_offsets, order, in_tiles=True)


@intrinsic
def store(
    emitter: Emitter,
    dst_tensor: Value,
    src_tile: Tile,
    offsets: Offsets,
    *,
    relu_pre_mode: ReluPreMode | None = None,
    scale: Value = None,
    order: Order = None,
    atomic: AtomicType = AtomicType.AtomicNone,
    phase: STPhase | None = None,
) -> None:
    """Write the valid shape of a Vec or Acc tile to a tensor or, with `AtomicAdd`, add it.

    `offsets` and `order` are as in `load`, but the order ascends. An Acc tile is converted to the tensor's
    dtype on the way, after `relu_pre_mode` and `scale`; `phase` pairs with that of the matmul. `scale` is a float,
    its bits in a run-time integer, or a Scaling tile with a word for each column. 10 bits of its fraction count.
    """
    options = fixpipe.DrainOptions(relu_pre_mode, scale, phase)
    _store(emitter, dst_tensor, src_tile, offsets, order, atomic, options, in_tiles=False)


@intrinsic
def store_tile(
    emitter: Emitter,
    dst_tensor: Value,
    src_tile: Tile,
    tile_offsets: Offsets,
    *,
    relu_pre_mode: ReluPreMode | None = None,
    scale: Value = None,
    order: Order = None,
    atomic: AtomicType = AtomicType.AtomicNone,
    phase: STPhase | None = None,
) -> None:
    """`store`, with the offsets of the two axes of `order` counted in whole tiles."""
    options = fixpipe.DrainOptions(relu_pre_mode, scale, phase)
    _store(emitter, dst_tensor, src_tile, tile_offsets, order, atomic, options, in_tiles=True)


@intrinsic
def getval(emitter: Emitter, container: Value, offset: Scalar) -> Value:
    """One element of a tensor or a Vec tile, counted through its memory. `container[i, j]` takes coordinates."""
    holder, position = _element(container, offset)
    return holder.get(emitter, position)


@intrinsic
def setval(emitter: Emitter, container: Value, offset: Scalar, value: Scalar) -> None:
    """Write one element of a tensor or a Vec tile, counted through its memory, as `container[i, j] = value` does."""
    holder, position = _element(container, offset)
    holder.set(emitter, position, value)


def _element(container: Value, offset: Value) -> tuple[Tile | Tensor, tuple[ir.Expr, ...]]:
    if isinstance(container, Tile):
        return container, container.position(scalars.index(offset, "the offset"))
    flat = as_tensor(container, "container").flat()
    return flat, flat.coordinates((offset,))


def _load(emitter: Emitter, dst: Value, src: Value, offsets: Value, order: Value, in_tiles: bool) -> None:
    tile, tensor = as_tile(dst, "dst_tile", Space.UB, Space.L1), as_tensor(src, "src_tensor")
    tensor = _as_dtype_of(tile, tensor)
    window = tile.window(emitter)
    if tile.space is Space.L1 and tile.type.layout in (ir.Layout.ZZ, ir.Layout.NN):
        _load_scales(emitter, tile, tensor, offsets, order, in_tiles)
        return
    for view in _views(emitter, tensor, window, offsets, _axes(tensor, window, order), in_tiles, stores=False):
        issue(emitter, "load", [window, view, *padding.rest_of_load(tile, window)], [tile])


def _load_scales(emitter: Emitter, tile: Tile, tensor: Tensor, offsets: Value, order: Value, in_tiles: bool) -> None:
    """GM holds the scales of an MX product in pairs along K, and a last axis of 2 goes through a pair."""
    if in_tiles:
        raise ArgumentError("the scales of an MX product cannot be loaded by tile offsets", hint="use pl.load")
    if tensor.layout is TensorLayout.NZ:
        raise LayoutError("the scales of an MX product cannot come from an NZ tensor", hint="declare it ND")
    if len(tensor.shape) < 3:
        raise ShapeError(f"`{tensor.name}` has too few axes for scales", hint="use [M, K / 64, 2] or [K / 64, N, 2]")
    error = ShapeError(f"the last axis of `{tensor.name}` must hold a pair of scales", hint="give it the size 2")
    require_that(emitter, ir.apply("eq", tensor.shape[-1], 2), error)
    window, along_k = tile.window(emitter), int(tile.type.layout is ir.Layout.ZZ)
    axes = _axes(replace(tensor, shape=tensor.shape[:-1]), window, order)
    *starts, first = tensor.coordinates(offsets)
    sizes = [ir.ceil_div(size, 2) if at == along_k else size for at, size in enumerate(window.shape)]
    dims = tuple(ir.Dim(size, axis) for size, axis in zip(sizes, axes, strict=True))
    for base in tensor.bases(emitter):
        halves = [ir.View(base, (*starts, first + half), dims) for half in range(2)]
        issue(emitter, "load_scales", [window, *halves], [tile], axis=along_k)


def _store(
    emitter: Emitter,
    dst: Value,
    src: Value,
    offsets: Value,
    order: Value,
    atomic: Value,
    options: fixpipe.DrainOptions,
    in_tiles: bool,
) -> None:
    tensor, tile = as_tensor(dst, "dst_tensor"), as_tile(src, "src_tile", Space.UB, Space.L0C)
    adds = member(atomic, AtomicType, "atomic") is AtomicType.AtomicAdd
    window = tile.window(emitter)
    axes = _axes(tensor, window, order)
    if _is_transposed(axes):
        raise ArgumentError(f"in a store, order must be ascending, not {list(axes)}", hint="use pl.transpose first")
    if tile.space is Space.UB:
        options.require_none()
        tensor = _as_dtype_of(tile, tensor)
    for view in _views(emitter, tensor, window, offsets, axes, in_tiles, stores=True):
        if tile.space is Space.UB:
            issue(emitter, "store", [view, window], [tile], atomic=adds)
        else:
            fixpipe.to_gm(emitter, view, tile, adds, options)


def _as_dtype_of(tile: Tile, tensor: Tensor) -> Tensor:
    """The tensor as a transfer sees it. Signed and unsigned integers of one width pass as each other."""
    same_bits = tile.dtype.is_integer and tensor.dtype.is_integer and tile.dtype.bits == tensor.dtype.bits
    if tile.dtype is not tensor.dtype and not same_bits:
        raise DTypeError(
            f"the tile `{tile.name}` holds {dt_names(tile.dtype)},"
            f" but the tensor `{tensor.name}` {dt_names(tensor.dtype)}",
            hint="transfers do not convert: use pl.cast, or read the bits as another type with pl.make_tensor",
        )
    return replace(tensor, pointer=replace(tensor.pointer, dtype=tile.dtype))


def _axes(tensor: Tensor, window: ir.Tile, order: Value) -> tuple[int | None, int | None]:
    """The tensor's axes for the tile's rows and columns."""
    rank = len(tensor.shape)
    if order is None and rank < 2:
        return (0, None) if window.type.cols == 1 else (None, 0)
    if order is None:
        return rank - 2, rank - 1
    axes = [scalars.constant(axis, "`order`") for axis in scalars.indices(order, "`order`")]
    if len(set(axes)) != 2 or len(axes) != 2 or not all(0 <= axis < rank for axis in axes):
        raise ShapeError(f"`order` cannot be {axes}", hint=f"name two of the {rank} axes of `{tensor.name}`, from 0")
    return axes[0], axes[1]


def _require_one_line(emitter: Emitter, tensor: Tensor, lines: ir.Expr) -> None:
    message = f"`{tensor.name}` has one axis, so the tile can have only one valid row"
    if not isinstance(lines, ir.Const):
        emitter.require_within(lines, 2, message)
    elif lines.value > 1:
        emitter.defer(ShapeError(message, hint="give the tensor two axes with pl.make_tensor"))


def _is_transposed(axes: tuple[int | None, int | None]) -> bool:
    return axes[0] is not None and axes[1] is not None and axes[0] > axes[1]


def _views(
    emitter: Emitter,
    tensor: Tensor,
    window: ir.Tile,
    offsets: Value,
    axes: tuple[int | None, int | None],
    in_tiles: bool,
    stores: bool,
) -> Iterator[ir.View]:
    """The part of a tensor that goes with a tile's window. What the caller emits runs for the right one."""
    starts = tensor.coordinates(offsets if isinstance(offsets, tuple) else (offsets,))
    # PyPTO Pro pairs tile sizes with the axes in ascending order, even where it transposes.
    ascending = axes[::-1] if _is_transposed(axes) else axes
    if in_tiles:
        sizes = dict(zip(ascending, (window.type.rows, window.type.cols), strict=True))
        starts = tensor.coordinates(tuple(start * sizes.get(axis, 1) for axis, start in enumerate(starts)))
    if None in axes:
        _require_one_line(emitter, tensor, window.shape[axes.index(None)])
    dims = tuple(ir.Dim(size, axis) for size, axis in zip(window.shape, axes, strict=True))
    stepped, skipped = tensor.stepped.read(emitter), tensor.linear(starts) * tensor.dtype.bytes_for(1)
    tensor, starts = tensor.unpacked(starts)
    for base in tensor.bases(emitter):
        if tensor.layout is TensorLayout.NZ:
            yield fractals.view(emitter, tensor, ir.View(base, starts, dims), window, stores)
            continue
        if ir.static(stepped) != 1:
            with emitter.when(opposite(stepped)):
                yield ir.View(base, starts, dims)
        if ir.static(stepped) != 0:
            steps = tuple(step.read(emitter) for step in tensor.steps)
            with emitter.when(stepped):
                yield ir.View.of(replace(base, shape=window.shape, strides=steps, offset=base.offset + skipped))
