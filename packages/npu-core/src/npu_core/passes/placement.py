"""How a logical buffer lies in its memory, and the tile that a view of it becomes."""

from __future__ import annotations

import math
from dataclasses import replace

from npu_core import ir
from npu_core.chips import Arch, Chip, Space
from npu_core.errors import UnsupportedError


class Placement:
    """In UB, the last axis longer than one is contiguous and padded. For the cube, the last two are fractals."""

    def __init__(self, buffer: ir.Buffer, chip: Chip) -> None:
        self._buffer = buffer
        shape = buffer.shape or (1,)
        layout = _fractal_layout(buffer.space, chip)
        if layout is None:
            self._inner = max((axis for axis, size in enumerate(shape) if size > 1), default=len(shape) - 1)
            self._line = ir.round_up(shape[self._inner], ir.BLOCK_BYTES * 8 // buffer.dtype.bits)
            self._matrix, self._outer = None, shape[: self._inner]
            unit = buffer.dtype.bytes_for(self._line)
        else:
            rows, cols = (1, *shape)[-2:]
            self._matrix, self._outer = ir.TileType(buffer.space, buffer.dtype, rows, cols, layout), shape[:-2]
            unit = ir.round_up(self._matrix.bytes, chip.alignment(buffer.space))
        self._strides = [unit * math.prod(self._outer[axis + 1 :]) for axis in range(len(self._outer))]
        self.bytes = unit * math.prod(self._outer)

    def tile(self, view: ir.View, address: int) -> ir.Tile:
        if self._matrix is not None:
            last = self._buffer.rank - 1
            if view.dims[0].axis == last or view.dims[1].axis == last - 1:
                return self.tile(view.transposed(), address).transposed()
            if any(dim.step != ir.ONE or dim.axis not in (None, last - 1 + i) for i, dim in enumerate(view.dims)):
                raise self._refusal()
            row, col = (ir.ZERO, *view.offsets)[-2:]
            tile = ir.Tile.whole(view.name, self._matrix, self._start(view, address, None))
            return replace(tile, row=row, col=col).with_shape(*view.shape)
        rows, cols = (None if dim.axis is None or self._buffer.shape[dim.axis] == 1 else dim.axis for dim in view.dims)
        if any(dim.step != ir.ONE for dim in view.dims if dim.size != ir.ONE):
            raise self._refusal()
        if rows != self._inner and cols in (None, self._inner):
            return self._by_rows(view, address, rows)
        if cols != self._inner and rows in (None, self._inner):
            return self._by_rows(view.transposed(), address, cols).transposed()
        raise self._refusal()

    def _by_rows(self, view: ir.View, address: int, axis: int | None) -> ir.Tile:
        """`axis` is the one that the rows run along."""
        buffer = self._buffer
        kind = ir.TileType(buffer.space, buffer.dtype, 1 if axis is None else buffer.shape[axis], self._line)
        pitch = self._line if axis is None else self._strides[axis] * 8 // buffer.dtype.bits
        row, col = ir.ZERO if axis is None else view.offsets[axis], (*view.offsets, ir.ZERO)[self._inner]
        tile = ir.Tile.whole(view.name, kind, self._start(view, address, axis)).with_shape(*view.shape)
        return replace(tile, row=row, col=col, pitch=None if pitch == self._line else ir.Const(pitch))

    def _start(self, view: ir.View, address: int, row_axis: int | None) -> ir.Expr:
        offsets = (
            ir.cast(view.offsets[axis], ir.INDEX) * stride
            for axis, stride in enumerate(self._strides)
            if axis != row_axis
        )
        return sum(offsets, ir.as_expr(address))

    def _refusal(self) -> UnsupportedError:
        return UnsupportedError(
            f"this view of `{self._buffer.name}` skips elements, which a tile cannot",
            hint="take whole runs of the buffer's last axis",
        )


def _fractal_layout(space: Space, chip: Chip) -> ir.Layout | None:
    left = ir.Layout.ZZ if chip.arch is Arch.A3 else ir.Layout.NZ
    return {Space.L1: ir.Layout.NZ, Space.L0A: left, Space.L0B: ir.Layout.ZN, Space.L0C: ir.Layout.NZ}.get(space)
