"""What instructions work on: GM tensors, logical buffers, views of both, and placed tiles."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from npu_core.chips import BLOCK_BYTES, FRACTAL_ROWS, Space
from npu_core.ir.dtypes import DType
from npu_core.ir.expr import INDEX, ONE, ZERO, Const, Expr, ExprLike, Node, as_expr, cast, ceil_div, static


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Layout(enum.StrEnum):
    """How the elements of a tile or a tensor lie in memory. A fractal is 16 lines of one 32-byte block each.

    In L0C a fractal is 16 x 16, and for the scales of an MX product 16 x 2.
    """

    ND = "ND"
    """Row after row."""
    DN = "DN"
    """Column after column."""
    NZ = "NZ"
    """Fractals column after column, each row-major."""
    ZN = "ZN"
    """The transpose of NZ."""
    ZZ = "ZZ"
    """Fractals row after row, each row-major."""
    NN = "NN"
    """The transpose of ZZ."""


_TRANSPOSED = {
    Layout(one): Layout(other)
    for pair in (("ND", "DN"), ("NZ", "ZN"), ("ZZ", "NN"))
    for one, other in (pair, pair[::-1])
}


@dataclass(frozen=True, slots=True)
class Pointer(Node):
    """A parameter that points into GM. The launch gives it a torch tensor, whose storage bounds it."""

    name: str
    dtype: DType


@dataclass(frozen=True, slots=True)
class Tensor(Node):
    """A shape laid over GM. `offset` is in bytes from the pointer; strides are in elements.

    With the layout NZ, the last axis is cut into strips that are as wide as the stride of the rows, and the last
    stride leads from one strip to the next.
    """

    pointer: Pointer
    dtype: DType
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Expr = ZERO
    layout: Layout = Layout.ND

    @classmethod
    def dense(cls, pointer: Pointer, shape: Sequence[ExprLike]) -> Self:
        """A row-major tensor without gaps."""
        sizes = tuple(map(as_expr, shape))
        strides: list[Expr] = [ONE]
        for size in reversed(sizes[1:]):
            strides.insert(0, strides[0] * size)
        return cls(pointer, pointer.dtype, sizes, tuple(strides[: len(sizes)]))

    def in_fractals(self, block: int) -> Tensor:
        """The NZ tensor at this address. Each matrix is padded to whole fractals of 16 rows and `block` columns."""
        *batches, rows, cols = self.shape
        rows, cols = (ceil_div(size, unit) * unit for size, unit in ((rows, FRACTAL_ROWS), (cols, block)))
        padded = Tensor.dense(self.pointer, (*batches, rows, cols))
        strides = (*padded.strides[:-2], Const(block), rows * block)
        return replace(self, shape=padded.shape, strides=strides, layout=Layout.NZ)

    @property
    def block(self) -> int | None:
        """The columns of one fractal, if the layout is NZ."""
        return static(self.strides[-2]) if self.layout is Layout.NZ and self.rank > 1 else None

    @property
    def name(self) -> str:
        return self.pointer.name

    @property
    def space(self) -> Space:
        return Space.GM

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True, slots=True)
class Buffer(Node):
    """On-chip memory of one core, not yet placed. It starts undefined. Logical level only.

    One in GM is a channel, which all cores of a block see.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...]
    space: Space = Space.UB
    at: int | Buffer | None = None
    """Its address, or the buffer whose first bytes it shares. No region may write one such buffer and use another."""
    is_value: bool = False
    """Whether a compiler made it to hold a value, and not an author. A loop that holds all its uses then writes it
    anew in each iteration, and passes may keep it in GM where UB is too small."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def owner(self) -> Buffer:
        """The buffer whose bytes these are."""
        return self.at.owner if isinstance(self.at, Buffer) else self


@dataclass(frozen=True, slots=True)
class Array(Node):
    """Scalar variables of one core that are indexed at run time. They start at zero."""

    name: str
    dtype: DType
    length: int

    @property
    def rank(self) -> int:
        return 1


Indexable: TypeAlias = Tensor | Buffer | Array


@dataclass(frozen=True, slots=True)
class Element(Expr):
    """One element. Outside a region, only arrays can be read this way.

    Where `mask` is false nothing is read, and the value is zero.
    """

    base: Indexable
    indices: tuple[Expr, ...]
    mask: Expr | None = None

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return DType.BOOL if self.base.dtype is DType.MASK else self.base.dtype


@dataclass(frozen=True, slots=True)
class Dim(Node):
    """A dimension of a view: `size` steps along one axis of the base. Without an axis, it has one element."""

    size: Expr
    axis: int | None
    step: Expr = ONE


UNIT = Dim(ONE, None)


@dataclass(frozen=True, slots=True)
class View(Node):
    """A strided window of a tensor or buffer, whose first element is at `offsets`."""

    base: Tensor | Buffer
    offsets: tuple[Expr, ...]
    dims: tuple[Dim, ...]

    @classmethod
    def of(
        cls, base: Tensor | Buffer, offsets: Sequence[ExprLike] | None = None, sizes: Sequence[ExprLike] | None = None
    ) -> Self:
        """A window along the last axes of `base`, with at least two dimensions. By default, all of it."""
        extents = base.shape if sizes is None else sizes
        dims = [Dim(as_expr(size), axis) for axis, size in enumerate(extents, base.rank - len(extents))]
        starts = [0] * base.rank if offsets is None else offsets
        return cls(base, tuple(map(as_expr, starts)), (*[UNIT] * (2 - len(dims)), *dims))

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def dtype(self) -> DType:
        return self.base.dtype

    @property
    def space(self) -> Space:
        return self.base.space

    @property
    def layout(self) -> Layout:
        return self.base.layout if isinstance(self.base, Tensor) else Layout.ND

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(dim.size for dim in self.dims)

    def with_shape(self, rows: Expr, cols: Expr) -> View:
        *outer, row, col = self.dims
        return replace(self, dims=(*outer, replace(row, size=rows), replace(col, size=cols)))

    def transposed(self) -> View:
        *outer, row, col = self.dims
        return replace(self, dims=(*outer, col, row))

    def shifted(self, dim: int, count: Expr) -> View:
        """The view that starts `count` steps further along one of its dimensions."""
        along, offsets = self.dims[dim], list(self.offsets)
        if along.axis is not None:
            offsets[along.axis] = cast(offsets[along.axis], INDEX) + cast(count, INDEX) * cast(along.step, INDEX)
        return replace(self, offsets=tuple(offsets))

    @property
    def capacity(self) -> tuple[int, ...]:
        """The greatest shape of a view of a buffer."""
        base = self.base
        assert isinstance(base, Buffer)
        return tuple(1 if dim.axis is None else static(dim.size) or base.shape[dim.axis] for dim in self.dims)

    def is_dense(self, dim: int) -> bool:
        """Whether neighbours along a dimension are surely neighbours in memory."""
        axis, step = self.dims[dim].axis, self.dims[dim].step
        if axis is None:
            return False
        if isinstance(self.base, Tensor):
            return self.base.layout is Layout.ND and step * self.base.strides[axis] == ONE
        return step == ONE and all(size == 1 for size in self.base.shape[axis + 1 :])

    @property
    def is_transposed(self) -> bool:
        """Whether memory holds the view column after column."""
        return self.is_dense(-2) and not self.is_dense(-1)


@dataclass(frozen=True, slots=True)
class TileType(Node):
    """A tile's memory, element type, capacity and layout."""

    space: Space
    dtype: DType
    rows: int
    cols: int
    layout: Layout = Layout.ND

    @property
    def block(self) -> int:
        """Elements in one line of a fractal."""
        if self.dtype is DType.F8E8M0 and self.layout in (Layout.ZZ, Layout.NN):
            return 2
        return FRACTAL_ROWS if self.space is Space.L0C else BLOCK_BYTES * 8 // self.dtype.bits

    @property
    def pitch(self) -> int:
        """Lines (NZ, ZN) or elements (the others) from one outer step to the next."""
        match self.layout:
            case Layout.ND:
                return self.cols
            case Layout.DN:
                return self.rows
            case Layout.NZ | Layout.ZN:
                return round_up(self.rows if self.layout is Layout.NZ else self.cols, FRACTAL_ROWS)
            case Layout.ZZ | Layout.NN:
                return round_up(self.cols if self.layout is Layout.ZZ else self.rows, self.block)

    def bytes_at(self, pitch: int) -> int:
        """The bytes that a tile spans when its pitch is `pitch`."""
        rows, cols = self.rows, self.cols
        if self.layout in (Layout.DN, Layout.ZN, Layout.NN):
            rows, cols = cols, rows
        if self.layout in (Layout.ND, Layout.DN):
            return self.dtype.bytes_for((rows - 1) * pitch + cols)
        if self.layout in (Layout.NZ, Layout.ZN):
            lines = (round_up(cols, self.block) // self.block - 1) * pitch + rows
            return self.dtype.bytes_for(lines * self.block)
        return self.dtype.bytes_for(round_up(rows, FRACTAL_ROWS) * pitch)

    @property
    def bytes(self) -> int:
        return self.bytes_at(self.pitch)


@dataclass(frozen=True, slots=True)
class Tile(Node):
    """The valid window of a tile: `rows` x `cols` elements from (`row`, `col`). Tiles alias freely."""

    name: str
    type: TileType
    address: Expr
    """In bytes."""
    rows: Expr
    cols: Expr
    row: Expr = ZERO
    col: Expr = ZERO
    pitch: Expr | None = None
    """Replaces the type's pitch, for tiles that are packed by their valid shape."""
    subblock: int | None = None
    """Whose UB this is, when a cube core writes to one of its vector cores."""

    @classmethod
    def whole(cls, name: str, type: TileType, address: ExprLike) -> Self:
        return cls(name, type, as_expr(address), Const(type.rows), Const(type.cols))

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def space(self) -> Space:
        return self.type.space

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.rows, self.cols

    def with_shape(self, rows: Expr, cols: Expr) -> Tile:
        return replace(self, rows=rows, cols=cols)

    def transposed(self) -> Tile:
        """The same bytes, with rows and columns swapped."""
        kind = replace(self.type, rows=self.type.cols, cols=self.type.rows, layout=_TRANSPOSED[self.type.layout])
        return replace(self, type=kind, rows=self.cols, cols=self.rows, row=self.col, col=self.row)


Window: TypeAlias = View | Tile


@dataclass(frozen=True, slots=True)
class Broadcast(Node):
    """A source that repeats along `axis`: one row for axis 0, one column for axis 1."""

    source: Window
    axis: int

    @property
    def dtype(self) -> DType:
        return self.source.dtype


@dataclass(frozen=True, slots=True)
class Register(Node):
    """256 bytes of the vector unit, read as `dtype`, or with the dtype MASK a predicate of one bit for each byte.

    Registers of one name are one register. It exists only in its `VectorFunction`, and starts undefined there.
    """

    name: str
    dtype: DType
    unaligned: bool = False
    """Whether it instead holds the part of a 32-byte block that an unaligned load or store leaves over."""


Operand: TypeAlias = Window | Broadcast | Register | Expr


def window_of(operand: Operand | None) -> Window | None:
    """The memory behind an operand, or None for a scalar or a register."""
    if isinstance(operand, Broadcast):
        return operand.source
    return operand if isinstance(operand, View | Tile) else None
