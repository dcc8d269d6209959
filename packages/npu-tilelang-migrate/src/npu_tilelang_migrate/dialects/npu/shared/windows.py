"""The part of a buffer or tensor that an instruction works on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from npu_core import ir
from npu_core.chips import Space
from npu_tilelang_migrate.errors import TileLangError

FRACTAL_SPACES = (Space.L1, Space.L0A, Space.L0B, Space.L0C)


@dataclass(frozen=True)
class Window:
    """A start and a size for each axis of `base`."""

    base: ir.Tensor | ir.Buffer
    starts: tuple[ir.Expr, ...]
    sizes: tuple[ir.Expr, ...]

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def dtype(self) -> ir.DType:
        return ir.DType.BOOL if self.base.dtype is ir.DType.MASK else self.base.dtype

    @property
    def space(self) -> Space:
        return self.base.space

    @property
    def rank(self) -> int:
        return self.base.rank

    @property
    def axes(self) -> list[int]:
        """The axes that may hold more than one element."""
        return [axis for axis, size in enumerate(self.sizes) if size != ir.ONE]

    @property
    def count(self) -> ir.Expr:
        return math.prod(self.sizes, start=ir.as_expr(1))

    def capacity(self, axis: int) -> int:
        """The most elements along an axis. Only on the chip is there always a bound."""
        known = ir.static(self.sizes[axis])
        known = ir.static(ir.as_expr(self.base.shape[axis])) if known is None else known
        if known is None:
            raise TileLangError(f"the size of this part of `{self.name}` has no bound at compile time")
        return max(known, 1)

    @property
    def capacities(self) -> list[int]:
        return [self.capacity(axis) for axis in range(self.rank)]

    def part(self, axis: int, start: ir.ExprLike, size: ir.ExprLike) -> Self:
        starts, sizes = list(self.starts), list(self.sizes)
        starts[axis], sizes[axis] = starts[axis] + start, ir.as_expr(size)
        return replace(self, starts=tuple(starts), sizes=tuple(sizes))

    def indices(self, offsets: Mapping[int, ir.Expr]) -> tuple[ir.Expr, ...]:
        return tuple(start + offsets.get(axis, ir.ZERO) for axis, start in enumerate(self.starts))

    def view(self, *axes: int | None) -> ir.View:
        """The view along some axes, by default those that count. None is a dimension of one element."""
        chosen = list(axes or self.axes)
        if len(chosen) < 2:
            chosen = [*chosen, None] if chosen and self.is_column(chosen[0]) else [None, None, *chosen][-2:]
        dims = (ir.UNIT if axis is None else ir.Dim(self.sizes[axis], axis) for axis in chosen)
        return ir.View(self.base, self.starts, tuple(dims))

    def is_column(self, axis: int | None) -> bool:
        """Whether an axis runs across the rows in which the chip holds a buffer."""
        if axis is None or not isinstance(self.base, ir.Buffer) or self.space is Space.GM:
            return False
        return axis < self.rank - 1 if self.space in FRACTAL_SPACES else math.prod(self.base.shape[axis + 1 :]) > 1

    def __str__(self) -> str:
        return f"`{self.name}` [{', '.join(map(ir.to_text, self.sizes))}]"


class Pair(NamedTuple):
    """Axes of two windows that run together."""

    dst: int
    src: int


def differ(a: ir.Expr, b: ir.Expr) -> bool:
    return None not in (ir.static(a), ir.static(b)) and a != b


def pair_up(dst: Window, src: Window) -> list[Pair] | None:
    """Match two windows of one shape, axes of one element aside. It gives None if their shapes surely differ."""
    aligned = [Pair(dst.rank - back, src.rank - back) for back in range(min(dst.rank, src.rank), 0, -1)]
    aligned = [pair for pair in aligned if pair.dst in dst.axes or pair.src in src.axes]
    for pairs in (list(map(Pair, dst.axes, src.axes)), aligned):
        covers = set(dst.axes) <= {pair.dst for pair in pairs} and set(src.axes) <= {pair.src for pair in pairs}
        if covers and not any(differ(dst.sizes[pair.dst], src.sizes[pair.src]) for pair in pairs):
            return pairs
    return None


def views(dst: Window, src: Window) -> tuple[ir.View, ir.View]:
    """Views of one shape. Where one size is known only at run time, that one counts."""
    pairs = pair_up(dst, src)
    if pairs is None:
        raise mismatch(dst, src)
    for pair in pairs:
        size = dst.sizes[pair.dst] if ir.static(src.sizes[pair.src]) is not None else src.sizes[pair.src]
        dst, src = dst.part(pair.dst, 0, size), src.part(pair.src, 0, size)
    padded: Sequence[Pair | None] = pairs
    if len(pairs) < 2:
        down = bool(pairs) and (dst.is_column(pairs[0].dst) or src.is_column(pairs[0].src))
        padded = [*pairs, None] if down else [None, None, *pairs][-2:]
    return dst.view(*(pair and pair.dst for pair in padded)), src.view(*(pair and pair.src for pair in padded))


def broadcast_axes(dst: Window, src: Window) -> dict[int, int]:
    """For each axis of `src` that is not repeated, the axis of `dst` that it follows."""
    shift = dst.rank - src.rank
    if all(axis + shift >= 0 and not differ(src.sizes[axis], dst.sizes[axis + shift]) for axis in src.axes):
        return {axis: axis + shift for axis in src.axes}
    pairs = pair_up(dst, src)
    if pairs is None:
        raise mismatch(dst, src)
    return {pair.src: pair.dst for pair in pairs}


def mismatch(dst: Window, src: Window, hint: str = "") -> TileLangError:
    return TileLangError(f"the shapes of {src} and {dst} do not match", hint=hint, kind="WRONG_SHAPE")
