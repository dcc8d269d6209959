"""Finds the sums that a loop over strips of a row gathers column by column, and reduces only at the end.

That saves a GPU a reduction in each turn. But it ties the loop to the width of a strip, which makes short transfers.
"""

from __future__ import annotations

import dataclasses

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, number
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.loops import accumulated
from npu_tilelang_migrate.migrate.transform.nodes import For, Map


def summed_in_each_turn(block: m.Block, lane: Counter) -> m.Block | None:
    """The block with each such loop adding to the total itself, or None if it has none.

    Only float32 is taken, because a narrower sum is rounded in each turn.
    """
    for total in (step for step in block if isinstance(step, Map) and _sums_buffer(step, lane)):
        partial = total.value
        assert isinstance(partial, m.Load)
        users = [step for step in block if any(load.buffer is partial.buffer for load in nodes.accesses(step))]
        if len(users) != 3 or users[2] is not total or not _clears(users[0], partial):
            continue
        start, loop, _ = users
        if not isinstance(loop, For) or (addition := _only_addition(loop, total)) is None:
            continue
        between = block[block.index(loop) : block.index(total)]
        if any(load.buffer is total.target.buffer for load in nodes.accesses(between)):
            continue
        update, term = addition
        running = dataclasses.replace(total, value=term, clear=False, location=update.location)
        kept = tuple(one for one in total.lanes if not nodes.among(one, total.joined))
        changes: dict[m.Statement, m.Block] = {
            start: (),
            loop: (
                Map(total.target, 0.0, kept, location=start.location),
                dataclasses.replace(loop, body=tuple(running if step is update else step for step in loop.body)),
            ),
            total: (),
        }
        made = tuple(part for step in block for part in changes.get(step, (step,)))
        return summed_in_each_turn(made, lane) or made
    return None


def _sums_buffer(step: Map, lane: Counter) -> bool:
    if step.op != "sum" or step.clear is not True or step.mask or not isinstance(step.value, m.Load):
        return False
    sides = step.target, step.value
    is_plain = all(not nodes.is_global(side) and side.dtype == m.FLOAT32 and axes.covers_buffer(side) for side in sides)
    return is_plain and nodes.among(lane, step.joined) and len(step.lanes) == step.value.buffer.rank


def _clears(step: m.Statement, element: m.Load) -> bool:
    if not isinstance(step, Map) or step.op or step.mask:
        return False
    return number(step.value) == 0 and m.same(step.target, element)


def _only_addition(loop: For, total: Map) -> tuple[Map, m.Scalar] | None:
    """The statement `partial += term` and its term, if the loop uses the partial sums for nothing else."""
    partial = total.value
    assert isinstance(partial, m.Load)
    update = next((step for step in loop.body if isinstance(step, Map) and m.same(step.target, partial)), None)
    if update is None or update.op or update.mask or {*map(id, update.lanes)} != {*map(id, total.lanes)}:
        return None
    uses = sum(load.buffer is partial.buffer for load in nodes.accesses(loop))
    op, term = accumulated(update.value, partial) or ("", 0)
    return (update, term) if op == "sum" and uses == 2 else None
