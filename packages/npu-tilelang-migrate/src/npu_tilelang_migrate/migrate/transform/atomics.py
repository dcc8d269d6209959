"""The atomics that npuir lacks: those that return a value, and all but addition.

They become plain reads and writes, which is right once nothing else can come between the two. So the threads that make
one take turns, and so do the blocks if it works on a tensor. That is one of the orders that a GPU may choose.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.atomics import ATOMIC
from npu_tilelang_migrate.migrate.symbolic.meta import Counter
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.nodes import For, Map

if TYPE_CHECKING:
    from npu_tilelang_migrate.migrate.transform.elements import Elements


def needs_turns(call: m.Call) -> bool:
    return call.instruction is ATOMIC and (call.arguments["op"] != "add" or call.arguments["previous"] is not None)


def in_turns(tree: object) -> list[m.Call]:
    return [call for call in m.find(tree, m.Call) if needs_turns(call)]


def thread_by_thread(out: Elements, call: m.Call) -> None:
    """An atomic on one element."""
    op, target, value, previous = (call.arguments[name] for name in ("op", "dst", "value", "previous"))
    if not out.issuers:
        held = out.held("before", out.scalar(target))
        out.map(target, m.apply(op, target, m.cast(value, target.dtype)))
        if previous is not None:
            out.emit(Map(out.scalar(previous), held))
        return
    number, count = out.thread_number()
    turn = Counter("thread", m.INT32, m.Role.LOOP, extent=count)
    before = m.Buffer("before", (count,), target.dtype, "shared")
    with out.collecting() as body:
        out.emit(Map(m.Load(before, (turn,)), out.scalar(target)))
        out.map(target, m.apply(op, target, m.cast(value, target.dtype)))
    steps: Any = tuple(body)
    for thread, index in _coordinates(out.issuers, turn):
        steps = (m.If(m.apply("eq", thread, index), steps, location=call.location),)
    if previous is not None:
        every = nodes.lane("i", count)
        out.emit(Map(m.Load(before, (every,)), 0, (every,)))  # Idle threads read theirs too.
    out.emit(For(turn, steps))
    if previous is not None:
        out.emit(Map(out.scalar(previous), m.Load(before, (number,))))


def _coordinates(threads: list[Counter], number: Any) -> list[tuple[Counter, m.Scalar]]:
    """The indices of the thread with a number. The last of `threads` varies fastest."""
    found = []
    for thread in reversed(threads[1:]):
        found.append((thread, number % thread.extent))
        number //= thread.extent
    return [*found, (threads[0], number)]
