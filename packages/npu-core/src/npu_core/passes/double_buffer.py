"""Gives the buffers that a pipelined loop loads, stores or feeds to the cube unit a slot for each stage."""

from __future__ import annotations

from dataclasses import replace

from npu_core import ir
from npu_core.analysis.liveness import is_local, is_transferred, uses_by_buffer
from npu_core.analysis.outline import Step, flatten, inputs_of, outline
from npu_core.chips import Chip, Space
from npu_core.passes.placement import Placement


def stage_of(loop: ir.For) -> ir.Expr:
    """Which slot an iteration uses. A loop that has slots starts by assigning this."""
    start, step = (ir.cast(bound, loop.var.dtype) for bound in (loop.start, loop.step))
    return (loop.var - start) // step % loop.stages


def double_buffer(kernel: ir.Kernel, chip: Chip) -> ir.Kernel:
    steps = outline(kernel, ir.Ranges(kernel))
    slotted: dict[Step, set[ir.Buffer]] = {}
    used = uses_by_buffer(steps)
    # L0A and L0B are small. A buffer there gets slots only if they fit, since the kernel is correct without them.
    spare = {space: chip.memory[space] for space in (Space.L0A, Space.L0B)}
    for buffer in (buffer for buffer in used if buffer.space in spare):
        spare[buffer.space] -= Placement(buffer, chip).bytes
    pipelined = {step for step in flatten(steps) if is_pipelined(step.statement)}
    for buffer, uses in used.items():
        loop = next((step for step in uses[0].step.loops() if step in pipelined), None)
        if loop is None or not (is_transferred(uses) or buffer.space in spare) or not is_local(uses, loop):
            continue
        if buffer.space in spare and isinstance(loop.statement, ir.For):
            more = (loop.statement.stages - 1) * Placement(buffer, chip).bytes
            if more > spare[buffer.space]:
                continue
            spare[buffer.space] -= more
        slotted.setdefault(loop, set()).add(buffer)
    names = ir.Names.beside(kernel)

    def visit(step: Step) -> ir.Statement:
        statement = ir.with_blocks(step.statement, [tuple(map(visit, block)) for block in step.blocks])
        if not isinstance(statement, ir.For):
            return statement
        if step not in slotted:
            return replace(statement, stages=1)
        return _with_slots(statement, slotted[step], ir.Var(names.fresh("slot"), statement.var.dtype))

    return replace(kernel, body=tuple(map(visit, steps)))


def is_pipelined(loop: ir.Statement) -> bool:
    if not isinstance(loop, ir.For) or loop.stages < 2:
        return False
    # Slots are handed on at fixed places, which each iteration must reach.
    leaves_early = any(isinstance(inner, ir.Break | ir.Continue | ir.Return) for inner in ir.walk(loop.body))
    changes = {*ir.assigned((loop,)), *(store.base for store in ir.find(loop, ir.Store))}
    return not leaves_early and inputs_of((loop.start, loop.step)).isdisjoint(changes)


def _with_slots(loop: ir.For, buffers: set[ir.Buffer], slot: ir.Var) -> ir.For:
    def add_slot(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.View) or not isinstance(node.base, ir.Buffer) or node.base not in buffers:
            return node
        dims = tuple(dim if dim.axis is None else replace(dim, axis=dim.axis + 1) for dim in node.dims)
        # The last axis may not be the slots', or they would be neighbours within a block.
        shape = node.base.shape if max(node.base.shape) > 1 else (*node.base.shape[:-1], 2)
        return ir.View(replace(node.base, shape=(loop.stages, *shape)), (slot, *node.offsets), dims)

    choose = ir.Assign(slot, stage_of(loop), location=loop.location)
    return replace(loop, body=(choose, *ir.rewrite(loop.body, add_slot)))
