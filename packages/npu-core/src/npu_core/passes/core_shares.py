"""What one kind of core runs of a program that holds the work of both."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import replace

from npu_core import ir, ops
from npu_core.analysis.units import unit_of, units_in
from npu_core.errors import InvalidKernelError
from npu_core.ops.breakpoints import BREAKPOINT, is_mark, without_marks
from npu_core.passes.dead_code import remove_dead_code

_Loop = ir.For | ir.While
_WITH_THE_WORK = ("barrier", BREAKPOINT)


def share_of(block: ir.Block, unit: ir.Unit) -> ir.Block:
    if any(map(is_mark, ir.walk(block))):
        block = _with_own_marks(block, _foreign_variables(block, unit))
    body = remove_dead_code(_only(block, unit), aggressive=True)
    while (shorter := _without_idle_loops(body, Counter(ir.find(body, ir.Var)))) != body:
        body = remove_dead_code(shorter, aggressive=True)
    foreign_reads: dict[tuple[ir.Statement, object], ir.Var] = {}
    _follow_foreign_values(block, unit, set(), foreign_reads)
    for statement in ir.walk(body) if foreign_reads else ():
        if var := foreign_reads.get((ir.without_blocks(statement), statement.location)):
            raise InvalidKernelError(
                f"the {unit} core needs `{var.name}`, which only the other kind of core has",
                hint="pass it through GM",
                location=statement.location,
                kind="WRONG_SECTION",
            )
    return body


def _only(block: ir.Block, unit: ir.Unit, is_foreign: bool = False) -> ir.Block:
    """A barrier or a mark in a loop or branch that `is_foreign`, with work for the other kind alone, is theirs."""
    kept: list[ir.Statement] = []
    for statement in block:
        if isinstance(statement, ir.Section):
            kept += statement.body if statement.unit is unit else ()
        elif unit_of(statement) in (unit, None) and not (is_foreign and getattr(statement, "op", "") in _WITH_THE_WORK):
            theirs = is_foreign or units_in((statement,)) == {unit.other}
            kept.append(ir.map_blocks(statement, functools.partial(_only, unit=unit, is_foreign=theirs)))
    return tuple(kept)


def _foreign_variables(block: ir.Block, unit: ir.Unit) -> set[ir.Var]:
    """The variables that only the other kind of core may know: those that it sets, and all that follow from them."""
    foreign = ir.assigned(tuple(one for one in ir.walk(block) if unit_of(one) is unit.other))
    known = -1
    while known < (known := len(foreign)):
        foreign |= ir.assigned(tuple(one for one in ir.walk(block) if ir.variables_read(one) & foreign))
    return foreign


def _with_own_marks(block: ir.Block, foreign: set[ir.Var]) -> ir.Block:
    """A debugger's marks must not make a core need a variable that it lacks. They lose such operands, or go."""
    kept: list[ir.Statement] = []
    for statement in block:
        if is_mark(statement):
            operands = (value if foreign.isdisjoint(ir.find(value, ir.Var)) else None for value in statement.operands)
            kept.append(replace(statement, operands=tuple(operands)))
        elif ir.variables_read(statement) & foreign:
            kept += without_marks((statement,))
        else:
            kept.append(ir.map_blocks(statement, functools.partial(_with_own_marks, foreign=foreign)))
    return tuple(kept)


def _without_idle_loops(block: ir.Block, mentions: Counter[ir.Var]) -> ir.Block:
    """Drop what is left of the other core's loops: those that only set variables which nothing else mentions."""

    def is_idle(loop: ir.Statement) -> bool:
        inside, own = list(ir.walk((loop,))), Counter(ir.find(loop, ir.Var))
        effects = (one for one in inside if not isinstance(one, _Loop | ir.If | ir.Assign | ir.Break | ir.Continue))
        return not any(effects) and all(own[var] == mentions[var] for var in ir.assigned((loop,)))

    kept = (statement for statement in block if not (isinstance(statement, _Loop) and is_idle(statement)))
    return tuple(ir.map_blocks(one, functools.partial(_without_idle_loops, mentions=mentions)) for one in kept)


def _follow_foreign_values(
    block: ir.Block, unit: ir.Unit, foreign: set[ir.Var], reads: dict[tuple[ir.Statement, object], ir.Var]
) -> set[ir.Var]:
    """Note the statements that may read a variable which the other kind of core set last, as those of `foreign` are.

    Returns the variables of which that may hold after the block.
    """
    for statement in block:
        if unit_of(statement) is unit.other:
            foreign = foreign if isinstance(statement, ir.Parallel) else foreign | ir.assigned((statement,))
            continue
        head = ir.without_blocks(statement)
        if isinstance(statement, _Loop):
            # A `break` or the next turn may come right after any assignment in the loop.
            others = (one for one in ir.walk(statement.body) if unit_of(one) is unit.other)
            foreign = foreign | ir.assigned(tuple(one for one in others if not isinstance(one, ir.Parallel)))
        for var in ir.variables_read(statement) & foreign:
            reads[head, statement.location] = var
        before, foreign = foreign, foreign - ir.assigned((head,))
        arms = [_follow_foreign_values(inner, unit, foreign, reads) for inner in ir.blocks_of(statement)]
        if arms and not isinstance(statement, ir.Parallel):
            foreign = set[ir.Var]().union(*arms, before if isinstance(statement, _Loop) else ())
    return foreign


def on_first_subblock(block: ir.Block, cube: ir.Block) -> ir.Block:
    """The vector cores' share, with the second of them only keeping in step.

    To meet the same events it must take the cube core's branches, and so set the variables that the `cube` share sets.
    """
    first, mentions = ir.apply("eq", ir.SUBBLOCK_IDX, 0), Counter(ir.find(block, ir.Var))
    on_cube = {one for one in ir.walk(cube) if isinstance(one, ir.Assign | ir.Call)}

    def steers_later_work(statement: ir.Statement) -> bool:
        if unit_of(statement) is not None:
            return False
        shared = (one for one in ir.walk((statement,)) if isinstance(one, ir.Assign | ir.Call) and one in on_cube)
        inside = Counter(ir.find(statement, ir.Var))
        return any(inside[var] < mentions[var] for var in ir.assigned(tuple(shared)))

    def visit(statements: ir.Block) -> ir.Block:
        kept: list[ir.Statement] = []
        for statement in statements:
            is_work = units_in((statement,)) or is_mark(statement)
            if not is_work or _concerns_both_subblocks(statement) or steers_later_work(statement):
                kept.append(ir.map_blocks(statement, visit))
            elif kept and isinstance(last := kept[-1], ir.If) and last.condition is first:
                kept[-1] = replace(last, body=(*last.body, statement))
            else:
                kept.append(ir.If(first, (statement,), location=statement.location))
        return tuple(kept)

    return visit(block)


def _concerns_both_subblocks(statement: ir.Statement) -> bool:
    jumps = ir.Return if isinstance(statement, _Loop) else ir.Return | ir.Break | ir.Continue
    return any(meets_other_cores(one) or isinstance(one, jumps) for one in ir.walk((statement,)))


def meets_other_cores(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Call) and ops.lookup(statement.op).ordering is ops.Ordering.CORES
