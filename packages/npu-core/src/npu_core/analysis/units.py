"""Which kind of core can run a statement."""

from __future__ import annotations

from npu_core import chips, ir
from npu_core.chips import Space

UNIT_OF_PIPE = {pipe.value: unit for pipe, unit in chips.UNIT_OF_PIPE.items()} | {"MTE3": ir.Unit.VECTOR}
"""A cube core has an MTE3 too, but a logical kernel uses it only for stores from UB."""


def unit_of(statement: ir.Statement) -> ir.Unit | None:
    """The only kind of core that can run a statement, not counting those inside it. None if both can."""
    if isinstance(statement, ir.Section):
        return statement.unit
    if isinstance(statement, ir.Parallel):
        return ir.Unit.VECTOR
    if not isinstance(statement, ir.Call):
        return None
    spaces = {view.space for view in ir.find(statement, ir.View)} - {Space.GM}
    if spaces or statement.op in ("setval", "atomic"):
        return ir.Unit.CUBE if spaces - {Space.UB} else ir.Unit.VECTOR
    pipes = (str(value) for name, value in statement.attributes if name in ("src", "dst", "pipe"))
    return next((UNIT_OF_PIPE[pipe] for pipe in pipes if pipe in UNIT_OF_PIPE), None)


def units_in(block: ir.Block) -> set[ir.Unit]:
    found: set[ir.Unit] = set()
    for statement in block:
        unit = unit_of(statement)
        found |= {unit} if unit else {unit for inner in ir.blocks_of(statement) for unit in units_in(inner)}
    return found


def is_one_program(kernel: ir.Kernel) -> bool:
    """Whether a kernel leaves it to the passes to split its work: it has no sections, and uses the cube's memories."""
    if kernel.level is not ir.Level.LOGICAL or any(isinstance(one, ir.Section) for one in ir.walk(kernel.body)):
        return False
    return any(buffer.space not in (Space.UB, Space.GM) for buffer in ir.find(kernel.body, ir.Buffer))
