"""An n-dimensional value of a traced kernel, and the views of it that move no data."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from npu_core import ir
from npu_core.errors import InvalidKernelError
from npu_core.tracing.values import Joinable, MismatchError, Slot

if TYPE_CHECKING:
    from npu_core.ndarrays.emitter import ArrayEmitter

MAX_RANK = 32
AXES = tuple(ir.Var(f"<axis {position}>") for position in range(MAX_RANK))
"""What stands for the index along each axis, in the element of an array."""
_POSITION = {var: position for position, var in enumerate(AXES)}


def axes_in(tree: ir.Node | tuple[ir.Node | None, ...]) -> list[int]:
    """The axes that an expression varies along, in ascending order."""
    return sorted({_POSITION[var] for var in ir.find(tree, ir.Var) if var in _POSITION})


def at(element: ir.Expr, indices: Mapping[int, ir.Expr]) -> ir.Expr:
    """An element with other indices along some axes."""
    return ir.substitute(element, {AXES[axis]: index for axis, index in indices.items()})


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape in which arrays meet, by NumPy's rule."""
    rank = max(map(len, shapes))
    columns = [{*sizes} - {1} for sizes in zip(*((1,) * (rank - len(one)) + tuple(one) for one in shapes), strict=True)]
    if any(len(sizes) > 1 for sizes in columns):
        found = " and ".join(str(list(shape)) for shape in dict.fromkeys(map(tuple, shapes)) if shape)
        hint = "along each axis the sizes must be equal, or 1"
        raise InvalidKernelError(f"the shapes {found} do not broadcast", hint=hint, kind="WRONG_SHAPE")
    return tuple(max(sizes, default=1) for sizes in columns)


@dataclass(frozen=True)
class NdArray(Joinable["ArrayEmitter"]):
    """A shape, and the expression of one element in terms of `AXES`. With no axis at all, it is a scalar.

    The expression reads only variables and the buffers of other arrays. So it costs nothing until it is stored, and
    index arithmetic stays visible to the accesses that use it.
    """

    shape: tuple[int, ...]
    element: ir.Expr

    @classmethod
    def of(cls, shape: Sequence[int], element: ir.Expr) -> Self:
        """The array with this element, which need not yet be free of the axes of size 1."""
        return cls(tuple(shape), at(element, {axis: ir.ZERO for axis in axes_in(element) if shape[axis] == 1}))

    @classmethod
    def scalar(cls, value: ir.Expr) -> Self:
        return cls((), value)

    @classmethod
    def indices(cls, shape: Sequence[int], axis: int, dtype: ir.DType = ir.DType.I32) -> Self:
        """Each element's index along an axis."""
        return cls.of(shape, ir.cast(AXES[axis], dtype))

    @property
    def dtype(self) -> ir.DType:
        return self.element.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @functools.cached_property
    def axes(self) -> list[int]:
        """The axes that it varies along."""
        return axes_in(self.element)

    @property
    def long_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size > 1]

    def describe(self) -> str:
        return f"{self.dtype}{list(self.shape) or ''}"

    def viewed(self, shape: Sequence[int], indices: Sequence[ir.Expr]) -> NdArray:
        """The array of `shape` whose element is this one's at `indices`, which are in terms of the new axes."""
        return NdArray.of(shape, at(self.element, dict(enumerate(indices))))

    def broadcast_to(self, shape: Sequence[int]) -> NdArray:
        if broadcast_shape(self.shape, shape) != tuple(shape):
            message = f"the shape {list(self.shape)} does not broadcast to {list(shape)}"
            raise InvalidKernelError(message, hint="only an axis of size 1 can grow", kind="WRONG_SHAPE")
        if len(shape) == self.rank or not self.axes:
            return NdArray(tuple(shape), self.element)
        return self.viewed(shape, AXES[len(shape) - self.rank : len(shape)])

    def with_unit_axis(self, axis: int) -> NdArray:
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        return self.viewed(shape, (*AXES[:axis], *AXES[axis + 1 : len(shape)]))

    def picked(self, axis: int, index: ir.Expr) -> NdArray:
        """The part at one index of an axis, without that axis."""
        shape = (*self.shape[:axis], *self.shape[axis + 1 :])
        return self.viewed(shape, (*AXES[:axis], index, *AXES[axis : len(shape)]))

    def permuted(self, order: Sequence[int]) -> NdArray:
        return self.viewed([self.shape[axis] for axis in order], [AXES[order.index(axis)] for axis in range(self.rank)])

    def flipped(self, axis: int) -> NdArray:
        return NdArray(self.shape, at(self.element, {axis: self.shape[axis] - 1 - AXES[axis]}))

    def sliced(self, starts: Sequence[ir.Expr], sizes: Sequence[int], steps: Sequence[int]) -> NdArray:
        return self.viewed(sizes, [start + AXES[axis] * steps[axis] for axis, start in enumerate(starts)])

    def join(self, emitter: ArrayEmitter, parts: Sequence[NdArray], slot: Slot, is_guess: bool) -> NdArray:
        """Integers that differ only by a scalar, as a pointer that a loop advances does, need no buffer."""
        if any((part.shape, part.dtype) != (self.shape, self.dtype) for part in parts):
            raise MismatchError(parts)
        varying = [_split(part.element)[1] for part in parts]
        is_shifted = self.dtype.is_integer if is_guess and self.long_axes else varying.count(varying[0]) == len(parts)
        if slot.buffer is None and is_shifted and (self.dtype.is_integer or not self.axes):
            shift = slot.variable(self.dtype)
            return NdArray(self.shape, shift if varying[0] is None else shift + varying[0])
        sizes = [self.shape[axis] for axis in self.long_axes]
        if slot.buffer is None or (slot.buffer.dtype, list(slot.buffer.shape)) != (self.dtype, sizes):
            slot.buffer = emitter.buffer(self.dtype, sizes, name=slot.name, outlives_trace=True)
        return NdArray(self.shape, ir.Element(slot.buffer, tuple(AXES[axis] for axis in self.long_axes)))

    @classmethod
    def enter(cls, emitter: ArrayEmitter, moves: Sequence[tuple[NdArray, NdArray]]) -> dict[ir.Var, ir.Expr]:
        emitter.note_moves(moves)
        scalars: dict[ir.Var, ir.Expr] = {}
        copies: dict[ir.Element, NdArray] = {}
        for joined, part in (move for move in moves if move[0] != move[1]):
            if isinstance(joined.element, ir.Element):
                copies[joined.element] = part
            else:
                scalars[next(ir.find(joined.element, ir.Var))] = emitter.scalar(_split(part.element)[0])
        buffers = {target.base for target in copies}
        for target, part in copies.items():
            if any(read.base in buffers and read != target for read in ir.find(part.element, ir.Element)):
                copies[target] = emitter.copied(part)
        for target, part in copies.items():
            emitter.write(target, part)
        return scalars


def _split(element: ir.Expr) -> tuple[ir.Expr, ir.Expr | None]:
    """An element as the sum of a scalar and of what varies, if anything does. Integers wrap, so any order is exact."""
    if not axes_in(element):
        return element, None
    zero: ir.Expr = ir.const(0, element.dtype)
    if not element.dtype.is_integer:
        return zero, element
    parts = [zero, zero]
    for term, sign in _terms(element, 1):
        varies = bool(axes_in(term))
        parts[varies] = parts[varies] + term if sign > 0 else parts[varies] - term
    return parts[0], parts[1]


def _terms(value: ir.Expr, sign: int) -> Iterator[tuple[ir.Expr, int]]:
    if isinstance(value, ir.Apply) and value.op in ("add", "sub") and axes_in(value):
        yield from _terms(value.args[0], sign)
        yield from _terms(value.args[1], sign if value.op == "add" else -sign)
    else:
        yield value, sign
