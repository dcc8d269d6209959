"""Reductions, scans and sorting along one axis of an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from npu_core import ir
from npu_core.ndarrays.emitter import ArrayEmitter
from npu_core.ndarrays.value import AXES, NdArray, at

ScalarFunction: TypeAlias = Callable[[Sequence[ir.Expr]], Sequence[ir.Expr]]
"""It may emit statements."""


def reduced(out: ArrayEmitter, op: str, array: NdArray, axis: int) -> NdArray:
    """The array without an axis, along which `op` of `ir.Reduce` has combined it."""
    if array.shape[axis] == 1:
        return array.picked(axis, ir.ZERO)
    kept = [other for other in array.axes if other != axis]
    buffer = out.buffer(array.dtype, [array.shape[other] for other in kept])
    result = ir.Element(buffer, tuple(AXES[other] for other in kept) or (ir.ZERO,))
    extents = {other: ir.as_expr(array.shape[other]) for other in _among_last_two(kept, axis)}
    out.region(array.shape, extents, ir.Reduce(buffer, result.indices, array.element, op))
    return NdArray(array.shape, result if kept else out.scalar(result)).picked(axis, ir.ZERO)


def first_extreme(out: ArrayEmitter, op: str, array: NdArray, axis: int) -> tuple[NdArray, NdArray]:
    """The `max` or `min` along an axis, and the i32 index at which it first stands. NaN wins."""
    array, size = out.assigned(array), array.shape[axis]
    extreme = reduced(out, op, array, axis)

    def candidate(value: ir.Expr, best: ir.Expr, index: ir.Expr) -> ir.Expr:
        is_best = ir.apply("eq", value, best)
        return ir.select(ir.apply("or", is_best, is_nan(value)), index, size)

    places = out.apply(candidate, array, extreme.with_unit_axis(axis), NdArray.indices(array.shape, axis))
    return extreme, reduced(out, "min", places, axis)


def running_sum(out: ArrayEmitter, array: NdArray, axis: int) -> NdArray:
    if array.shape[axis] == 1:
        return array
    order = _among_last_two([other for other in array.axes if other != axis], axis)
    source = out.copied(array, order).element
    assert isinstance(source, ir.Element) and isinstance(source.base, ir.Buffer)
    sums = out.buffer(array.dtype, source.base.shape)
    out.builder.call("cumsum", ir.View.of(sums), ir.View.of(source.base), axis=int(order[-1] == axis))
    return NdArray(array.shape, ir.Element(sums, source.indices))


def folded(
    out: ArrayEmitter, combine: ScalarFunction, arrays: Sequence[NdArray], axis: int, is_scan: bool
) -> list[NdArray]:
    """A reduction or a scan by any function, on the scalar unit. `combine` gets the totals, and then the next terms."""
    shape, arrays = arrays[0].shape, [out.assigned(array) for array in arrays]
    others = [other for other in arrays[0].long_axes if other != axis]
    kept = arrays[0].long_axes if is_scan else others
    results = [_new_element(out, array.dtype, shape, kept) for array in arrays]
    totals = [out.var(out.target, array.dtype) for array in arrays]

    def keep(indices: dict[int, ir.Expr]) -> None:
        for result, total in zip(results, totals, strict=True) if kept else ():
            out.set_element(_element_at(result, indices), total)

    with out.loops(shape, others) as outer:
        for total, array in zip(totals, arrays, strict=True):
            out.builder.assign(total, out.scalar(at(array.element, {**outer, axis: ir.ZERO})))
        if is_scan:
            keep({**outer, axis: ir.ZERO})
        with out.loop(1, shape[axis]) as index:
            terms = [out.scalar(at(array.element, {**outer, axis: index})) for array in arrays]
            combined = [out.builder.let("combined", value) for value in combine([*totals, *terms])]
            for total, value in zip(totals, combined, strict=True):
                out.builder.assign(total, value)
            if is_scan:
                keep({**outer, axis: index})
        if not is_scan:
            keep(outer)
    whole = [NdArray(shape, element) for element in (results if kept else totals)]
    return whole if is_scan else [array.picked(axis, ir.ZERO) for array in whole]


def mapped(out: ArrayEmitter, function: ScalarFunction, arrays: Sequence[NdArray]) -> list[NdArray]:
    """A function that may branch, applied to each element of arrays of one shape, on the scalar unit."""
    shape, axes, arrays = arrays[0].shape, arrays[0].long_axes, [out.assigned(array) for array in arrays]
    with out.loops(shape, axes) as indices:
        values = function([out.scalar(at(array.element, indices)) for array in arrays])
        if not axes:
            return [NdArray(shape, value) for value in values]
        results = [_new_element(out, value.dtype, shape, axes) for value in values]
        for result, value in zip(results, values, strict=True):
            out.set_element(_element_at(result, indices), value)
    return [NdArray(shape, result) for result in results]


def in_order(out: ArrayEmitter, array: NdArray, descending: bool) -> NdArray:
    """Sorted along the last axis, with NaN as the greatest. An element goes to the count of those that precede it."""
    shape, last, array = array.shape, array.rank - 1, out.assigned(array)
    if last not in array.axes:
        return array
    result = _new_element(out, array.dtype, shape, array.axes)

    def precedes(other: ir.Expr, value: ir.Expr, is_earlier: ir.Expr) -> ir.Expr:
        low, high = (value, other) if descending else (other, value)
        is_less = ir.apply("or", ir.apply("lt", low, high), ir.apply("and", is_nan(high), _not(is_nan(low))))
        is_tie = ir.apply("or", ir.apply("eq", low, high), ir.apply("and", is_nan(high), is_nan(low)))
        return ir.cast(ir.apply("or", is_less, ir.apply("and", is_tie, is_earlier)), ir.DType.I32)

    with out.loops(shape, array.axes) as indices:
        line = NdArray(shape[-1:], at(array.element, {**indices, last: AXES[0]}))
        value = NdArray.scalar(out.scalar(at(array.element, indices)))
        position = NdArray.scalar(ir.cast(indices[last], ir.DType.I32))
        is_earlier = out.apply(lambda a, b: ir.apply("lt", a, b), NdArray.indices(line.shape, 0), position)
        place = reduced(out, "sum", out.apply(precedes, line, value, is_earlier), 0).element
        out.set_element(_element_at(result, {**indices, last: ir.cast(place, ir.INDEX)}), value.element)
    return NdArray(shape, result)


def histogram(out: ArrayEmitter, array: NdArray, mask: NdArray, bins: int) -> NdArray:
    """How many elements have each value from 0 to below `bins`, as i32. Other values are not counted."""
    counts, array = out.buffer(ir.DType.I32, [bins]), out.assigned(array)
    result = NdArray.of([bins], ir.Element(counts, (AXES[0],)))
    out.write(ir.Element(counts, (AXES[0],)), NdArray((bins,), ir.const(0, ir.DType.I32)))
    with out.loops(array.shape, array.long_axes) as indices:
        value = ir.cast(out.scalar(at(array.element, indices)), ir.INDEX)
        is_inside = ir.apply("and", ir.apply("ge", value, 0), ir.apply("lt", value, bins))
        with out.when(ir.apply("and", is_inside, out.scalar(at(mask.element, indices)))):
            out.set_element(count := ir.Element(counts, (value,)), out.scalar(count) + 1)
    return result


def is_nan(value: ir.Expr) -> ir.Expr:
    if not value.dtype.is_float or isinstance(value, ir.Const):
        return ir.as_expr(isinstance(value, ir.Const) and value.value != value.value)
    return ir.apply("ne", value, value)


def _not(value: ir.Expr) -> ir.Expr:
    return ir.apply("not", value)


def _among_last_two(others: list[int], axis: int) -> list[int]:
    """The axes in an order that has `axis` in a tile, and leaves the innermost axis innermost."""
    return [*others, axis] if not others or axis > others[-1] else [*others[:-1], axis, others[-1]]


def _new_element(out: ArrayEmitter, dtype: ir.DType, shape: Sequence[int], axes: Sequence[int]) -> ir.Element:
    return ir.Element(out.buffer(dtype, [shape[axis] for axis in axes]), tuple(AXES[axis] for axis in axes))


def _element_at(element: ir.Element, indices: dict[int, ir.Expr]) -> ir.Element:
    return ir.Element(element.base, tuple(at(index, indices) for index in element.indices))
