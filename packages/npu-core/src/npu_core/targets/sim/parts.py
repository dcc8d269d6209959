"""Cuts a long kernel into parts, each of which becomes a C++ function.

The C++ compiler's time grows with the square of a function's length, and a function's windows all take up its stack.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from npu_core import ir
from npu_core.analysis.outline import Step, flatten
from npu_core.targets.sim.fusion import Plan

LONGEST_UNCUT = 512
PART_LENGTH = 128
"""Both count statements, nested ones too."""


@dataclass(frozen=True)
class Part:
    """Neighbouring steps of one block."""

    steps: list[Step]
    own_variables: list[ir.Var]
    """Those that it sets and that carry no value into or out of a part. It has its own, which can stay in registers."""


def plan_parts(steps: list[Step], plan: Plan) -> dict[Step, Part]:
    """The parts, by their first steps. Long loops and branches, and jumps, stay outside all parts."""
    if _length(steps) <= LONGEST_UNCUT:
        return {}
    runs = [run for run in _runs(steps, plan) if run]
    inside = {step for run in runs for step in flatten(run)}
    shared = {var for step in flatten(steps) if step not in inside for var in ir.variables_read(step.statement)}
    shared.update(*(ir.read_before_assigned(_statements(run), set()) for run in runs))
    parts = {}
    for run in runs:
        own = ir.assigned(_statements(run)) - shared
        parts[run[0]] = Part(run, sorted(own, key=lambda var: var.name))
    return parts


def _runs(block: list[Step], plan: Plan) -> Iterator[list[Step]]:
    run: list[Step] = []
    length, in_group = 0, False
    for step in block:
        size = _length([step])
        stays_outside = size > PART_LENGTH or _jumps_out(step)
        # A fused loop takes the windows of all its members, so they must be in one function.
        if stays_outside or (length + size > PART_LENGTH and not in_group):
            yield run
            run, length = [], 0
        if stays_outside:
            for inner in step.blocks:
                yield from _runs(inner, plan)
            continue
        run.append(step)
        length += size
        if step in plan.groups:
            in_group = step is not plan.groups[step].members[-1]
    yield run


def _statements(steps: list[Step]) -> ir.Block:
    return tuple(step.statement for step in steps)


def _length(steps: list[Step]) -> int:
    return sum(1 for _ in flatten(steps))


def _jumps_out(step: Step, in_loop: bool = False) -> bool:
    if isinstance(step.statement, ir.Break | ir.Continue):
        return not in_loop
    in_loop = in_loop or isinstance(step.statement, ir.For | ir.While)
    inner = (child for block in step.blocks for child in block)
    return isinstance(step.statement, ir.Return) or any(_jumps_out(child, in_loop) for child in inner)
