"""Finishes a traced block: fills in its pending spots, and drops what nothing reads.

Joins give a variable to everything that might be used later, and most never is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from npu_core import ir
from npu_pypto.tracing.emitter import Pending


def finish(statements: Iterable[ir.Statement]) -> ir.Block:
    block = flattened(statements)
    return _pruned(block, _live(block))


def flattened(statements: Iterable[ir.Statement]) -> ir.Block:
    """The statements, with the content of each pending spot in its place."""
    found: list[ir.Statement] = []
    for statement in statements:
        found += flattened(statement.body) if isinstance(statement, Pending) else [ir.map_blocks(statement, flattened)]
    return tuple(found)


def _reads(statement: ir.Statement) -> Iterator[ir.Var]:
    match statement:
        case ir.Assign(value=value):
            return ir.find(value, ir.Var)
        case ir.If(condition=condition) | ir.While(condition=condition):
            return ir.find(condition, ir.Var)
        case ir.For(start=start, stop=stop, step=step):
            return ir.find((start, stop, step), ir.Var)
        case ir.VectorFunction() | ir.Threads():
            return iter(())
    return ir.find(statement, ir.Var)


def _live(block: ir.Block) -> set[ir.Var]:
    assignments: defaultdict[ir.Var, list[ir.Assign]] = defaultdict(list)
    wanted: list[ir.Var] = []
    for statement in ir.walk(block):
        if isinstance(statement, ir.Assign):
            assignments[statement.target].append(statement)
        else:
            wanted += _reads(statement)
    live: set[ir.Var] = set()
    while wanted:
        live.add(var := wanted.pop())
        for assignment in assignments.pop(var, ()):
            wanted += _reads(assignment)
    return live


def _pruned(block: ir.Block, live: set[ir.Var]) -> ir.Block:
    kept: list[ir.Statement] = []
    for statement in block:
        match ir.map_blocks(statement, lambda inner: _pruned(inner, live)):
            case ir.Assign(target=target) if target not in live:
                pass
            case ir.If(body=(), otherwise=()):
                pass
            case ir.While(ir.Const(True), (ir.If(condition, (), (ir.Break(),)), *rest)):
                kept.append(ir.While(condition, tuple(rest), location=statement.location))
            case other:
                kept.append(other)
    return tuple(kept)
