"""Loads, stores and atomics through arrays of offsets.

An access is one transfer where its offsets are linear in the last two axes and its mask is a box. Failing that it is
a transfer for each row, and failing that a gather or a scatter.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from npu_core import ir
from npu_core.ndarrays.emitter import ArrayEmitter, view_of
from npu_core.ndarrays.linear import Box, Linear, all_of, box_of, linear
from npu_core.ndarrays.value import AXES, NdArray, at, axes_in
from npu_core.ops.transfer import ATOMIC_DTYPES


@dataclass(frozen=True)
class Places:
    """Elements of a tensor of one axis. The offsets are i64, and the mask has their shape."""

    tensors: Sequence[tuple[ir.Expr, ir.Tensor]]
    """The tensors that it can be, each with the scalar condition under which it is."""
    offsets: NdArray
    mask: NdArray

    @property
    def dtype(self) -> ir.DType:
        return self.tensors[0][1].dtype

    def each_tensor(self, out: ArrayEmitter) -> Iterator[ir.Tensor]:
        """What is emitted for a tensor runs only if it is the one."""
        for is_chosen, tensor in self.tensors:
            with out.when(is_chosen):
                yield tensor

    @property
    def axes(self) -> list[int]:
        return sorted({*self.offsets.axes, *self.mask.axes})


@dataclass(frozen=True)
class _Transfer:
    outer: dict[int, ir.Expr]
    """The indices along the axes that loops run over."""
    extents: dict[int, ir.Expr]
    offset: ir.Expr


def load(out: ArrayEmitter, places: Places, fill: ir.Expr) -> NdArray:
    """The elements, with the scalar `fill` where the mask is clear."""
    shape = places.offsets.shape
    if not places.axes:
        return NdArray(shape, _load_scalar(out, places, fill))
    order = _memory_order(places.offsets, places.axes)
    buffer = out.buffer(places.dtype, [shape[axis] for axis in order])
    indices = tuple(AXES[axis] for axis in order)

    def transfer(part: _Transfer) -> None:
        target = tuple(part.outer.get(axis, AXES[axis]) for axis in order)
        # A row that is repeated would still be read if there were no rows to repeat it to.
        repeats = [extent for axis, extent in part.extents.items() if axis not in axes_in(part.offset)]
        with out.when(all_of([ir.apply("gt", extent, 0) for extent in repeats])):
            for tensor in places.each_tensor(out):
                out.region(shape, part.extents, ir.Store(buffer, target, ir.Element(tensor, (part.offset,))))
        starts, sizes = [part.outer.get(axis, 0) for axis in order], [shape[axis] for axis in part.extents]
        is_whole = all_of([ir.apply("eq", extent, shape[axis]) for axis, extent in part.extents.items()])
        with out.when(ir.apply("not", is_whole)):
            whole, valid = (ir.View.of(buffer, starts, part) for part in (sizes, [*part.extents.values()]))
            out.builder.call("fillpad", whole, valid, fill)

    def gather(outer: dict[int, ir.Expr]) -> None:
        offset, mask = (at(array.element, outer) for array in (places.offsets, places.mask))
        target = tuple(outer.get(axis, AXES[axis]) for axis in order)
        for tensor in places.each_tensor(out):
            value: ir.Expr = ir.Element(tensor, (offset,), None if ir.static(mask) else mask)
            if fill != ir.const(0, fill.dtype):
                value = ir.select(mask, value, fill)
            out.region(shape, _whole(shape, order, outer), ir.Store(buffer, target, value))

    _access(out, places, order, 0, transfer, gather)
    return NdArray(shape, ir.Element(buffer, indices))


def store(out: ArrayEmitter, places: Places, values: NdArray, atomic: bool = False) -> None:
    """Write the elements or, with `atomic`, add them. Of those that share a place, the last one stays."""
    shape = places.offsets.shape
    varying = places.offsets.long_axes if atomic else sorted({*places.axes, *values.axes})
    repeated = [axis for axis in varying if axis not in places.offsets.axes]
    order = [*repeated, *_memory_order(places.offsets, places.offsets.axes)]

    def transfer(part: _Transfer) -> None:
        value = at(values.element, part.outer)
        for tensor in places.each_tensor(out):
            out.region(shape, part.extents, ir.Store(tensor, (part.offset,), value, None, atomic))

    def scatter(outer: dict[int, ir.Expr]) -> None:
        offset, mask, value = (at(array.element, outer) for array in (places.offsets, places.mask, values))
        for tensor in places.each_tensor(out):
            statement = ir.Store(tensor, (offset,), value, None if ir.static(mask) else mask, atomic)
            out.region(shape, _whole(shape, order, outer), statement)

    if places.offsets.axes:
        _access(out, places, order, len(repeated), transfer, scatter)
        return
    if atomic:
        _finish_earlier_work(out)
    with out.loops(shape, order) as outer, out.when(out.scalar(at(places.mask.element, outer))):
        transfer(_Transfer(outer, {}, out.scalar(places.offsets.element)))


def update(out: ArrayEmitter, op: str, places: Places, values: NdArray, expected: NdArray | None = None) -> NdArray:
    """Apply the instruction `atomic` to each element in turn. The result has what they held, or zero if masked."""
    shape, axes, dtype = places.offsets.shape, places.offsets.long_axes, places.dtype
    result = ir.Element(out.buffer(dtype, [shape[axis] for axis in axes]), tuple(AXES[axis] for axis in axes))
    _finish_earlier_work(out)
    with out.loops(shape, axes) as indices:
        out.builder.assign(old := out.var(out.target, dtype), ir.const(0, dtype))
        with out.when(out.scalar(at(places.mask.element, indices))):
            arrays = (places.offsets, values, *([expected] if expected else ()))
            offset, *operands = (out.scalar(at(array.element, indices)) for array in arrays)
            for tensor in places.each_tensor(out):
                out.builder.call("atomic", view_of(ir.Element(tensor, (offset,))), *operands, result=old, kind=op)
        if axes:
            out.set_element(ir.Element(result.base, tuple(indices.values())), old)
    return NdArray(shape, result if axes else old)


def has_atomic_transfer(dtype: ir.DType) -> bool:
    """Whether `store` can add values of a dtype."""
    return dtype in ATOMIC_DTYPES


def _finish_earlier_work(out: ArrayEmitter) -> None:
    """An atomic may open a lock, so earlier transfers must have ended. Later ones wait for the scalar pipe."""
    out.builder.call("barrier", pipe="ALL")


def _load_scalar(out: ArrayEmitter, places: Places, fill: ir.Expr) -> ir.Expr:
    mask, value = out.scalar(places.mask.element), out.var(out.target, fill.dtype)
    if not ir.static(mask):
        out.builder.assign(value, fill)
    with out.when(mask):
        offset = out.scalar(places.offsets.element)
        for tensor in places.each_tensor(out):
            out.builder.call("getval", view_of(ir.Element(tensor, (offset,))), result=value)
    return value


def _memory_order(offsets: NdArray, axes: Sequence[int]) -> list[int]:
    """The axes, with one along which the elements are neighbours last."""
    steps = {axis: (found := linear(offsets.element, [axis])) and found.steps[0] for axis in axes}
    dense = [axis for axis in axes if steps[axis] == ir.ONE][-1:]
    return [*(axis for axis in axes if axis not in dense), *dense]


def _whole(shape: Sequence[int], order: Sequence[int], outer: dict[int, ir.Expr]) -> dict[int, ir.Expr]:
    return {axis: ir.as_expr(shape[axis]) for axis in order if axis not in outer}


def _access(
    out: ArrayEmitter,
    places: Places,
    order: list[int],
    looped: int,
    transfer: Callable[[_Transfer], None],
    by_element: Callable[[dict[int, ir.Expr]], None],
) -> None:
    """Emit an access in the best way that it allows. The first `looped` axes of `order` must be loops."""
    shape = places.offsets.shape
    for tile in (order[looped:][-2:], order[-1:]):
        if (offsets := linear(places.offsets.element, tile)) and (box := box_of(places.mask.element, tile)):
            with out.loops(shape, order[: -len(tile)]) as outer:
                _access_box(out, shape, outer, tile, offsets, box, transfer, by_element)
            return
    with out.loops(shape, order[:looped]) as outer:
        by_element(outer)


def _access_box(
    out: ArrayEmitter,
    shape: Sequence[int],
    outer: dict[int, ir.Expr],
    tile: Sequence[int],
    offsets: Linear,
    box: Box,
    transfer: Callable[[_Transfer], None],
    by_element: Callable[[dict[int, ir.Expr]], None],
) -> None:
    def here(name: str, value: ir.Expr) -> ir.Expr:
        return out.let(name, out.scalar(at(value, outer)))

    for side in box.narrow:
        _require_no_overflow(out, here("last", side.at([ir.as_expr(shape[axis] - 1) for axis in tile])))
    holds, extents = here("holds", box.condition), {}
    for axis, highs in zip(tile, box.highs, strict=True):
        extent = ir.maximum(functools.reduce(ir.minimum, highs, ir.as_expr(shape[axis])), 0)
        extents[axis] = here("valid", ir.select(holds, extent, 0))
    window = Linear(here("offset", offsets.start), tuple(here("stride", step) for step in offsets.steps))
    part = _Transfer(outer, extents, window.at([AXES[axis] for axis in tile]))
    # A transfer to or from UB starts on a block. So a mask that leaves out the first elements needs the slow way.
    lows = [here("first", low) for lows in box.lows for low in lows if not _is_nonpositive(out, at(low, outer))]
    starts_at_origin = all_of([ir.apply("le", low, 0) for low in lows])
    for condition, emit in (
        (starts_at_origin, functools.partial(transfer, part)),
        (ir.apply("not", starts_at_origin), functools.partial(by_element, outer)),
    ):
        if ir.static(condition) != 0:
            with out.when(condition):
                emit()


def _is_nonpositive(out: ArrayEmitter, value: ir.Expr) -> bool:
    match value:
        case ir.Apply("sub", (ir.Const(0), negated)):
            return out.is_nonnegative(negated)
    return False


def _require_no_overflow(out: ArrayEmitter, last: ir.Expr) -> None:
    if ("fits i32", last) not in out.facts:
        out.facts["fits i32", last] = last
        with out.when(ir.apply("ne", last, ir.cast(ir.cast(last, ir.DType.I32), ir.INDEX))):
            out.builder.call("trap", last, message="an index in this mask overflows int32: it would reach %d")
