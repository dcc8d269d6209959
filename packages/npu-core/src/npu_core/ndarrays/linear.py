"""Reads the offsets and the mask of an access as a box of a strided window, which one transfer moves."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npu_core import ir
from npu_core.ndarrays.value import AXES, axes_in

_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_WIDE_ENOUGH = (ir.DType.I32, ir.DType.I64)
"""Narrower integers wrap in everyday use, and no stride does."""


@dataclass(frozen=True)
class Linear:
    """`start` plus each step times the index along its axis. All of them may still vary along other axes."""

    start: ir.Expr
    steps: tuple[ir.Expr, ...]

    def cast(self, dtype: ir.DType) -> Linear:
        return Linear(ir.cast(self.start, dtype), tuple(ir.cast(step, dtype) for step in self.steps))

    def combined(self, op: str, other: Linear) -> Linear:
        steps = (ir.apply(op, *pair) for pair in zip(self.steps, other.steps, strict=True))
        return Linear(ir.apply(op, self.start, other.start), tuple(steps))

    def times(self, factor: ir.Expr) -> Linear:
        return Linear(self.start * factor, tuple(step * factor for step in self.steps))

    def at(self, indices: Sequence[ir.Expr]) -> ir.Expr:
        return sum((step * index for step, index in zip(self.steps, indices, strict=True)), self.start)


def linear(value: ir.Expr, axes: Sequence[int]) -> Linear | None:
    """An integer as linear in `axes`. Its start wraps as its dtype does, and its steps are taken not to."""
    if set(axes).isdisjoint(axes_in(value)):
        return Linear(value, (ir.const(0, value.dtype),) * len(axes))
    if value.dtype not in _WIDE_ENOUGH:
        return None
    match value:
        case ir.Var():
            return Linear(ir.ZERO, tuple(ir.const(value == AXES[axis]) for axis in axes))
        case ir.Apply("cast", (source,)):
            return (found := linear(source, axes)) and found.cast(value.dtype)
        case ir.Apply("shl", (source, ir.Const(int(count)))) if 0 <= count < value.dtype.bits:
            return (found := linear(source, axes)) and found.times(ir.const(1 << count, value.dtype))
        case ir.Apply("add" | "sub" | "mul", (first, second)):
            if (left := linear(first, axes)) is None or (right := linear(second, axes)) is None:
                return None
            if value.op != "mul":
                return left.combined(value.op, right)
            factor, other = (first, right) if set(axes).isdisjoint(axes_in(first)) else (second, left)
            return other.times(factor) if set(axes).isdisjoint(axes_in(factor)) else None
    return None


@dataclass(frozen=True)
class Box:
    """Where a mask holds: along each axis, from the greatest of its `lows` to below the least of its `highs`."""

    lows: tuple[list[ir.Expr], ...]
    highs: tuple[list[ir.Expr], ...]
    conditions: list[ir.Expr]
    """These are the same for all elements. If one fails, the box is empty."""
    narrow: list[Linear]
    """The sides of comparisons in i32. The box is exact only if they do not wrap."""

    def add(self, op: str, left: Linear, right: Linear) -> bool:
        """Note that `left op right` holds. Return whether that bounds one axis."""
        if op == "eq":
            return self.add("le", left, right) and self.add("ge", left, right)
        small, large = (left, right) if op in ("lt", "le") else (right, left)
        margin = large.combined("sub", small)
        slopes = [(position, ir.static(step)) for position, step in enumerate(margin.steps) if step != ir.ZERO]
        # Among integers, each of the four comparisons says that a margin is not negative.
        start = margin.start - int(op in ("lt", "gt"))
        match slopes:
            case []:
                self.conditions.append(ir.apply("ge", start, 0))
            case [(position, int(slope))] if slope < 0:
                self.highs[position].append(_plus_one(start) if slope == -1 else start // -slope + 1)
            case [(position, int(slope))]:
                self.lows[position].append(ir.ZERO - start // slope)
            case _:
                return False
        return True

    @property
    def condition(self) -> ir.Expr:
        return all_of(self.conditions)


def box_of(mask: ir.Expr, axes: Sequence[int]) -> Box | None:
    """The box in which a mask holds, if it is one."""
    box = Box(tuple([] for _ in axes), tuple([] for _ in axes), [], [])
    for test in _conjuncts(mask):
        if set(axes).isdisjoint(axes_in(test)):
            box.conditions.append(test)
            continue
        if (
            not isinstance(test, ir.Apply)
            or test.op not in (*_OPPOSITE, "eq")
            or test.args[0].dtype not in _WIDE_ENOUGH
        ):
            return None
        sides = [side.cast(ir.INDEX) for arg in test.args if (side := linear(arg, axes))]
        if len(sides) < 2 or not box.add(test.op, *sides):
            return None
        if test.args[0].dtype is ir.DType.I32:
            box.narrow.extend(side for side in sides if set(side.steps) != {ir.ZERO})
    return box


def all_of(tests: Sequence[ir.Expr]) -> ir.Expr:
    return functools.reduce(functools.partial(ir.apply, "and"), tests, ir.as_expr(True))


def _plus_one(value: ir.Expr) -> ir.Expr:
    return value.args[0] if isinstance(value, ir.Apply) and (value.op, value.args[-1]) == ("sub", ir.ONE) else value + 1


def _conjuncts(mask: ir.Expr) -> Iterator[ir.Expr]:
    match mask:
        case ir.Apply("and", args):
            for arg in args:
                yield from _conjuncts(arg)
        case ir.Apply("not", (ir.Apply("or", args),)):
            for arg in args:
                yield from _conjuncts(ir.apply("not", arg))
        case ir.Apply("not", (ir.Apply(op, args),)) if op in _OPPOSITE and args[0].dtype.is_integer:
            yield ir.apply(_OPPOSITE[op], *args)
        case _:
            yield mask
