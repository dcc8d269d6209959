"""`T.copy`, `T.fill` and their kin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.memory import TRUE, Indices, MemoryLowering, all_of
from npu_tilelang_migrate.dialects.gpu.windows import paired, window
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader.names import Name, Vocabulary

NAMES = Vocabulary()

_Write = Callable[[m.Buffer, Indices, ir.Expr], None]
_TRANSFERS = {(False, True): "load", (True, False): "store", (False, False): "move"}
"""The instruction for a copy, by whether the target and the source are in GM."""


@NAMES.instruction(writes="dst")
def copy(
    lowering: MemoryLowering,
    src: Any,
    dst: Any,
    coalesced_width: Any = None,
    disable_tma: bool = False,
    eviction_policy: Any = None,
    prefer_instruction: Any = None,
    annotations: Any = None,
    loop_layout: Any = None,
) -> None:
    source, target, shape = paired(src, dst)
    transfer = _Transfer(lowering, source, target, shape)
    op = _TRANSFERS.get((target.buffer.scope == "global", source.buffer.scope == "global"))
    bases = [lowering.base(side.buffer) for side in (source, target)]
    is_private = "local" in (source.buffer.scope, target.buffer.scope)
    if op is None or None in bases or not shape or src.dtype != dst.dtype or is_private:
        transfer.by_element()
        return
    builder, fits = lowering.builder, transfer.fits()
    with builder.block() as whole:
        transfer.by_plane(op)
    with builder.block() as ragged:
        transfer.by_element()
    builder.body += whole if fits == TRUE else [ir.If(fits, tuple(whole), tuple(ragged), location=builder.location)]


@NAMES.function()
def async_copy(
    src: Any, dst: Any, *, coalesced_width: Any = None, annotations: Any = None, loop_layout: Any = None
) -> None:
    """It is done at once, which is one of the times at which the GPU may do it. So no wait is needed."""
    Name("copy")(src, dst, annotations=annotations)


def combine_into(lowering: MemoryLowering, src: Any, dst: Any, write: _Write) -> None:
    """Pair elements as a copy does, and leave the writing to the caller."""
    _Transfer(lowering, *paired(src, dst)).by_element(write)


class _Transfer:
    def __init__(
        self, lowering: MemoryLowering, source: m.Operand, target: m.Operand, shape: Sequence[m.Scalar]
    ) -> None:
        self._lowering, self._extents = lowering, lowering.indices(shape)
        self._sides = [(side, lowering.indices(side.starts)) for side in (source, target)]

    def fits(self) -> ir.Expr:
        """Whether the copy has elements, and stays inside both buffers."""
        corners = [ir.ZERO] * len(self._extents), [extent - 1 for extent in self._extents]
        tests = [ir.apply("gt", extent, 0) for extent in self._extents]
        for side, starts in self._sides:
            places = (self._lowering.shifted(side, starts, corner) for corner in corners)
            tests += [self._lowering.inside(side.buffer, place, range(side.buffer.rank)) for place in places]
        return all_of(dict.fromkeys(tests))

    def by_plane(self, op: str) -> None:
        lowering, views = self._lowering, []
        with lowering.each(self._extents[:-2]) as outer:
            for side, starts in self._sides[::-1]:
                base, dims = lowering.base(side.buffer), [*map(ir.Dim, self._extents[-2:], side.axes[-2:])]
                assert base is not None
                views.append(ir.View(base, tuple(lowering.shifted(side, starts, outer)), (ir.UNIT, *dims)[-2:]))
            lowering.builder.call(op, *views)

    def by_element(self, write: _Write | None = None) -> None:
        with self._lowering.each(self._extents) as offsets:
            (source, read_at, readable), (target, write_at, writable) = (
                _element(self._lowering, side, starts, offsets) for side, starts in self._sides
            )
            with self._lowering.where(writable):
                if write is None:
                    _move(self._lowering, source, read_at, readable, target, write_at)
                else:
                    write(target, write_at, self._lowering.read(source, read_at, readable))


def _move(
    lowering: MemoryLowering, source: m.Buffer, read_at: Indices, readable: ir.Expr, target: m.Buffer, write_at: Indices
) -> None:
    """Between buffers of one dtype an element keeps its bits, which a conversion of NaN or infinity would not."""
    held = lowering.read_stored(source, read_at, readable)
    if source.dtype != target.dtype:
        held = lowering.to_stored(lowering.from_stored(held, source.dtype), target.dtype)
    lowering.write_stored(target, write_at, held)


def _element(
    lowering: MemoryLowering, side: m.Operand, starts: Indices, offsets: Indices
) -> tuple[m.Buffer, Indices, ir.Expr]:
    """An element of a window, and whether it exists. A copy stops at the edges of on-chip buffers too."""
    indices = lowering.shifted(side, starts, offsets)
    others = [ir.ZERO if axis in side.axes else index for axis, index in enumerate(indices)]
    exists = all_of([lowering.guard(side.buffer, others), lowering.inside(side.buffer, indices, side.axes)])
    return side.buffer, indices, exists


def for_each_element(lowering: MemoryLowering, dst: Any, visit: Callable[[m.Buffer, Indices], None]) -> None:
    target = window(dst)
    starts = lowering.indices(target.starts)
    with lowering.each(lowering.indices(target.extents)) as offsets:
        indices = lowering.shifted(target, starts, offsets)
        with lowering.where(lowering.guard(target.buffer, indices)):
            visit(target.buffer, indices)


@NAMES.instruction(writes="buffer")
def fill(lowering: MemoryLowering, buffer: Any, value: Any, annotations: Any = None) -> None:
    filler = lowering.as_variable("value", lowering.stored(m.scalar(value), window(buffer).buffer.dtype))
    for_each_element(lowering, buffer, lambda target, indices: lowering.write_stored(target, indices, filler))


@NAMES.instruction(writes="buffer")
def clear(lowering: MemoryLowering, buffer: Any, annotations: Any = None) -> None:
    fill(lowering, buffer, 0)


@NAMES.instruction(writes="dst")
def transpose(lowering: MemoryLowering, src: Any, dst: Any, annotations: Any = None) -> None:
    source, target = window(src), window(dst)
    turned = (*source.shape[:-2], *source.shape[:-3:-1])
    if len(source.shape) < 2 or not all(map(m.same, replace(source, shape=turned).extents, target.extents)):
        raise TileLangError(f"{target} is not the transpose of {source}", kind="WRONG_SHAPE")
    from_starts, to_starts = lowering.indices(source.starts), lowering.indices(target.starts)
    with lowering.each(lowering.indices(source.shape)) as offsets:
        read_at = [start + offset for start, offset in zip(from_starts, offsets, strict=True)]
        swapped = zip((*offsets[:-2], *offsets[:-3:-1]), turned, strict=True)
        write_at = lowering.shifted(target, to_starts, [offset for offset, size in swapped if m.static(size) != 1])
        with lowering.where(lowering.guard(target.buffer, write_at)):
            _move(lowering, source.buffer, read_at, lowering.guard(source.buffer, read_at), target.buffer, write_at)
