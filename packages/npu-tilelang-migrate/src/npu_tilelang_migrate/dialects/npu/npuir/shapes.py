"""npuir's instructions that rearrange, count or scan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.npu.npuir import ub_copies
from npu_tilelang_migrate.dialects.npu.npuir.lowering import NpuirLowering
from npu_tilelang_migrate.dialects.npu.npuir.ub_copies import copy_if_overlapping, move
from npu_tilelang_migrate.dialects.npu.shared import vector
from npu_tilelang_migrate.dialects.npu.shared.windows import Window, differ, mismatch
from npu_tilelang_migrate.errors import DialectError, TileLangError
from npu_tilelang_migrate.reader.names import Destination, F, Vocabulary

NAMES = Vocabulary()
NAMES.refuse(
    "vbitcast", "npuir_bitcast", reason="it changes the dtype of a buffer in place", hint="use `T.reinterpret`"
)


def _declare_with_alias(name: str, writes: Destination) -> Callable[[F], F]:
    return NAMES.instruction(name, f"npuir_{name}", writes=writes)


def _windows(out: NpuirLowering, size: Any, *memories: Any) -> list[Window]:
    windows = [out.window(memory, size) for memory in memories]
    vector.in_ub(out, *windows)
    vector.same_dtype(out, *windows)
    return windows


def _axis(window: Window, axis: int) -> int:
    if not -window.rank <= axis < window.rank:
        raise TileLangError(f"{window} has no axis {axis}", kind="WRONG_SHAPE")
    return axis % window.rank


def _check_extent(dst: Window, src: Window, axis: int, size: ir.Expr) -> None:
    if dst.rank != src.rank or differ(dst.sizes[axis], size):
        raise mismatch(dst, src)


@_declare_with_alias("reshape", writes="dst")
def reshape(out: NpuirLowering, src: Any, dst: Any) -> None:
    source, target = _windows(out, None, src, dst)
    ub_copies.reshape(out, target, source)
    if out.is_expert:
        out.aliases[source.name] = lambda: ub_copies.reshape(out, target, source)
        out.aliases[target.name] = lambda: ub_copies.reshape(out, source, target)


@_declare_with_alias("concat", writes=("args", -2))
def concat(out: NpuirLowering, *args: Any, size: Any = None) -> None:
    *sources, dst, dim = args
    parts, target = _windows(out, size, *sources), out.window(dst)
    axis, start = _axis(target, dim), ir.as_expr(0)
    for part in [copy_if_overlapping(out, part, target) for part in parts]:
        move(out, replace(target, sizes=part.sizes).part(axis, start, part.sizes[axis]), part)
        start += part.sizes[axis]
    if size is None:
        _check_extent(target, parts[0], axis, start)


@_declare_with_alias("pad", writes="dst")
def pad(out: NpuirLowering, src: Any, dst: Any, pad_value: Any, low: Any, high: Any, size: Any = None) -> None:
    source, target = out.window(src, size), out.window(dst)
    vector.same_dtype(out, source, target)
    before, after = ([out.scalar(m.cast(n, m.INT64), ir.INDEX) for n in side] for side in (low, high))
    if not len(before) == len(after) == source.rank == target.rank:
        raise TileLangError("`T.pad` needs one low and one high count for each axis", kind="WRONG_SHAPE")
    if sum((a, b) != (ir.ZERO, ir.ZERO) for a, b in zip(before, after, strict=True)) > 1:
        raise TileLangError("`T.pad` pads one axis at a time")
    source, inner = copy_if_overlapping(out, source, target), target
    for axis, extent in enumerate(source.sizes):
        if size is None:
            _check_extent(target, source, axis, before[axis] + extent + after[axis])
        target, inner = (
            target.part(axis, 0, before[axis] + extent + after[axis]),
            inner.part(axis, before[axis], extent),
        )
    vector.assign(out, target, out.scalar(pad_value, target.dtype))
    move(out, inner, source)


@_declare_with_alias("flip", writes="dst")
def flip(out: NpuirLowering, src: Any, dst: Any, axis: int, size: Any = None) -> None:
    source, target = _windows(out, size, src, dst)
    axis, source = _axis(source, axis), copy_if_overlapping(out, source, target)
    with out.builder.loop("line", 0, source.sizes[axis]) as line:
        move(out, target.part(axis, line, 1), source.part(axis, source.sizes[axis] - 1 - line, 1))


@_declare_with_alias("interleave", writes=("args", -1))
def interleave(out: NpuirLowering, *args: Any, channel_nums: int = 2, size: Any = None) -> None:
    *sources, dst = args
    if len(sources) != 2:
        raise DialectError(f"the chip interleaves two buffers, not {len(sources)}")
    parts = _windows(out, size, *sources)
    target = out.window(dst, size and [*size[:-1], size[-1] * len(parts)])
    parts, last = [copy_if_overlapping(out, part, target) for part in parts], target.rank - 1
    _check_extent(target, parts[0], last, parts[0].sizes[-1] * len(parts))
    with out.builder.loop("column", 0, parts[0].sizes[-1]) as column:
        for channel, part in enumerate(parts):
            move(out, target.part(last, column * len(parts) + channel, 1), part.part(last, column, 1))


@_declare_with_alias("deinterleave", writes="dsts")
def deinterleave(
    out: NpuirLowering, src: Any, *dsts: Any, channel_nums: int = 2, index_mode: str = "ALL_CHANNELS", size: Any = None
) -> None:
    channels = {"ALL_CHANNELS": range(channel_nums), "CHANNEL_0": [0], "CHANNEL_1": [1]}.get(index_mode)
    if channels is None or len(channels) != len(dsts):
        raise TileLangError(f"`{index_mode}` is not a mode for {len(dsts)} results", kind="BAD_ARGUMENTS")
    source = out.window(src, size)
    parts, last = _windows(out, size and [*size[:-1], size[-1] // channel_nums], *dsts), source.rank - 1
    _check_extent(source, parts[0], last, parts[0].sizes[-1] * channel_nums)
    source = copy_if_overlapping(out, source, *parts)
    with out.builder.loop("column", 0, parts[0].sizes[-1]) as column:
        for channel, part in zip(channels, parts, strict=True):
            move(out, part.part(last, column, 1), source.part(last, column * channel_nums + channel, 1))


@_declare_with_alias("transpose", writes="dst")
def transpose(out: NpuirLowering, src: Any, dst: Any, permutation: Any, size: Any = None) -> None:
    source = out.window(src, size)
    if sorted(permutation) != list(range(source.rank)):
        raise TileLangError(f"{permutation} is not an order of the axes of {source}", kind="BAD_ARGUMENTS")
    target = out.window(dst, size and [size[axis] for axis in permutation])
    vector.in_ub(out, source, target)
    for axis, origin in enumerate(permutation):
        _check_extent(target, source, axis, source.sizes[origin])
    # The axes along which the two buffers' rows run come last.
    last = [permutation.index(source.axes[-1]), target.axes[-1]] if source.axes else []
    order = list(dict.fromkeys([*(axis for axis in target.axes if axis not in last), *last]))
    turned = source.view(*(permutation[axis] for axis in order))
    if len(order) < 2:
        move(out, target, source)
    elif last[0] == last[1]:
        out.builder.call("move", target.view(*order), turned)
    else:
        out.builder.call("transpose", target.view(*order), turned.transposed())


@_declare_with_alias("arange", writes="dst")
def arange(out: NpuirLowering, dst: Any, strides: Any, offset: Any = 0) -> None:
    target = out.window(dst)
    vector.in_ub(out, target)
    if len(strides) != target.rank:
        raise TileLangError(f"`T.arange` needs a stride for each axis of {target}", kind="WRONG_SHAPE")
    value, *steps = (out.scalar(number, ir.DType.I32) for number in (offset, *strides))
    with vector.each_element(out, target) as at:
        value = sum((ir.cast(index, ir.DType.I32) * steps[axis] for axis, index in at.items()), value)
        out.builder.store(target.base, target.indices(at), ir.cast(value, target.dtype))


@_declare_with_alias("cumsum", writes="dst")
def cumsum(out: NpuirLowering, src: Any, dst: Any = None, dim: int = 0, reverse: bool = False) -> None:
    if reverse:
        raise DialectError("the npuir compiler has no `reverse=True`", hint="reverse the elements before and after")
    source, target = _windows(out, None, src, src if dst is None else dst)
    axis = _axis(source, dim)
    if source.sizes != target.sizes:
        raise mismatch(target, source)
    if axis not in source.axes:
        move(out, target, source)
        return
    others = [other for other in source.axes if other != axis]
    order = [*others[:-1], *sorted([*others[-1:], axis])]
    view = target.view(*order)
    along = [dim.axis for dim in view.dims[-2:]].index(axis)
    out.builder.call("cumsum", view, source.view(*order), axis=along)


@_declare_with_alias("gather", writes="dst")
def gather(out: NpuirLowering, src: Any, dst: Any, indices: Any, size: Any = None) -> None:
    (source, target), places = _windows(out, size, src, dst), out.window(indices, size)
    if any(map(differ, target.sizes, places.sizes)) or any(map(differ, target.sizes[:-1], source.sizes)):
        raise mismatch(target, places if any(map(differ, target.sizes, places.sizes)) else source)
    order = range(target.rank) if target.rank > 1 else [None, 0]
    out.builder.call("take", target.view(*order), source.view(*order), places.view(*order))
