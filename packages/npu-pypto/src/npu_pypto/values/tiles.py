"""Tiles and tile groups."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from npu_core import ir
from npu_core.chips import FRACTAL_ROWS, Space
from npu_core.tracing.emitter import Pending, Place
from npu_core.tracing.values import Value, is_scalar
from npu_pypto.datatypes import dt_names, from_ir, require_scalars
from npu_pypto.emitting.emitter import Emitter
from npu_pypto.emitting.issue import issue
from npu_pypto.errors import ArgumentError, LayoutError, OffsetError, ShapeError, SpaceError
from npu_pypto.values import portability, scalars
from npu_pypto.values.base import StructuredValue, describe
from npu_pypto.values.control import intrinsic
from npu_pypto.values.enums import TilePad, memory_name
from npu_pypto.values.places import checked_index, choose

_TRANSPOSED = {"ND": "DN", "DN": "ND", "NZ": "ZN", "ZN": "NZ", "ZZ": "NN", "NN": "ZZ"}


@dataclass(frozen=True)
class Tile(StructuredValue):
    """A tile. As an annotation, `pl.Tile[[rows, columns], dtype]` is documentation only."""

    name: str = field(compare=False)
    type: ir.TileType
    pad: TilePad
    compact: int
    address: ir.Expr
    valid: tuple[Place, Place]
    origin: tuple[ir.Expr, ir.Expr] = (ir.ZERO, ir.ZERO)
    mutexes: tuple[ir.Expr, ...] = ()
    possible_mutexes: frozenset[int] = frozenset()

    def __class_getitem__(cls, parameters: object) -> Value:
        return cls

    @property
    def dtype(self) -> ir.DType:
        return self.type.dtype

    @property
    def space(self) -> Space:
        return self.type.space

    @property
    def memory(self) -> str:
        """The language's name of the tile's memory."""
        return memory_name(self.space)

    @property
    def shape(self) -> tuple[int, int]:
        return self.type.rows, self.type.cols

    def describe(self) -> str:
        return f"a {self.memory} tile {list(self.shape)} of {dt_names(self.dtype)} in {self.type.layout}"

    def window(self, emitter: Emitter) -> ir.Tile:
        """The valid window, as an operand."""
        return self.sized(*(place.read(emitter) for place in self.valid))

    def sized(self, rows: ir.Expr, cols: ir.Expr) -> ir.Tile:
        """The operand that the tile would be with another valid shape."""
        return ir.Tile(self.name, self.type, self.address, rows, cols, *self.origin, self._pitch(rows, cols))

    @property
    def whole(self) -> ir.Tile:
        """The operand at its full capacity, whatever the valid shape."""
        return self.sized(*map(ir.Const, self.shape))

    def shown(self, emitter: Emitter) -> ir.Tile:
        return self.window(emitter)

    def set_valid(self, emitter: Emitter, shape: tuple[ir.Expr, ...]) -> None:
        for place, size in zip(self.valid, shape, strict=True):
            place.write(emitter, size)

    def attribute(self, emitter: Emitter, name: str) -> Value:
        match name:
            case "shape":
                return self.shape
            case "valid_shape":
                return self.window(emitter).shape
            case "dtype":
                return from_ir(self.dtype)
        return super().attribute(emitter, name)

    def item(self, emitter: Emitter, index: Value) -> Value:
        if isinstance(index, tuple) and any(isinstance(part, slice) for part in index):
            return self._slice(emitter, index)
        return self.get(emitter, self._coordinates(index))

    def plus(self, emitter: Emitter, other: Value) -> Value:
        """A place in the tile, for a vector function."""
        return Address.of(self).plus(emitter, other) if is_scalar(other) else super().plus(emitter, other)

    def set_item(self, emitter: Emitter, index: Value, value: Value) -> None:
        self.set(emitter, self._coordinates(index), value)

    def position(self, offset: ir.Expr) -> tuple[ir.Expr, ...]:
        """The coordinates of an element that is counted through the tile's memory."""
        return (ir.ZERO, offset) if self.type.rows == 1 else (offset // self.type.cols, offset % self.type.cols)

    def get(self, emitter: Emitter, position: tuple[ir.Expr, ...]) -> ir.Expr:
        result = emitter.var(emitter.target, require_scalars(self.dtype))
        issue(emitter, "getval", [self._element(position)], [self], result=result)
        return result

    def set(self, emitter: Emitter, position: tuple[ir.Expr, ...], value: Value) -> None:
        issue(emitter, "setval", [self._element(position), portability.convert(emitter, value, self.dtype)], [self])

    def _pitch(self, rows: ir.Expr, cols: ir.Expr) -> ir.Expr | None:
        if self.type.layout not in (ir.Layout.NZ, ir.Layout.ZN):
            return None
        lines, capacity = (rows, self.type.rows) if self.type.layout is ir.Layout.NZ else (cols, self.type.cols)
        # Loads fill L1 by its capacity, whatever `compact` says.
        if self.compact and self.space is not Space.L1:
            pitch = ir.ceil_div(lines, FRACTAL_ROWS) * FRACTAL_ROWS + (self.compact - 1)
        else:
            pitch = ir.Const(capacity if self.space in (Space.UB, Space.L1) else self.type.pitch)
        return None if ir.static(pitch) == self.type.pitch else pitch

    def _coordinates(self, index: Value) -> tuple[ir.Expr, ...]:
        if not isinstance(index, tuple) or len(index) != 2:
            raise ShapeError("a tile takes two indices", hint="write tile[row, column], or use pl.getval")
        return scalars.indices(index, "a tile's indices")

    def _element(self, position: tuple[ir.Expr, ...]) -> ir.Tile:
        if self.space is not Space.UB:
            raise SpaceError(f"single elements of a {self.memory} tile are out of reach", hint="use a Vec tile")
        # Scalar access counts through memory as it lies, whatever the layout.
        row, col = (origin + start for origin, start in zip(self.origin, position, strict=True))
        if self.type.layout is ir.Layout.DN and self.origin != (ir.ZERO, ir.ZERO):
            first = self.origin[1] * self.type.rows + self.origin[0]
            row, col = self.position(first + position[0] * self.type.cols + position[1])
        return ir.Tile(self.name, replace(self.type, layout=ir.Layout.ND), self.address, ir.ONE, ir.ONE, row, col)

    def _slice(self, emitter: Emitter, parts: tuple[Value, ...]) -> Tile:
        if len(parts) != 2 or not all(isinstance(part, slice) and part.step is None for part in parts):
            raise ArgumentError("a tile is sliced along both axes, without steps", hint="write tile[a:b, c:d]")
        if self.space is not Space.UB or self.type.layout not in (ir.Layout.ND, ir.Layout.DN):
            raise LayoutError(
                f"{self.describe()} cannot be sliced",
                hint="slice Vec tiles in ND or DN; elsewhere give pl.move an offset",
            )
        name, origin, valid = emitter.name(emitter.target), [], []
        for axis, (part, place) in enumerate(zip(parts, self.valid, strict=True)):
            limit = place.read(emitter)
            start = ir.ZERO if part.start is None else scalars.index(part.start, "a slice's start")
            stop = limit if part.stop is None else ir.minimum(scalars.index(part.stop, "a slice's end"), limit)
            check_offset(start, ir.Const(self.shape[axis]), axis, self.name)
            if (ir.static(stop) or 0) < 0:
                raise OffsetError("a tile's slice cannot count from the end", hint="subtract from the tile's size")
            origin.append(emitter.let(f"{name}_start", self.origin[axis] + start))
            valid.append(emitter.cell(f"{name}_size", ir.maximum(stop - start, 0)))
        return replace(self, name=name, origin=(origin[0], origin[1]), valid=(valid[0], valid[1]))


@dataclass(frozen=True)
class TileGroup(StructuredValue):
    """Tiles of one type that take turns. The cursor starts on the last, so the first `next()` gives the first."""

    noun = "a tile group"

    tiles: tuple[Tile, ...]
    cursor: Place
    fwd_ids: tuple[int, ...] = ()
    bwd_ids: tuple[int, ...] = ()

    def attribute(self, emitter: Emitter, name: str) -> Value:
        return getattr(self, name) if name in ("next", "current", "previous") else super().attribute(emitter, name)

    def item(self, emitter: Emitter, index: Value) -> Value:
        return choose(emitter, checked_index(emitter, index, len(self.tiles), self.noun), self.tiles)

    def items(self, emitter: Emitter) -> tuple[Value, ...]:
        return self.tiles

    def members(self) -> tuple[Value, ...]:
        return self.tiles

    def shown(self, emitter: Emitter) -> tuple[ir.Tile, ...]:
        return tuple(tile.shown(emitter) for tile in self.tiles)

    def cursor_after(self, emitter: Emitter, turns: int) -> ir.Expr:
        """Where the cursor would be after `turns`."""
        return emitter.let(f"{emitter.target}_slot", (self.cursor.read(emitter) + turns) % len(self.tiles))

    @intrinsic
    def next(emitter: Emitter, group: TileGroup) -> Value:
        """Move the cursor on, and give the tile there."""
        group.cursor.write(emitter, slot := group.cursor_after(emitter, 1))
        return choose(emitter, slot, group.tiles)

    @intrinsic
    def current(emitter: Emitter, group: TileGroup) -> Value:
        """The tile at the cursor."""
        return choose(emitter, group.cursor.read(emitter), group.tiles)

    @intrinsic
    def previous(emitter: Emitter, group: TileGroup) -> Value:
        """The tile before the cursor."""
        return choose(emitter, group.cursor_after(emitter, len(group.tiles) - 1), group.tiles)


@dataclass(frozen=True)
class Address(StructuredValue):
    """`tile + n`: a place `offset` bytes into a tile."""

    tile: Tile
    offset: ir.Expr
    made: Pending | None = field(default=None, compare=False)
    """The spot where it was worked out."""

    @classmethod
    def of(cls, value: Value, what: str = "tile") -> Address:
        if isinstance(value, Address):
            return value
        tile = as_tile(value, what, Space.UB)
        (row, col), kind = tile.origin, tile.type
        start = col * kind.rows + row if kind.layout is ir.Layout.DN else row * kind.cols + col
        return cls(tile, start * tile.dtype.bytes_for(1))

    @property
    def window(self) -> ir.Tile:
        """All of the tile, whatever its valid shape."""
        return replace(self.tile.whole, row=ir.ZERO, col=ir.ZERO)

    def describe(self) -> str:
        return f"a place in `{self.tile.name}`"

    def bytes_in(self, elements: Value, what: str = "an offset") -> ir.Expr:
        """A number of the tile's elements, or a `[row, column]`, in bytes."""
        if isinstance(elements, tuple) and len(elements) == 2:
            row, col = scalars.indices(elements, what)
            elements = row * self.tile.type.cols + col
        return scalars.index(elements, what) * self.tile.dtype.bytes_for(1)

    def plus(self, emitter: Emitter, other: Value) -> Address:
        offset = emitter.let(f"{self.tile.name}_offset", self.offset + self.bytes_in(other))
        emitter.builder.body.append(made := Pending())
        return Address(self.tile, offset, made)


def as_tile(value: Value, what: str, *spaces: Space) -> Tile:
    """`value`, which must be a tile, and in one of `spaces` if any are named."""
    if not isinstance(value, Tile):
        raise ArgumentError(
            f"`{what}` must be a tile, not {describe(value)}",
            hint="take one with next() or current()" if isinstance(value, TileGroup) else "make one with pl.make_tile",
        )
    if spaces and value.space not in spaces:
        wanted = " or ".join(map(memory_name, spaces))
        raise SpaceError(
            f"`{what}` must be in {wanted}, but `{value.name}` is in {value.memory}",
            hint="check the `target_memory` of its TileType",
        )
    return value


def transposed(window: ir.Tile) -> ir.Tile:
    """The same bytes, seen with rows and columns swapped."""
    old = window.type
    swapped = replace(old, rows=old.cols, cols=old.rows, layout=ir.Layout(_TRANSPOSED[old.layout]))
    return replace(window, type=swapped, rows=window.cols, cols=window.rows, row=window.col, col=window.row)


def check_offset(offset: ir.Expr, size: ir.Expr, axis: int, name: str) -> None:
    """Refuse an offset that certainly lies outside an axis."""
    start, limit = ir.static(offset), ir.static(size)
    if start is not None and (start < 0 or (limit is not None and start >= limit)):
        raise OffsetError(
            f"offset {start} is outside axis {axis} of `{name}`"
            + ("" if limit is None else f", whose size is {limit}"),
            hint="offsets count elements from 0, and never from the end",
        )
