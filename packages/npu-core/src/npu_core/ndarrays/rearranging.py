"""Gives an array's elements other places, where a view does not do."""

from __future__ import annotations

import math
from collections.abc import Sequence

from npu_core import ir
from npu_core.chips import Space
from npu_core.ndarrays.emitter import ArrayEmitter, is_window
from npu_core.ndarrays.value import AXES, NdArray


def reshaped(out: ArrayEmitter, array: NdArray, shape: Sequence[int]) -> NdArray:
    """The same elements in row-major order. UB pads each row, so data that gets other rows goes by way of GM."""
    old, new = array.long_axes, [axis for axis, size in enumerate(shape) if size > 1]
    if [array.shape[axis] for axis in old] == [shape[axis] for axis in new]:
        moved = dict(zip(old, new, strict=True))
        return array.viewed(shape, [AXES[moved[axis]] if axis in moved else ir.ZERO for axis in range(array.rank)])
    position = _position(shape)
    if (not any(ir.find(array.element, ir.Element)) and len(old) == 1) or not array.axes:
        return array.viewed(shape, [position if axis in old else ir.ZERO for axis in range(array.rank)])
    if isinstance(read := array.element, ir.Element) and read.indices == (_position(array.shape),):
        return NdArray.of(shape, ir.Element(read.base, (position,)))
    line = out.buffer(array.dtype, [math.prod(shape)], Space.GM)
    out.write(ir.Element(line, (_position(array.shape),)), array)
    return NdArray.of(shape, ir.Element(line, (position,)))


def assembled(out: ArrayEmitter, shape: Sequence[int], pieces: Sequence[tuple[NdArray, Sequence[ir.Expr]]]) -> NdArray:
    """An array that is written piece by piece. Each piece comes with its elements' indices, in terms of its axes."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if not axes:
        return NdArray(tuple(shape), pieces[-1][0].element)
    dtype = pieces[0][0].dtype
    buffer = out.buffer(dtype, [shape[axis] for axis in axes])

    def target(piece: NdArray, indices: Sequence[ir.Expr]) -> ir.Element:
        placed = NdArray.of(piece.shape, ir.Element(buffer, tuple(out.expanded(indices[axis]) for axis in axes)))
        assert isinstance(placed.element, ir.Element)
        return placed.element

    def is_reachable(piece: NdArray, indices: Sequence[ir.Expr]) -> bool:
        tile = [ir.Axis(AXES[axis], ir.ONE, 1) for axis in piece.long_axes[-2:]]
        is_by_rows = not tile or tile[-1].var in ir.find(target(piece, indices).indices[-1], ir.Var)
        return is_by_rows and is_window(target(piece, indices), tile)

    if all(is_reachable(*piece) for piece in pieces):
        for piece, indices in pieces:
            if piece.long_axes:
                out.write(target(piece, indices), piece)
            else:
                out.set_element(target(piece, indices), out.scalar(piece.element))
        return NdArray(tuple(shape), ir.Element(buffer, tuple(AXES[axis] for axis in axes)))
    line = out.buffer(dtype, [math.prod(shape)], Space.GM)
    for piece, indices in pieces:
        placed = NdArray.of(piece.shape, _position(shape, indices))
        out.write(ir.Element(line, (placed.element,)), piece)
    return NdArray(tuple(shape), ir.Element(line, (_position(shape),)))


def taken(out: ArrayEmitter, array: NdArray, indices: NdArray, axis: int) -> NdArray:
    """The elements at `indices` along an axis, as `torch.gather` picks them."""
    places = [ir.cast(indices.element, ir.INDEX) if other == axis else AXES[other] for other in range(array.rank)]
    result = (out.copied(array, space=Space.GM) if axis in array.axes else array).viewed(indices.shape, places)
    return out.copied(result) if result.axes else out.assigned(result)


def _position(shape: Sequence[int], indices: Sequence[ir.Expr] = AXES) -> ir.Expr:
    """An element's place in row-major order."""
    terms = (indices[axis] * math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape) if size > 1)
    return sum(terms, ir.as_expr(0))
