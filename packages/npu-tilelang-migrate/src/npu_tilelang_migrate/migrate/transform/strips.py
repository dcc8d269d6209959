"""Removes a loop that only goes along a row in strips, so that the factory can choose the width of tiles."""

from __future__ import annotations

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.injectivity import undetermined
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, is_python, is_static
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.nodes import For, Map, MapProgram
from npu_tilelang_migrate.migrate.transform.reshape import MayHold
from npu_tilelang_migrate.migrate.transform.rows import trim_to_row


def join_strips(program: MapProgram, may_hold: MayHold) -> None:
    for lane in axes.all_lanes(program.body):
        holders = [step for step in program.body if nodes.among(lane, axes.all_lanes(step))]
        loop = holders[0] if len(holders) == 1 else None
        if not isinstance(loop, For) or not is_static(loop.counter.extent):
            continue
        if not _turns_are_independent(program.body, loop, lane):
            continue
        has_turns = algebra.simplified(m.apply("gt", loop.counter.extent, 0))
        if has_turns is not True and not (is_python(has_turns) and may_hold(has_turns)):
            continue
        position, width = program.body.index(loop), lane.extent
        body = (*program.body[:position], *loop.body, *program.body[position + 1 :])
        if axes.is_free(body, lane) and (whole := axes.counting_on(loop.counter, lane, body)) is not None:
            program.body = trim_to_row(whole, lane, loop.counter.extent, width)
            program.assumptions += [] if has_turns is True else [has_turns]


def _turns_are_independent(whole: m.Block, loop: For, lane: Counter) -> bool:
    """Whether all that a turn writes has a part for each element of the lane, and no other turn reads it."""
    steps, outside = nodes.maps(loop), [step for step in whole if step is not loop]
    written = nodes.written_in(loop)
    if m.contains(loop, m.Let) or any(load.buffer in written for load in nodes.accesses(outside)):
        return False
    if not all(nodes.mentions(step.target, lane) and step.op not in ("gemm", "cumsum") for step in steps):
        return False
    stores = [step for step in steps if nodes.is_global(step.target) and not step.op]
    if any(undetermined(step.target.starts, [loop.counter, *step.lanes]) for step in stores):
        return False
    ready: set[m.Buffer] = set()
    for step in loop.body:
        if not (nodes.read_in(step) & written) <= ready:
            return False
        if isinstance(step, Map) and step.overwrites and axes.covers_buffer(step.target):
            ready |= set() if nodes.is_global(step.target) else {step.target.buffer}
    return True
