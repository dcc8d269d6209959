"""Finds the instructions whose tiles are too narrow to fill a vector one way, and long the other way."""

from __future__ import annotations

from collections.abc import Sequence

from npu_core import ir, ops
from npu_core.analysis.outline import Step
from npu_core.analysis.overlaps import Overlaps

WIDEST_VECTOR = 16
"""In lanes. A row's reduction has as many partial results, so each column of a short row has its own."""
_LEAST_LENGTH = 32
"""A shorter tile does not repay the longer compile."""


def shape_of(step: Step) -> tuple[ir.Expr, ...]:
    assert step.bound is not None
    return step.bound.window(step.bound.instruction.domain).shape


def short_axis(step: Step) -> int | None:
    shape = shape_of(step)
    for axis in (1, 0):
        if 0 < (ir.static(shape[axis]) or 0) <= WIDEST_VECTOR:
            return axis if step.ranges.bounds(shape[1 - axis])[1] >= _LEAST_LENGTH else None
    return None


def long_then_short(step: Step) -> tuple[ir.Expr, ...]:
    return shape_of(step)[::-1] if short_axis(step) == 0 else shape_of(step)


def is_transposition(step: Step) -> bool:
    return isinstance(step.meaning, ops.Copy) and step.meaning.transposed


def can_run_along_long_axis(run: Sequence[Step]) -> bool:
    """Whether steps of one short shape give the same results if a vector takes many short lines at once."""
    for step in run:
        # A reduction along the long axis takes its elements in an order of its own.
        if step.bound and isinstance(step.meaning, ops.Fold) and step.bound.attributes["axis"] != short_axis(step):
            return False
    uses = [use for step in run for use in step.uses]
    repeated = [
        use
        for use in uses
        if isinstance(use.argument.value, ir.Broadcast) and use.argument.value.axis != short_axis(use.step)
    ]
    writes = Overlaps({use: number for number, use in enumerate(uses) if use.argument.writes})
    return not any(map(writes.of, repeated))
