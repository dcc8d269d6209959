"""Finds the copies that fast mode leaves to the runtime's `Deferred`, so that `matmul` can read its factors in GM."""

from __future__ import annotations

from npu_core import ir, ops
from npu_core.analysis.outline import Step
from npu_core.chips import Space


def cube_spaces(step: Step) -> list[Space]:
    """The memories of a cube core that an instruction uses."""
    return [space for space in dict.fromkeys(use.window.space for use in step.uses) if _is_of_cube(space)]


def deferrable_copies(steps: list[Step], written: set[str]) -> set[Step]:
    """Of all a kernel's steps, where `written` names the tensors that it writes."""
    users = [step for step in steps if cube_spaces(step)]
    # A vector core that reaches into L1 would have to settle the cube core's work, which may be on another thread.
    if not all(map(_runs_on_cube_core, users)) or not any(step.op == "matmul" for step in users):
        return set()
    copies = {step for step in users if _is_deferrable(step, written)}
    return copies if any(step.uses[1].window.space is Space.GM for step in copies) else set()


def _is_of_cube(space: Space) -> bool:
    return space not in (Space.GM, Space.UB)


def _runs_on_cube_core(step: Step) -> bool:
    sections = (outer.statement for outer in step.enclosing() if isinstance(outer.statement, ir.Section))
    return any(section.unit is ir.Unit.CUBE for section in sections)


def _is_deferrable(step: Step, written: set[str]) -> bool:
    meaning = step.meaning
    if step.bound is None or not isinstance(meaning, ops.Copy) or meaning.transposed:
        return False
    # A load that pads is a plain copy whenever there is nothing to pad.
    if meaning.unless(step.bound) and step.op != "load":
        return False
    target, source = (use.window for use in step.uses[:2])
    is_constant = source.space is Space.GM and source.name not in written
    return target.space in (Space.L1, Space.L0A, Space.L0B) and (is_constant or source.space is Space.L1)
