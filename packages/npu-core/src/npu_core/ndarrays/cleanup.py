"""Removes the copies and the buffers that tracing arrays leaves behind."""

from __future__ import annotations

from collections import Counter, defaultdict

from npu_core import ir
from npu_core.passes.dead_code import remove_dead_code

_WRITE_FIRST_OPERAND = ("load", "fillpad", "setval", "cumsum", "matmul", "drain")


def only_statement(statement: ir.Statement) -> ir.Statement | None:
    """The body of a region that has just one statement."""
    return statement.body[0] if isinstance(statement, ir.Parallel) and len(statement.body) == 1 else None


def written_buffer(statement: ir.Statement) -> ir.Buffer | None:
    """The buffer that a statement writes, if it has no other effect."""
    target: object = None
    if isinstance(inner := only_statement(statement), ir.Store | ir.Reduce):
        target = inner.base
    elif isinstance(statement, ir.Call) and statement.op in _WRITE_FIRST_OPERAND:
        target = getattr(statement.operands[0], "base", None)
    return target if isinstance(target, ir.Buffer) else None


def writers_by_buffer(block: ir.Block) -> defaultdict[ir.Buffer, list[ir.Statement]]:
    writers: defaultdict[ir.Buffer, list[ir.Statement]] = defaultdict(list)
    for statement in ir.walk(block):
        if (buffer := written_buffer(statement)) is not None:
            writers[buffer].append(statement)
    return writers


def remove_dead_buffers(block: ir.Block) -> ir.Block:
    """`block` without the buffers and variables that nothing with an effect depends on."""
    while True:
        block, writers = remove_dead_code(block, aggressive=True), writers_by_buffer(block)
        calls_and_regions = [one for one in ir.walk(block) if isinstance(one, ir.Call | ir.Parallel)]
        pending = [*ir.find(tuple(one for one in calls_and_regions if written_buffer(one) is None), ir.Buffer)]
        live: set[ir.Buffer] = set()
        while pending:
            if (buffer := pending.pop()) not in live:
                live.add(buffer)
                pending += ir.find(tuple(writers[buffer]), ir.Buffer)
        if live >= writers.keys():
            return block
        block = _without_writes(block, writers.keys() - live)


def _without_writes(block: ir.Block, dead: set[ir.Buffer]) -> ir.Block:
    kept = (statement for statement in block if written_buffer(statement) not in dead)
    return tuple(ir.map_blocks(statement, lambda inner: _without_writes(inner, dead)) for statement in kept)


def coalesce_copies(block: ir.Block) -> ir.Block:
    """Where a buffer is only made to be copied to another, as joins do, compute its values in that other one."""
    mentions = Counter(ir.find(block, ir.Buffer))

    def visit(statements: ir.Block) -> ir.Block:
        done: list[ir.Statement] = []
        for statement in statements:
            if (copy := _whole_copy(statement)) is None:
                done.append(statement if isinstance(statement, ir.Parallel) else ir.map_blocks(statement, visit))
            elif (start := _start_of_life(done, *copy, mentions[copy[1]] - 1)) is None:
                done.append(statement)
            else:
                target, source = copy
                renamed = ir.rewrite(tuple(done[start:]), lambda node: target if node == source else node)  # noqa: B023
                kept = [one for one in renamed if _whole_copy(one) != (target, target)]
                mentions[target] += mentions.pop(source) - 2 - 2 * (len(renamed) - len(kept))
                done[start:] = kept
        return tuple(done)

    return visit(block)


def _whole_copy(statement: ir.Statement) -> tuple[ir.Buffer, ir.Buffer] | None:
    """The target and the source of a region that copies one buffer to a like one."""
    match only_statement(statement):
        case ir.Store(ir.Buffer() as target, indices, ir.Element(ir.Buffer() as source, read)) if read == indices:
            assert isinstance(statement, ir.Parallel)
            is_whole = [(axis.var, ir.static(axis.extent)) for axis in statement.axes] == [*zip(indices, target.shape)]  # noqa: B905
            return (
                (target, source) if is_whole and (target.shape, target.space) == (source.shape, source.space) else None
            )
    return None


def _start_of_life(before: list[ir.Statement], target: ir.Buffer, source: ir.Buffer, uses: int) -> int | None:
    """The first of the statements that hold all the `uses` of `source`, if `target` is dead from there on."""
    for position in reversed(range(len(before))):
        statement = before[position]
        buffers = Counter(ir.find(statement, ir.Buffer))
        uses -= buffers[source]
        if any(isinstance(inner, ir.Break | ir.Continue) for inner in ir.walk((statement,))):
            return None
        if not uses:
            return position if target not in buffers or _reads_in_place(statement, target, source) else None
        if target in buffers:
            return None
    return None


def _reads_in_place(statement: ir.Statement, target: ir.Buffer, source: ir.Buffer) -> bool:
    """Whether each element of `source` is computed from no element of `target` but the one at its own place."""
    store = only_statement(statement)
    if not isinstance(store, ir.Store) or store.base != source:
        return False
    return all(read.indices == store.indices for read in ir.find(store, ir.Element) if read.base == target)
