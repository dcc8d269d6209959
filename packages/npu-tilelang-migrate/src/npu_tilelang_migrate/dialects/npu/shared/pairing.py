"""The A tree's automatic events, for a kernel that spells out all of one core's work before the other's.

Its compiler pairs the cube core's n-th copy of a workspace with the vector cores' n-th, whatever the order of the text.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from npu_core import ir, ops
from npu_core.analysis.units import unit_of
from npu_core.passes.order_cores import hand_over
from npu_tilelang_migrate.errors import DialectError

_UNKNOWN_TRIPS = 2**61 - 1
"""A prime, so that a loop whose length is known only at run time matches another such loop and nothing else."""


class _Copy(NamedTuple):
    position: int
    call: ir.Call
    loops: tuple[ir.For, ...]
    writes: bool

    def anchors(self) -> dict[int, ir.Statement]:
        """The call and the loops around it, by how often each runs."""
        counts = itertools.accumulate(map(_trips, self.loops), operator.mul, initial=1)
        return dict(zip(counts, (*self.loops, self.call), strict=True))


def _trips(loop: ir.For) -> int:
    start, stop, step = (ir.static(bound) for bound in (loop.start, loop.stop, loop.step))
    return _UNKNOWN_TRIPS if start is None or stop is None or not step else len(range(start, stop, step))


def _calls(block: ir.Block, loops: tuple[ir.For, ...] = ()) -> Iterator[tuple[ir.Call, tuple[ir.For, ...]]]:
    for statement in block:
        if isinstance(statement, ir.Call):
            yield statement, loops
        for inner in ir.blocks_of(statement):
            yield from _calls(inner, (*loops, statement) if isinstance(statement, ir.For) else loops)


def _pairs(block: ir.Block, is_ours: Callable[[str], bool]) -> Iterator[tuple[_Copy | None, _Copy | None]]:
    copies: dict[str, dict[ir.Unit | None, list[_Copy]]] = defaultdict(lambda: defaultdict(list))
    for position, (call, loops) in enumerate(_calls(block)):
        for argument, view in ops.bind(call).memory() if call.op in ("load", "store", "drain") else ():
            if isinstance(view, ir.View) and isinstance(view.base, ir.Tensor) and is_ours(view.base.name):
                copies[view.base.name][unit_of(call)].append(_Copy(position, call, loops, argument.writes))
    for sides in copies.values():
        if sides[ir.Unit.CUBE]:
            yield from itertools.zip_longest(sides[ir.Unit.CUBE], sides[ir.Unit.VECTOR])


def _reads_ahead(first: _Copy | None, second: _Copy | None) -> bool:
    if first is None or second is None or first.writes == second.writes:
        return False
    return (first.position < second.position) == second.writes


def in_pairs(block: ir.Block, is_ours: Callable[[str], bool]) -> ir.Block | None:
    """The block with an event from each write to its read. None if the order of the text means the same."""
    pairs = list(_pairs(block, is_ours))
    if not any(_reads_ahead(*pair) for pair in pairs):
        return None
    before: dict[int, list[ir.Statement]] = defaultdict(list)
    after: dict[int, list[ir.Statement]] = defaultdict(list)
    for event, (cube, vector) in enumerate(pairs):
        if cube is None or vector is None or cube.writes == vector.writes:
            raise DialectError(
                "the other kind of core has no copy of this workspace that answers this one",
                hint="automatic sync pairs each write with one read, in order",
                location=next(copy.call.location for copy in (cube, vector) if copy),
            )
        writer, reader, sender = (cube, vector, ir.Unit.CUBE) if cube.writes else (vector, cube, ir.Unit.VECTOR)
        count = max(writer.anchors().keys() & reader.anchors().keys())
        send, wait = hand_over(sender, event, reader.call)
        after[id(writer.anchors()[count])].append(send)
        before[id(reader.anchors()[count])].append(wait)

    def visit(statements: ir.Block) -> ir.Block:
        return tuple(new for s in statements for new in (*before[id(s)], ir.map_blocks(s, visit), *after[id(s)]))

    return visit(block)
