"""Cleans and orders the instructions of one vectorised region."""

from __future__ import annotations

import enum
import heapq
from collections import defaultdict
from dataclasses import dataclass

from npu_core import ir, ops
from npu_core.chips import Pipe
from npu_core.passes.vectorise.tiles import Emitter


class _Kind(enum.IntEnum):
    LOAD = enum.auto()
    SMALL = enum.auto()
    """Work on scalars, rows and columns, and transposes."""
    WHOLE = enum.auto()
    STORE = enum.auto()


@dataclass(eq=False)
class _Item:
    statement: ir.Statement
    reads: set[str]
    writes: set[str]
    kind: _Kind


def tidy(out: Emitter) -> ir.Block:
    shape = tuple(axis.extent if axis else ir.ONE for axis in (out.rows, out.cols))
    items = _drop_unused([_item(statement, shape) for statement in out.body], out.temporaries)
    return _schedule(_drop_moves(items, out.temporaries, shape))


def _item(statement: ir.Statement, shape: tuple[ir.Expr, ...]) -> _Item:
    reads = {var.name for var in ir.find(statement, ir.Var)}
    writes = {var.name for var in ir.assigned((statement,))}
    if not isinstance(statement, ir.Call):
        return _Item(statement, reads - writes, writes, _Kind.SMALL)
    bound = ops.bind(statement)
    reads = (reads - writes) | {window.name for argument, window in bound.memory() if argument.reads}
    writes |= {window.name for argument, window in bound.memory() if argument.writes}
    kind = {Pipe.MTE2: _Kind.LOAD, Pipe.MTE3: _Kind.STORE}.get(bound.pipe, _Kind.SMALL)
    if bound.pipe is Pipe.V and statement.op != "transpose" and bound.window(bound.instruction.domain).shape == shape:
        kind = _Kind.WHOLE
    return _Item(statement, reads, writes, kind)


def _drop_unused(items: list[_Item], temporaries: set[str]) -> list[_Item]:
    needed: set[str] = set()
    kept = []
    for item in reversed(items):
        if item.writes - temporaries or item.writes & needed:
            needed |= item.reads
            kept.append(item)
    return kept[::-1]


def _drop_moves(items: list[_Item], temporaries: set[str], shape: tuple[ir.Expr, ...]) -> list[_Item]:
    """Let an instruction write straight into the buffer that its result is moved to."""
    mentions: defaultdict[str, set[int]] = defaultdict(set)
    last_write: defaultdict[str, int] = defaultdict(int)
    for index, item in enumerate(items):
        for name in item.reads | item.writes:
            mentions[name].add(index)
        last_write.update(dict.fromkeys(item.writes, index))
    dropped = set()
    for moved, move in enumerate(items):
        match move.statement:
            case ir.Call("move", (ir.View() as target, ir.View() as source)) if source.name in temporaries:
                made = min(index for index in mentions[source.name] if source.name in items[index].writes)
            case _:
                continue
        if (
            last_write[target.name] > moved
            or any(made < index < moved for index in mentions[target.name])
            or source not in ir.find(items[made].statement, ir.View)
            or not _works_in_place(items[made].statement, target)
            or not temporaries.isdisjoint(var.name for var in ir.find(target, ir.Var))
        ):
            continue
        dropped.add(move)
        for name in move.reads | move.writes:
            mentions[name].discard(moved)
        for index in list(mentions[source.name]):
            item = items[index]
            vars(item).update(vars(_item(_redirect(item.statement, source, target), shape)))
            for name in item.reads | item.writes:
                mentions[name].add(index)
    return [item for item in items if item not in dropped]


def _redirect(statement: ir.Statement, old: ir.View, new: ir.View) -> ir.Statement:
    return ir.rewrite(statement, lambda node: new if node == old else node)


def _works_in_place(statement: ir.Statement, target: ir.View) -> bool:
    if not isinstance(statement, ir.Call):
        return False
    own = [
        operand for operand in statement.operands if (window := ir.window_of(operand)) and window.name == target.name
    ]
    return not own or (ops.lookup(statement.op).is_elementwise and all(operand == target for operand in own))


def _schedule(items: list[_Item]) -> ir.Block:
    """Loads first and stores last, with the work on whole tiles in as few unbroken runs as can be."""
    waits_for = _dependences(items)
    followers: defaultdict[int, list[int]] = defaultdict(list)
    for index, earlier in enumerate(waits_for):
        for other in earlier:
            followers[other].append(index)
    ready = {kind: [i for i, item in enumerate(items) if item.kind is kind and not waits_for[i]] for kind in _Kind}
    done: list[_Item] = []
    while any(ready.values()):
        in_run = bool(done) and done[-1].kind >= _Kind.WHOLE
        kind = min((kind for kind in _Kind if ready[kind]), key=lambda kind: (in_run and kind < _Kind.WHOLE, kind))
        done.append(items[index := heapq.heappop(ready[kind])])
        for follower in followers[index]:
            waits_for[follower].remove(index)
            if not waits_for[follower]:
                heapq.heappush(ready[items[follower].kind], follower)
    return tuple(item.statement for item in done)


def _dependences(items: list[_Item]) -> list[set[int]]:
    """For each item, the last writes of all that it uses, and the reads since then of what it writes."""
    last_write: dict[str, int] = {}
    reads_since: defaultdict[str, list[int]] = defaultdict(list)
    found = []
    for index, item in enumerate(items):
        earlier = {last_write[name] for name in item.reads | item.writes if name in last_write}
        found.append(earlier.union(*(reads_since.pop(name, ()) for name in item.writes)))
        last_write |= dict.fromkeys(item.writes, index)
        for name in item.reads:
            reads_since[name].append(index)
    return found
