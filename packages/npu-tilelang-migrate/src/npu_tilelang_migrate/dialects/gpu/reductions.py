"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.memory import Indices, MemoryLowering
from npu_tilelang_migrate.dialects.gpu.windows import window
from npu_tilelang_migrate.dialects.lowering import ir_dtype
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary()

COMBINERS = {
    "sum": "add",
    "abssum": "add",
    "max": "max",
    "absmax": "max",
    "min": "min",
    "bitand": "and",
    "bitor": "or",
    "bitxor": "xor",
}
_PARTIAL_SUM_LENGTH = 64
"""A longer sum is made of runs of this length, which keeps its error near that of the GPU's tree."""


def identity(kind: str, dtype: m.DType) -> int | float:
    """The value that a reduction starts from."""
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return {"max": lowest, "min": highest, "bitand": -1}.get(kind, 0.0 if dtype.is_float else 0)


class _Accumulator:
    """A running result. Floats are combined in float32, and the extremes pass over NaN, as the GPU's do."""

    def __init__(self, lowering: MemoryLowering, kind: str, dtype: m.DType, keeps_nan: bool = False) -> None:
        self._lowering, self._op, self._keeps_nan = lowering, COMBINERS[kind], keeps_nan
        self.value = lowering.builder.var(kind, ir.DType.F32 if dtype.is_float else ir_dtype(dtype))
        lowering.builder.assign(self.value, ir.const(identity(kind, dtype), self.value.dtype))

    def add(self, item: ir.Expr) -> None:
        item = self._lowering.as_variable("item", ir.cast(item, self.value.dtype))
        combined = ir.apply(self._op, self.value, item)
        if self._op in ("max", "min") and not self._keeps_nan:
            combined = ir.select(ir.apply("gt" if self._op == "max" else "lt", item, self.value), item, self.value)
        self._lowering.builder.assign(self.value, combined)


def _axis(source: m.Operand, dim: Any) -> int:
    rank = len(source.shape)
    if m.static(dim) not in range(-rank, rank):
        raise TileLangError(f"{source} has no axis {dim}", kind="WRONG_SHAPE")
    return (m.static(dim) or 0) % rank


def _along(starts: Indices, others: Indices, axis: int, step: ir.Expr) -> list[ir.Expr]:
    return [start + offset for start, offset in zip(starts, (*others[:axis], step, *others[axis:]), strict=True)]


@NAMES.instruction(writes="out")
def reduce(
    lowering: MemoryLowering,
    buffer: Any,
    out: Any,
    reduce_type: str,
    dim: int,
    clear: bool,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Any = None,
) -> None:
    if reduce_type not in COMBINERS:
        raise TileLangError(f"there is no reduction {reduce_type!r}", hint=f"use one of {', '.join(COMBINERS)}")
    source, target = window(buffer), window(out)
    axis, dtype = _axis(source, dim), target.buffer.dtype
    kept = [*source.shape[:axis], *source.shape[axis + 1 :]]
    wanted = [size for size in kept if m.static(size) != 1]
    if len(wanted) != len(target.extents) or not all(map(m.same, wanted, target.extents)):
        raise TileLangError(f"{source}, reduced along axis {axis}, does not give {target}", kind="WRONG_SHAPE")
    starts, out_starts = lowering.indices(source.starts), lowering.indices(target.starts)
    length, builder = lowering.index(source.shape[axis]), lowering.builder

    with lowering.each(lowering.indices(kept)) as others:

        def accumulate(accumulator: _Accumulator, first: ir.Expr, count: ir.Expr) -> None:
            with lowering.each([count]) as (step,):
                indices = _along(starts, others, axis, first + step)
                item = lowering.from_stored(lowering.to_stored(lowering.read(source.buffer, indices), dtype), dtype)
                accumulator.add(ir.apply("abs", item) if reduce_type.startswith("abs") else item)

        total = _Accumulator(lowering, reduce_type, dtype, nan_propagate and dtype.bits == 16)
        if COMBINERS[reduce_type] == "add" and dtype.is_float and (ir.static(length) or math.inf) > _PARTIAL_SUM_LENGTH:
            with builder.loop("run", 0, length, _PARTIAL_SUM_LENGTH) as first:
                part = _Accumulator(lowering, reduce_type, dtype)
                accumulate(part, first, ir.minimum(length - first, _PARTIAL_SUM_LENGTH))
                total.add(part.value)
        else:
            accumulate(total, ir.ZERO, length)
        offsets = [offset for offset, size in zip(others, kept, strict=True) if m.static(size) != 1]
        place = lowering.shifted(target, out_starts, offsets)
        if not clear:
            total.add(lowering.read(target.buffer, place))
        lowering.write(target.buffer, place, total.value)


def _reduction(kind: str) -> Callable[..., None]:
    def lower(
        lowering: MemoryLowering,
        buffer: Any,
        out: Any,
        dim: int = -1,
        clear: bool = True,
        batch: int = 1,
        nan_propagate: bool = False,
        annotations: Any = None,
    ) -> None:
        reduce(lowering, buffer, out, kind, dim, clear, nan_propagate=nan_propagate)

    return lower


def _scan(kind: str) -> Callable[..., None]:
    def lower(
        lowering: MemoryLowering,
        src: Any,
        dst: Any = None,
        dim: int = 0,
        reverse: bool = False,
        annotations: Any = None,
    ) -> None:
        source, target = window(src), window(src if dst is None else dst)
        if len(source.shape) != len(target.shape) or not all(map(m.same, source.shape, target.shape)):
            raise TileLangError(f"{source} does not fit {target}", kind="WRONG_SHAPE")
        axis, shape = _axis(source, dim), lowering.indices(source.shape)
        starts, out_starts = lowering.indices(source.starts), lowering.indices(target.starts)
        with lowering.each([*shape[:axis], *shape[axis + 1 :]]) as others:
            running = _Accumulator(lowering, kind, target.buffer.dtype)
            bounds = (shape[axis] - 1, -1, -1) if reverse else (0, shape[axis], 1)
            with lowering.builder.loop("step", *bounds) as step:
                running.add(lowering.read(source.buffer, _along(starts, others, axis, step)))
                lowering.write(target.buffer, _along(out_starts, others, axis, step), running.value)

    return lower


for _kind in COMBINERS:
    NAMES.instruction(f"reduce_{_kind}", writes="out")(_reduction(_kind))
for _kind in ("sum", "max"):
    NAMES.instruction(f"cum{_kind}", writes="dst")(_scan(_kind))
