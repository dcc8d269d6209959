"""Statements whose target does not depend on which lane comes to them.

One that all would do alike is done once if any comes. That is the meaning of `if tx < 32: T.copy(...)`, where the
threads share the work, and of `if x[i] < 0: found[0] = 1`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.nodes import For, Map


def if_any_lane(step: Map, alike: Sequence[Counter]) -> m.Block:
    """`alike` are the lanes that only the step's mask has."""
    tests, before = [part for test in step.mask for part in algebra.conjuncts(algebra.simplified(test))], list[Map]()
    for lane in alike:
        own = [test for test in tests if nodes.mentions(test, lane)]
        tests = [test for test in tests if not nodes.among(test, own)]
        if (bounds := _bounds_leave_room(own, lane)) is not None:
            tests += bounds
            continue
        kept = tuple(other for other in nodes.lanes_in(own) if other is not lane)
        found = m.Load(m.Buffer("any", tuple(other.extent for other in kept), m.FLOAT32, "shared"), kept)
        holds = m.cast(m.chained("logical_and", *own), m.FLOAT32)
        before.append(Map(found, holds, (*kept, lane), op="max", clear=True, location=step.location))
        tests.append(m.apply("ne", found, 0.0))
    # A GEMM has no mask, and for the rest a branch is cheaper than one.
    guards = [test for test in tests if not nodes.lanes_in(test) and isinstance(test, m.Expr)]
    made: m.Statement = dataclasses.replace(step, mask=tuple(test for test in tests if not nodes.among(test, guards)))
    for guard in reversed(guards):
        made = m.If(guard, (made,), location=step.location)
    return *before, made


def is_chosen_by_data(step: Map, rivals: Sequence[Counter]) -> bool:
    """Whether only the data says which lanes make a store, as in `if x[i] == top: place[0] = i`. It may be just one."""
    loads = list(m.find(step.mask, m.Load))
    is_plain = not step.op and step.target.buffer not in nodes.read_in((step.value, step.mask))
    return is_plain and all(nodes.mentions(loads, lane) for lane in rivals)


def in_turns(step: Map, rivals: Sequence[Counter]) -> m.Block:
    """If several lanes do store, the last one wins, as it may on the GPU."""
    turns = {lane: Counter(lane.name, m.INT32, m.Role.LOOP, extent=lane.extent) for lane in rivals}
    others = tuple(lane for lane in step.lanes if not nodes.among(lane, rivals))
    block: m.Block = (nodes.substituted(dataclasses.replace(step, lanes=others), turns),)
    for turn in reversed(turns.values()):
        block = (For(turn, block, location=step.location),)
    return block


def _bounds_leave_room(tests: Sequence[m.Scalar], lane: Counter) -> list[m.Scalar] | None:
    """If each test is a bound on the lane, the conditions under which one of its values lies within them all."""
    lows, highs = [algebra.polynomial(0)], [algebra.polynomial(lane.extent) - 1]
    for test in tests:
        if (margin := algebra.margin(test)) is None:
            return None
        slope, rest = margin.split(lane)
        if slope.constant not in (1, -1) or nodes.mentions(rest.atoms, lane):
            return None
        if slope == 1:
            lows.append(-rest)
        else:
            highs.append(rest)
    conditions = (algebra.compared("le", low - high) for low in lows for high in highs)
    return [condition for condition in conditions if condition is not True]
