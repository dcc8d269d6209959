"""The pass `lend-scratch`: gives each call the scratch that its spelling needs, and orders it with other users."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from npu_core import ir
from npu_core.analysis.outline import Step, flatten, outline
from npu_core.chips import HARDWARE_FLAG_IDS, Chip, Pipe, Space
from npu_core.errors import NoSpellingError
from npu_core.ops.scratch import BORROW, RETURN
from npu_core.passes.insert_sync import flag_call, taken_flags
from npu_core.targets.ascend.forms import form_of
from npu_core.targets.ascend.scratch import Scratch


def lend_scratch(kernel: ir.Kernel, chip: Chip) -> ir.Kernel:
    if any(call.op == BORROW for call in ir.calls(kernel.body)):
        return kernel
    ranges = ir.Ranges(kernel)
    steps, units = outline(kernel, ranges), ir.units(kernel)
    needs = {step: found for step in flatten(steps) if (found := _needs(step, chip, units))}
    if not needs:
        return kernel
    room, taken = Scratch(steps, chip), taken_flags(steps, ranges)

    def rewritten(block: list[Step]) -> ir.Block:
        statements: list[ir.Statement] = []
        for step in block:
            if step not in needs:
                statements.append(ir.with_blocks(step.statement, [rewritten(inner) for inner in step.blocks]))
                continue
            before, after = _around(step, room.lend(step, needs[step]), taken)
            if len(_units_of(step, units)) > 1:
                before, after = ((ir.Section(ir.Unit.VECTOR, part),) for part in (before, after))
            statements += (*before, step.statement, *after)
        return tuple(statements)

    return replace(kernel, body=rewritten(steps))


def _needs(step: Step, chip: Chip, units: frozenset[ir.Unit]) -> dict[str, ir.TileType]:
    if step.bound is None or not step.uses or step.bound.instruction.regions:
        return {}
    with contextlib.suppress(NoSpellingError):  # Writing the kernel refuses it.
        has_ub = ir.Unit.VECTOR in _units_of(step, units)
        wanted = form_of(step, chip).scratch()
        return {word: kind for word, kind in wanted.items() if has_ub or kind.space is not Space.UB}
    return {}


def _units_of(step: Step, units: frozenset[ir.Unit]) -> frozenset[ir.Unit]:
    sections = (outer.statement for outer in step.enclosing() if isinstance(outer.statement, ir.Section))
    return frozenset(section.unit for section in sections) or units


def _around(step: Step, tiles: list[ir.Tile], taken: Mapping[tuple[Pipe, Pipe], set[int]]) -> tuple[ir.Block, ir.Block]:
    """What comes before a call and after it.

    The bytes are free, or only the vector pipe uses them. Some of PTO's instructions write their scratch from the
    scalar unit, so that waits for the vector pipe first. A call of another pipe ends its use with a full barrier.
    """
    assert step.bound is not None
    location, pipe = step.statement.location, Pipe.V if step.bound.pipe is Pipe.V else Pipe.S

    def wait(src: Pipe, dst: Pipe) -> ir.Block:
        free = set(range(HARDWARE_FLAG_IDS)) - taken.get((src, dst), set())
        if not free:
            return (ir.call("barrier", pipe=Pipe.ALL.value, location=location),)
        return tuple(flag_call(op, (src, dst), min(free), location) for op in ("set_flag", "wait_flag"))

    borrowed = tuple(ir.call(BORROW, tile, location=location) for tile in tiles)
    returned = tuple(ir.call(RETURN, tile, pipe=pipe.value, location=location) for tile in tiles)
    if all(tile.space is not Space.UB for tile in tiles):
        return borrowed, returned
    barrier = (ir.call("barrier", pipe=pipe.value, location=location),) if pipe is Pipe.V else ()
    return (*wait(Pipe.V, Pipe.S), *borrowed), (*returned, *barrier)
