"""Runs each statement for all lanes before the next one: loops over lanes go, and their branches become masks.

That keeps the meaning, because lanes do not depend on each other between barriers, and here each statement is one.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.any_lane import if_any_lane, in_turns, is_chosen_by_data
from npu_tilelang_migrate.migrate.transform.nodes import PRIVATE, UNMASKED, For, Map, MapProgram


def distribute(program: MapProgram) -> None:
    """Give each thread, and each turn of a loop over a lane, its own part of what is private."""
    owners = {buffer: list(program.threads) for buffer in nodes.written_in(program.body) if buffer.scope in PRIVATE}
    everywhere = [load.buffer for load in nodes.accesses(program.body)]
    for loop in (loop for loop in m.find(program.body, For) if nodes.is_lane(loop.counter)):
        inside = nodes.accesses(loop)
        for buffer, lanes in owners.items():
            uses = [load for load in inside if load.buffer is buffer]
            if len(uses) == everywhere.count(buffer) and not nodes.mentions(uses, loop.counter):
                lanes.append(loop.counter)
    program.body = distributed(program.body, program.threads, owners)


def distributed(block: m.Block, lanes: Sequence[Counter], owners: dict[m.Buffer, list[Counter]]) -> m.Block:
    """`block`, run for all of `lanes`. A buffer gets an axis for each of its `owners` that it differs between."""
    while let := next((let for let in m.find(block, m.Let) if nodes.lanes_in(let.value)), None):
        if any(nodes.mentions(loop.counter.extent, let.var) for loop in m.find(block, For)):
            raise _uneven(let)
        block = nodes.substituted(nodes.without(block, {let}), {let.var: let.value})
    varying: dict[m.Buffer, list[Counter]] = {buffer: [] for buffer in owners}
    count = -1
    while count != (count := sum(map(len, varying.values()))):
        _spread(block, (), owners, varying)
    order = outermost_first(block, nodes.unique(lane for own in varying.values() for lane in own))
    wider = {}
    for buffer, own in varying.items():
        own[:] = [lane for lane in order if nodes.among(lane, own)]
        wider[buffer] = dataclasses.replace(buffer, shape=(*(lane.extent for lane in own), *buffer.shape))

    def widened(node: Any) -> Any:
        if isinstance(node, m.Load) and varying.get(node.buffer):
            return m.Load(wider[node.buffer], (*varying[node.buffer], *node.starts))
        return node

    if any(varying.get(load.buffer) for loop in m.find(block, For) for load in m.find(loop.counter.extent, m.Load)):
        raise _uneven(next(m.find(block, For)))
    return nodes.normalised(_flattened(nodes.rewrite(block, widened), tuple(lanes), ()))


def outermost_first(block: m.Block, counters: Sequence[Counter]) -> list[Counter]:
    """Sort lanes by their stride in memory, the largest first."""
    loads = sorted(nodes.accesses(block), key=lambda load: (not nodes.is_global(load), load.buffer.scope in PRIVATE))
    loads = [step.target for step in nodes.maps(block) if nodes.is_global(step.target)] + loads
    loads.sort(key=lambda load: -sum(nodes.mentions(load, counter) for counter in counters))

    def distance(counter: Counter) -> tuple[int, bool]:
        for load in loads:
            for back, index in enumerate(reversed(load.starts)):
                if nodes.mentions(index, counter):
                    return back, algebra.polynomial(index).split(counter)[0] != 1
        return 0, True

    return sorted(counters, key=distance, reverse=True)


def _spread(
    block: m.Block,
    tests: tuple[Any, ...],
    owners: dict[m.Buffer, list[Counter]],
    varying: dict[m.Buffer, list[Counter]],
) -> None:
    for step in block:
        if isinstance(step, For):
            _spread(step.body, tests, owners, varying)
        elif isinstance(step, m.If):
            _spread((*step.body, *step.otherwise), (*tests, step.condition), owners, varying)
        elif isinstance(step, Map) and (buffer := step.target.buffer) in owners:
            parts = [step.value, step.mask, step.target.starts, () if buffer.scope == "let" else tests]
            found = [
                *nodes.lanes_in(parts),
                *(lane for other in nodes.read_in(parts) for lane in varying.get(other, ())),
            ]
            varying[buffer] = nodes.unique(
                [*varying[buffer], *(one for one in found if nodes.among(one, owners[buffer]))]
            )


def _flattened(block: m.Block, lanes: tuple[Counter, ...], mask: tuple[m.Scalar, ...]) -> m.Block:
    made: list[m.Statement] = []
    for step in block:
        if isinstance(step, For) and nodes.is_lane(step.counter):
            made += _flattened(step.body, (*lanes, step.counter), mask)
        elif isinstance(step, For) and nodes.lanes_in(step.counter.extent):
            raise _uneven(step)
        elif isinstance(step, m.If) and nodes.lanes_in(step.condition):
            made += _masked(step, lanes, mask)
        elif isinstance(step, Map):
            made += _over(step, lanes, mask)
        else:
            made.append(nodes.with_blocks(step, lambda inner: _flattened(inner, lanes, mask)))
    return tuple(made)


def _masked(branch: m.If, lanes: tuple[Counter, ...], mask: tuple[m.Scalar, ...]) -> m.Block:
    if branch.body and branch.otherwise:
        with contextlib.suppress(Refusal):  # An arm may need its test, as that of `if tx == 0` does.
            if (selects := _as_selects(branch, lanes, mask)) is not None:
                return selects
    sides = (branch.body, branch.condition), (branch.otherwise, algebra.negated(branch.condition))
    return tuple(step for arm, test in sides for step in _flattened(arm, lanes, (*mask, *algebra.conjuncts(test))))


def _as_selects(branch: m.If, lanes: tuple[Counter, ...], mask: tuple[m.Scalar, ...]) -> m.Block | None:
    """Where both arms write the same elements in the same order, each pair of writes becomes one select."""
    arms = [_flattened(arm, lanes, mask) for arm in (branch.body, branch.otherwise)]
    stores = [[step for step in nodes.maps(arm) if step.target.buffer.scope not in UNMASKED] for arm in arms]
    is_plain = all(isinstance(step, Map) and not step.op for arm in arms for step in arm)
    pairs = list(zip(*stores, strict=False))
    if not is_plain or not pairs or len(stores[0]) != len(stores[1]) or not all(_are_twins(*pair) for pair in pairs):
        return None
    made: list[m.Statement] = []
    rests = [list(arm) for arm in arms]
    for first, second in pairs:
        for rest, store in zip(rests, (first, second), strict=True):
            made += rest[: rest.index(store)]
            del rest[: rest.index(store) + 1]
        dtype = first.target.dtype
        values = [
            step.value if dtype.is_float and m.dtype_of(step.value).is_float else m.cast(step.value, dtype)
            for step in (first, second)
        ]
        made += _over(dataclasses.replace(first, value=m.apply("select", branch.condition, *values)), lanes, ())
    return tuple(made)


def _are_twins(a: Map, b: Map) -> bool:
    return m.same(a.target, b.target) and [*map(m.expressions.key_of, a.mask)] == [*map(m.expressions.key_of, b.mask)]


def _over(step: Map, lanes: tuple[Counter, ...], mask: tuple[m.Scalar, ...]) -> m.Block:
    """A map inside lanes. One that only the lane with some number runs, runs once."""
    step = dataclasses.replace(step, mask=() if step.target.buffer.scope in UNMASKED else (*mask, *step.mask))
    for lane in lanes:
        chosen = next(filter(None, (_chosen(test, lane) for test in step.mask)), None)
        if chosen is not None and not (nodes.mentions(step.target, lane) and step.target.buffer.scope in PRIVATE):
            exists = m.apply("ge", chosen[0], 0), m.apply("lt", chosen[0], lane.extent)
            kept = dataclasses.replace(step, mask=(*step.mask, *exists))
            step, lanes = nodes.substituted(kept, {lane: chosen[0]}), tuple(one for one in lanes if one is not lane)
    used = nodes.lanes_in(step)
    own = [lane for lane in lanes if nodes.among(lane, used) and not nodes.among(lane, step.lanes)]
    alike = [lane for lane in own if not nodes.mentions((step.target, step.value, step.clear), lane)]
    if step.target.buffer in nodes.read_in(step.value) and not step.lanes and step.target.buffer.scope != "fragment":
        alike = []  # Each thread would update the element for itself. Only a fragment has a copy for each.
    own = [lane for lane in own if not nodes.among(lane, alike)]
    step = dataclasses.replace(step, lanes=(*own, *filter(nodes.is_lane, step.lanes)))
    if step.op == "atomic" and not nodes.is_global(step.target):
        step = dataclasses.replace(step, op="sum")
    rivals = [lane for lane in own if not nodes.mentions(step.target, lane)]
    if rivals and not alike and is_chosen_by_data(step, rivals):
        return in_turns(step, rivals)
    if rivals:
        raise Refusal(
            f"several threads may write one element of `{step.target.buffer}` here, and the last one wins",
            hint="reduce their values, or let one thread write, as under `if tx == 0`",
            location=step.location,
        )
    return if_any_lane(step, alike) if alike else (step,)


def _chosen(test: m.Scalar, lane: Counter) -> tuple[Any] | None:
    """The value that a test such as `tx == 0` wants a lane to have."""
    if not isinstance(test, m.Op) or test.op != "eq" or not all(map(algebra.is_index, test.args)):
        return None
    slope, rest = (algebra.polynomial(test.args[0]) - algebra.polynomial(test.args[1])).split(lane)
    if slope.constant not in (1, -1) or nodes.lanes_in(rest.atoms):
        return None
    return ((-rest * slope).expression(),)


def _uneven(statement: m.Statement) -> Refusal:
    return Refusal(
        "the count of a loop differs between the elements of a tile",
        hint="loop to a common bound, with an `if` inside",
        location=statement.location,
    )
