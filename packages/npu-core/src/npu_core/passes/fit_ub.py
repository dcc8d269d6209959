"""Slower forms of a kernel that need less UB, for one whose buffers a compiler made (`Buffer.is_value`).

Whether such a kernel fits is its own language's verdict. These forms let the toolkit run all that this verdict passes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from npu_core import ir
from npu_core.chips import Chip, Space
from npu_core.passes.placement import Placement

_STEP = ir.BLOCK_BYTES
"""A strip is a multiple of this many elements, so that it starts on a block whatever its dtype."""
_FORMS = ((4096, None), (1024, None), (1024, 32 * 1024), (1024, 4 * 1024))
"""The elements in a strip, and the bytes from which a buffer goes to GM."""
_WORK_IN_GM = ("fillpad", "matmul", "getval", "dump_data")


def smaller_forms(kernel: ir.Kernel, chip: Chip) -> Iterator[ir.Kernel]:
    """The kernel without overlap, then with its regions in strips, and then with its large buffers in GM."""
    if not any(buffer.is_value for buffer in ir.find(kernel.body, ir.Buffer)):
        return
    serial = ir.rewrite(kernel, lambda node: replace(node, stages=1) if isinstance(node, ir.For) else node)
    if serial != kernel:
        yield serial
    for elements, limit in _FORMS:
        yield _in_strips(serial if limit is None else _spilled(serial, limit, chip), elements)


def _spilled(kernel: ir.Kernel, limit: int, chip: Chip) -> ir.Kernel:
    pinned = set(ir.find(tuple(call for call in ir.calls(kernel.body) if call.op not in _WORK_IN_GM), ir.Buffer))
    names = ir.Names.beside(kernel)

    def spill(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Buffer) or not node.is_value or node.space is not Space.UB or node in pinned:
            return node
        return replace(node, space=Space.GM) if Placement(node, chip).bytes >= limit else node

    def pad(call: ir.Call) -> ir.Block:
        match call:
            case ir.Call("fillpad", (ir.View() as whole, ir.View() as valid, ir.Expr() as value)):
                if whole.space is Space.GM:
                    (rows, cols), (height, width) = valid.shape, whole.shape
                    beside = whole.shifted(1, cols).with_shape(rows, width - cols)
                    below = whole.shifted(0, rows).with_shape(height - rows, width)
                    return tuple(_filling(part, whole.capacity, value, names, call) for part in (beside, below))
        return (call,)

    return replace(kernel, body=ir.replace_statements(ir.rewrite(kernel.body, spill), ir.Call, pad))


def _filling(view: ir.View, capacity: tuple[int, ...], value: ir.Expr, names: ir.Names, call: ir.Call) -> ir.Parallel:
    axes = [ir.Axis(ir.Var(names.fresh("i")), *sizes) for sizes in zip(view.shape, capacity, strict=True)]
    indices = view.shifted(0, axes[0].var).shifted(1, axes[1].var).offsets
    store = ir.Store(view.base, indices, value, location=call.location)
    return ir.Parallel(tuple(axes), (store,), location=call.location)


def _in_strips(kernel: ir.Kernel, elements: int) -> ir.Kernel:
    """Each region as a loop over strips, so that its temporaries are no larger than a strip."""
    names = ir.Names.beside(kernel)

    def change(region: ir.Parallel) -> ir.Block:
        builder = ir.Builder(names, region.location)
        tile = [axis for axis in region.axes if axis.extent != ir.ONE][-2:]
        sizes = _strip_sizes([axis.capacity for axis in tile], elements)
        cuts = {axis: size for axis, size in zip(tile, sizes, strict=True) if size < axis.capacity}
        if not cuts or len(region.body) != 1:
            return (region,)
        if isinstance(reduction := region.body[0], ir.Reduce) and not reduction.accumulate:
            kept = tuple(axis for axis in region.axes if axis.var in ir.find(reduction.indices, ir.Var))
            start = ir.Store(reduction.base, reduction.indices, _identity(reduction), location=region.location)
            builder.body.append(replace(region, axes=kept or (replace(tile[0], extent=ir.ONE),), body=(start,)))
            region = replace(region, body=(replace(reduction, accumulate=True),))
        _loop_over_strips(builder, region, cuts)
        return tuple(builder.body)

    return replace(kernel, body=ir.replace_statements(kernel.body, ir.Parallel, change))


def _strip_sizes(capacities: list[int], elements: int) -> list[int]:
    if len(capacities) < 2:
        return [elements] * len(capacities)
    width = ir.round_up(capacities[1], _STEP)
    height = min(capacities[0], max(elements // width // _STEP, 1) * _STEP)
    return [height, max(elements // height // _STEP, 1) * _STEP]


def _loop_over_strips(builder: ir.Builder, region: ir.Parallel, cuts: dict[ir.Axis, int]) -> None:
    if not cuts:
        builder.body.append(region)
        return
    (axis, size), *others = cuts.items()
    with builder.loop("strip", 0, ir.ceil_div(axis.extent, size)) as strip:
        is_even = (known := ir.static(axis.extent)) is not None and known % size == 0
        extent = ir.as_expr(size) if is_even else builder.let("count", ir.minimum(size, axis.extent - strip * size))
        axes = tuple(ir.Axis(axis.var, extent, size) if other == axis else other for other in region.axes)
        body = ir.substitute(region.body, {axis.var: strip * size + axis.var})
        _loop_over_strips(builder, replace(region, axes=axes, body=body), dict(others))


def _identity(reduction: ir.Reduce) -> ir.Expr:
    dtype = reduction.base.dtype
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return ir.const({"sum": 0, "prod": 1, "max": least, "min": greatest}[reduction.op], dtype)
