"""The A tree's instructions that repeat, count, gather or sort."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from npu_core import ir
from npu_core.errors import UnsupportedError
from npu_tilelang_migrate.dialects.npu.atree import pto, runs
from npu_tilelang_migrate.dialects.npu.atree.lowering import ATreeLowering
from npu_tilelang_migrate.dialects.npu.shared import vector
from npu_tilelang_migrate.dialects.npu.shared.windows import Window, differ, mismatch, views
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary()

_PATTERNS = {"P0101": (0, 2), "P1010": (1, 2), "P1111": (0, 1)}
_PATTERNS |= {"P0001": (0, 4), "P0010": (1, 4), "P0100": (2, 4), "P1000": (3, 4)}
"""The first element that each pattern of `gather_mask` keeps, and the step to the next."""
_SORT_GROUP = 32
_SIGNED = {ir.DType.U16: ir.DType.I16, ir.DType.U32: ir.DType.I32}


def _tiles(out: ATreeLowering, *memories: Any) -> list[Window]:
    windows = [runs.tile(out, memory) for memory in memories]
    vector.same_dtype(out, *windows)
    return windows


def broadcast_line(out: ATreeLowering, dst: Window, line: Window, axis: int, function: Callable[..., ir.Expr]) -> None:
    """Set `dst` to a function of its offsets and of the element of `line` that follows one of its axes."""
    if len(line.axes) > 1 or differ(line.count, dst.sizes[axis]):
        raise mismatch(dst, line)
    with vector.each_element(out, dst) as at:
        value = ir.Element(line.base, line.indices({own: at.get(axis, ir.ZERO) for own in line.axes}))
        out.builder.store(dst.base, dst.indices(at), function(at, value))


@NAMES.instruction("tile.broadcast", writes="dst")
def broadcast(out: ATreeLowering, dst: Any, src: Any, axis: int | None = None) -> None:
    target, source = _tiles(out, dst, src)
    if axis not in (None, 0, 1) or min(target.axes, default=target.rank) < target.rank - 2:
        raise TileLangError(f"{target} is not a row or a matrix with an axis {axis}", kind="WRONG_SHAPE")
    if source.rank > 1 or target.rank == 1:
        vector.assign(out, target, source)
        return
    is_column = differ(source.count, target.sizes[-1]) if axis is None else axis == 1
    broadcast_line(out, target, source, target.rank - (2 if is_column else 1), lambda _, value: value)


@NAMES.instruction("tile.row_expand_mul", writes="dst")
def row_expand_mul(out: ATreeLowering, dst: Any, src0: Any, src1: Any, tmp: Any = None) -> None:
    target, source, factors = _tiles(out, dst, src0, src1)
    if target.rank < 2 or source.sizes[-2:] != target.sizes[-2:] or source.count != target.count:
        raise mismatch(target, source)

    def scaled(at: dict[int, ir.Expr], factor: ir.Expr) -> ir.Expr:
        offsets = {axis + source.rank - target.rank: offset for axis, offset in at.items()}
        return ir.Element(source.base, source.indices(offsets)) * factor

    broadcast_line(out, target, factors, target.rank - 2, scaled)


@NAMES.instruction("tile.transpose", writes="dst")
def transpose(out: ATreeLowering, dst: Any, src: Any) -> None:
    target, source = _tiles(out, dst, src)
    if target.rank != 2 or source.sizes != target.sizes[::-1]:
        raise TileLangError(f"{target} is not the shape of {source} transposed", kind="WRONG_SHAPE")
    out.builder.call("transpose", target.view(0, 1), source.view(0, 1))


@NAMES.instruction("tile.createvecindex", writes="dst")
def count_up(out: ATreeLowering, dst: Any, firstValue: Any) -> None:
    pto.check_whole(out, whole := runs.tile(out, dst))
    target = _as_signed(out, whole)
    _count_from(out, target, out.scalar(firstValue, target.dtype))


@NAMES.instruction("tile.arith_progression", writes="buffer")
def progression(out: ATreeLowering, buffer: Any, first_value: Any, diff_value: Any, count: Any) -> None:
    pto.check_whole(out, whole := runs.tile(out, buffer))
    pto.check_count(out, whole, out.index(count))
    # Only an integer that is known to be negative makes it count down.
    if diff_value != 1 and not (isinstance(diff_value, int) and diff_value == -1):
        pto.warn_of_ignored(out, "its step, and counts by 1", "count by 1, and scale with `T.tile.mul`")
    target = _as_signed(out, whole, out.index(count))
    first, step = (out.scalar(value, target.dtype) for value in (first_value, diff_value))
    _fill_progression(out, target, first, step)


def _as_signed(out: ATreeLowering, tile: Window, count: ir.Expr | None = None) -> Window:
    """The 910B counts only in signed integers, which gives the same bits."""
    return runs.run(out, tile, count, _SIGNED.get(tile.dtype, tile.dtype))


def _count_from(out: ATreeLowering, target: Window, first: ir.Expr) -> None:
    out.builder.call("iota", runs.row(target), first)
    # PTO's TCI is a loop on the scalar unit, so it has ended before the next instruction starts.
    if out.configs.is_pto:
        out.builder.call("barrier", pipe="V")


def _fill_progression(out: ATreeLowering, target: Window, first: ir.ExprLike, step: ir.ExprLike) -> None:
    _count_from(out, target, ir.const(0, target.dtype))
    vector.compute(out, target, lambda index: index * step + first, target)


@NAMES.instruction("tile.gather", writes="dst")
def gather(out: ATreeLowering, dst: Any, src: Any, src_offset: Any, src_base_addr: Any) -> None:
    """The offsets and the base count bytes."""
    (target, source), offsets = _tiles(out, dst, src), runs.tile(out, src_offset)
    vector.check_dtype(out, offsets, {ir.DType.U32, ir.DType.I32})
    pto.check_whole(out, target, offsets)
    pto.check_start(out, source)
    count, offsets = ir.minimum(target.count, offsets.count), runs.run(out, offsets, dtype=ir.DType.I32)
    used = offsets.part(offsets.rank - 1, 0, count)
    places = out.temporary("places", ir.DType.I32, used)
    base, shift = out.scalar(src_base_addr, ir.DType.I32), source.dtype.bytes_for(1).bit_length() - 1
    if ir.static(base) != 0:
        pto.warn_of_ignored(out, "its base address", "add the base to the offsets, and pass 0")
    if out.configs.is_pto:
        # PTO gathers by index, and the compiler makes the indices where the offsets were.
        vector.compute(out, offsets, lambda offset: ir.apply("shr", offset, shift), offsets)
        vector.compute(out, places, lambda index: index + ir.apply("shr", base, shift), used)
    else:
        vector.compute(out, places, lambda offset: offset + base, used)
        out.builder.call("element_index", runs.row(places), runs.row(places), shift=shift)
    out.builder.call("take", *map(runs.row, (runs.run(out, target, count), runs.run(out, source), places)))


@NAMES.instruction("tile.gather_mask", writes="dst")
def gather_mask(out: ATreeLowering, dst: Any, src: Any, src1Pattern: Any) -> None:
    if not isinstance(src1Pattern, str) or src1Pattern not in _PATTERNS:
        raise UnsupportedError(f"the pattern must be one of {', '.join(_PATTERNS)}", hint="or use `T.tile.gather`")
    (target, source), (first, step) = _tiles(out, dst, src), _PATTERNS[src1Pattern]
    pto.check_whole(out, target, source)
    target = runs.run(out, target, ir.minimum(target.count, source.count // step))
    places = out.temporary("places", ir.DType.I32, target)
    _fill_progression(out, places, first, step)
    out.builder.call("take", *map(runs.row, (target, runs.run(out, source), places)))


def _sort(out: ATreeLowering, dst: Any, src: Any, kept: ir.Expr, count: ir.Expr, reach: ir.Expr) -> None:
    """Values and indices alternate in `dst`. float16 is sorted as float32, and its indices are rounded too.

    Both targets sort whole groups, which cover `reach` elements. They pad a float32 source to that, in place.
    """
    target, whole = _tiles(out, dst, src)
    vector.check_dtype(out, whole, {ir.DType.F16, ir.DType.F32})
    target, source = runs.run(out, target, kept * 2), runs.run(out, whole, count)
    if source.dtype is ir.DType.F32:
        end = ir.minimum((reach + (_SORT_GROUP - 1)) // _SORT_GROUP * _SORT_GROUP, whole.count)
        if ir.static(end - count) != 0:
            padded, lowest = runs.run(out, whole, end), ir.const(-math.inf, source.dtype)
            out.builder.call("fillpad", runs.row(padded), runs.row(runs.run(out, padded, count)), lowest)
        out.builder.call("sort", runs.row(target), runs.row(source))
        return
    pairs, values = (out.temporary(f"{window.name}_f32", ir.DType.F32, window) for window in (target, source))
    vector.convert(out, values, source)
    out.builder.call("sort", runs.row(pairs), runs.row(values))
    vector.convert(out, target, pairs)


@NAMES.instruction("tile.topk", writes="dst")
def topk(out: ATreeLowering, dst: Any, src: Any, K: Any, actual_num: Any) -> None:
    _sort(out, dst, src, out.index(K), out.index(actual_num), out.window(src).count)


@NAMES.instruction("tile.sort", writes="dst")
def sort(out: ATreeLowering, dst: Any, src: Any, actual_num: Any) -> None:
    count = out.index(actual_num)
    _sort(out, dst, src, count, count, count)


@NAMES.instruction("tile.merge_sort", writes="dst")
def merge_sort(out: ATreeLowering, dst: Any, src0: Any, src1: Any, src2: Any = None, src3: Any = None) -> None:
    target, *lists = _tiles(out, dst, *(source for source in (src0, src1, src2, src3) if source is not None))
    target = runs.run(out, target, sum((pairs.count for pairs in lists), ir.as_expr(0)))
    start = ir.as_expr(0)
    for pairs in lists:
        out.builder.call("move", *views(target.part(target.rank - 1, start, pairs.count), runs.run(out, pairs)))
        start += pairs.count
    out.builder.call("sort", runs.row(target), runs.row(target), paired=True)
