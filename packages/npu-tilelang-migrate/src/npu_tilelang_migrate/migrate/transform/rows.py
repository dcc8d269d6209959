"""Keeps rows on the chip between the passes over them, so that GM is read once where they fit."""

from __future__ import annotations

import dataclasses
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.reductions import identity
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.injectivity import undetermined
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, is_static, number
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.loops import accumulated
from npu_tilelang_migrate.migrate.transform.nodes import For, Map, MapProgram
from npu_tilelang_migrate.migrate.transform.partial_sums import summed_in_each_turn


def keep_rows(program: MapProgram) -> None:
    for lane in axes.all_lanes(program.body):
        summed = summed_in_each_turn(program.body, lane)
        if (body := _whole_rows(summed or program.body, lane, least_loops=1 if summed else 2)) is not None:
            program.body = body
            program.changes.append("the loops over blocks of columns became work on whole rows, which are read once")
    program.body = _without_starts(_without_copies(_shared_loads(program.body)))


def _whole_rows(block: m.Block, lane: Counter, least_loops: int) -> m.Block | None:
    """Without the loops that only move a lane along a row, if there are enough and each turn stands for itself."""
    holders = [step for step in block if nodes.among(lane, axes.all_lanes(step))]
    loops = [step for step in holders if isinstance(step, For)]
    if len(loops) < least_loops or len(loops) < len(holders) or not axes.is_regular(block, lane):
        return None
    turn, width = loops[0].counter, lane.extent
    bodies = [_single_iteration(loop, lane, block) for loop in loops]
    if None in bodies or not all(algebra.equal(loop.counter.extent, turn.extent) for loop in loops):
        return None
    inlined: dict[Any, Any] = {
        loop: nodes.substituted(body, {loop.counter: turn}) for loop, body in zip(loops, bodies, strict=True)
    }
    body = tuple(part for step in block for part in inlined.get(step, [step]))
    if not is_static(turn.extent) or not axes.tensors_agree(body, lane):
        return None
    if (whole := axes.counting_on(turn, lane, body)) is None:
        return None
    return trim_to_row(whole, lane, turn.extent, width)


def trim_to_row(whole: m.Block, lane: Counter, turns: m.Scalar, width: m.Scalar) -> m.Block:
    """Shorten a lane that spans `turns` strips of `width` to the row that they cover, if nothing happens past it."""
    count = algebra.simplified(turns)
    if isinstance(count, m.Op) and count.op == "ceildiv" and algebra.equal(count.args[1], width):  # noqa: SIM102
        if _is_idle_past(whole, lane, count.args[0]):
            axes.resize(whole, lane, count.args[0])
    return nodes.normalised(whole)


def _single_iteration(loop: For, lane: Counter, whole: m.Block) -> list[Map] | None:
    """A loop's body as maps that hand nothing to the next turn but a running sum or extreme."""
    steps = [step for step in loop.body if isinstance(step, Map)]
    if len(steps) < len(loop.body):
        return None
    used = [load.buffer for load in nodes.accesses(whole)]
    made: list[Map] = []
    for step in steps:
        joins = None if step.op or step.mask or not made else accumulated(step.value, step.target)
        if joins and made[-1].clear is True and joins[0] == made[-1].op and m.same(joins[1], made[-1].target):
            if used.count(made[-1].target.buffer) != 2:
                return None
            made[-1] = dataclasses.replace(made[-1], target=step.target, clear=False)
        else:
            made.append(step)
    ready: set[m.Buffer] = set()
    for step in made:
        rows = {load.buffer for load in nodes.reads(step) if not nodes.is_global(load) and nodes.mentions(load, lane)}
        others = [other for other in made if other is not step]
        if not nodes.among(lane, step.lanes) or step.op in ("gemm", "cumsum") or not rows <= ready:
            return None
        is_store = nodes.is_global(step.target) and not step.op
        if is_store and undetermined(step.target.starts, [loop.counter, *step.lanes]):
            return None  # A later turn may overwrite what an earlier one stored.
        if nodes.among(lane, step.joined) and step.op != "atomic":  # noqa: SIM102
            if step.clear is True or any(load.buffer is step.target.buffer for load in nodes.accesses(others)):
                return None
        ready |= {step.target.buffer} if step.overwrites else set()
    return made


def _is_idle_past(block: m.Block, lane: Counter, length: m.Scalar) -> bool:
    """Whether the elements of a lane from `length` on are stored nowhere, and change no reduction."""
    known: dict[m.Buffer, Any] = {}

    def folded(node: Any) -> Any:
        return known[node.buffer] if isinstance(node, m.Load) and known.get(node.buffer) is not None else node

    for step in (step for step in nodes.maps(block) if nodes.among(lane, step.lanes)):
        past = axes.past(step, lane, length)
        value = number(algebra.simplified(nodes.rewrite(past.value, folded)))
        if nodes.is_global(step.target):
            if not axes.is_dead(past):
                return False
        elif nodes.among(lane, step.joined):
            if not axes.is_dead(past, edges=False) and value != identity(step.op, step.target.dtype):
                return False
        else:
            known[step.target.buffer] = value if step.overwrites else None
    return True


def _shared_loads(block: m.Block) -> m.Block:
    """What is read both before and after a reduction along it goes into a buffer."""
    written = nodes.written_in(block)
    steps = [step for step in block if isinstance(step, Map)]
    for first in steps:
        for load in nodes.reads(first):
            lanes = [index for start in load.starts for index in nodes.lanes_in(start)]
            if not nodes.is_global(load) or not written.isdisjoint(nodes.read_in(load)) or load.dtype == m.BOOL:
                continue
            users = [step for step in steps if any(m.same(load, other) for other in nodes.reads(step))]
            between = steps[steps.index(first) : steps.index(users[-1])]
            joined = [lane for step in between for lane in step.joined]
            if len(nodes.unique(lanes)) == len(lanes) and any(nodes.among(lane, joined) for lane in lanes):
                shape = tuple(lane.extent for lane in lanes)
                kept = m.Load(m.Buffer(f"{load.buffer.name.lower()}_row", shape, load.dtype, "shared"), tuple(lanes))
                position = block.index(first)
                rest = nodes.replaced(block[position:], load, kept)
                return _shared_loads((*block[:position], Map(kept, load, tuple(lanes), location=first.location), *rest))
    return block


def _without_starts(block: m.Block) -> m.Block:
    """A reduction into a buffer that was only just given its starting value sets the buffer itself."""
    made: list[m.Statement] = []
    for step in block:
        if isinstance(step, Map) and step.op in nodes.REDUCTIONS and step.clear is False and not step.mask:
            buffer = step.target.buffer
            start = next((one for one in reversed(made) if buffer in nodes.read_in(one) | nodes.written_in(one)), None)
            is_set = isinstance(start, Map) and start.overwrites and not start.op and m.same(start.target, step.target)
            is_alone = axes.covers_buffer(step.target) and buffer not in nodes.read_in(step.value)
            if (
                isinstance(start, Map)
                and is_set
                and is_alone
                and number(start.value) == identity(step.op, buffer.dtype)
            ):
                made.remove(start)
                step = dataclasses.replace(step, clear=True)
        made.append(nodes.with_blocks(step, _without_starts))
    return tuple(made)


def _without_copies(block: m.Block) -> m.Block:
    """Reads of a copy go to its source for as long as both stay as they are, so that a row is kept only once."""
    made: list[m.Statement] = []
    copies: list[Map] = []
    for step in block:
        changed = nodes.written_in(step)
        still = [copy for copy in copies if changed.isdisjoint([copy.target.buffer, *nodes.read_in(copy)])]
        if isinstance(step, Map) and step.op != "gemm":
            for copy in still if step.colliding else copies:
                step = dataclasses.replace(step, value=nodes.replaced(step.value, copy.target, copy.value))
        copies = still
        if isinstance(step, Map) and step.overwrites and not step.op and isinstance(step.value, m.Load):
            source, target = step.value, step.target
            is_alike = source.dtype == target.dtype and [*map(id, source.starts)] == [*map(id, target.starts)]
            if is_alike and all(map(nodes.is_lane, target.starts)) and not any(map(nodes.is_global, (source, target))):
                copies.append(step)
        made.append(step)
    return nodes.without_dead_code(tuple(made))
