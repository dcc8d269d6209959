"""Lets values that are never needed at once share a buffer."""

from __future__ import annotations

import collections
from collections.abc import Container, Mapping, Sequence

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit import carries, constants, dataflow, turns
from npu_tilelang_migrate.migrate.emit.cases import cases
from npu_tilelang_migrate.migrate.emit.emitter import Serial
from npu_tilelang_migrate.migrate.emit.instructions import PortCall, has_sizes, is_large, kind
from npu_tilelang_migrate.migrate.emit.naming import shared_name
from npu_tilelang_migrate.migrate.symbolic.meta import Meta
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.tiling import AxisTiling


def optimise(
    block: m.Block,
    saves_ub: bool = False,
    looped_tiles: Sequence[AxisTiling] | None = None,
    pieces: Container[object] = (),
) -> m.Block:
    """Remove the instructions that a port does not need, and let its values share buffers.

    With `looped_tiles`, the block becomes the body of a core's loop over its tiles, which have these axes.
    Work in `pieces` of these sizes has no room to spare for columns, since a piece may be all column.
    """
    for _ in range(2):
        block = dataflow.without_unused_scalars(_without_dead_writes(dataflow.forward_copies(block, {}, {})))
    block = constants.hoisted(block, 0 if saves_ub else constants.MOST_WHOLE_TILES, pieces)
    setup: m.Block = ()
    early: dict[m.Buffer, object] = {}
    if looped_tiles is not None:
        # Where a row goes in chunks, a smaller tile may mean that it is read once more.
        has_room = not saves_ub and all(tile.block is not None for tile in looped_tiles)
        sizes = [tile.size for tile in looped_tiles]
        setup, block = constants.set_up_once(block, sizes, constants.MOST_WHOLE_TILES if has_room else 0)
        early = _loaded_early(block, sizes)
    slots = _shared_buffers((*setup, *block), {fill.result for fill in m.find(setup, PortCall)}, early, bool(pieces))
    setup, block = nodes.substituted((setup, carries.with_carries(block, slots)), slots)
    if looped_tiles is not None:
        block = turns.with_inner_stages(block, sizes)
    block = nodes.each_statement(block, lambda step: () if _is_no_op(step) else step)
    return dataflow.without_unused_scalars(block if looped_tiles is None else turns.in_turns(setup, block))


def _loaded_early(block: m.Block, sizes: Sequence[Meta]) -> dict[m.Buffer, object]:
    """The buffers that are loaded and shrink with the tiles, each with a key for its source."""
    loads = (step for step in m.find(block, PortCall) if step.name == "copy" and nodes.is_global(step.args[0]))
    sources = {step.result: step.args[0] for step in loads if has_sizes(step.result, sizes)}
    return {buffer: m.Load(source.buffer, source.starts).key() for buffer, source in sources.items()}


def _is_no_op(statement: m.Statement) -> bool:
    if isinstance(statement, PortCall):
        return not statement.name or (statement.is_move and statement.args[0] is statement.result)
    return _is_empty(statement)


def allocations(block: m.Block) -> list[m.Buffer]:
    return [buffer for buffer in dict.fromkeys(m.find(block, m.Buffer)) if not nodes.is_global(buffer)]


def _without_dead_writes(block: m.Block) -> m.Block:
    needed = {step for case in cases(block) for step in m.walk(dataflow.remove_dead_writes(case, set()))}
    dead = {step for step in m.walk(block) if isinstance(step, PortCall | m.Store) and step not in needed}
    return nodes.each_statement(block, lambda step: () if step in dead or _is_empty(step) else step)


def _is_empty(statement: m.Statement) -> bool:
    return isinstance(statement, Serial | m.If) and not m.inside(statement)


def _authors_names(members: list[m.Buffer]) -> set[str]:
    return {member.name for member in members if member.location is not None}


def _shared_buffers(
    block: m.Block, kept: set[m.Buffer], early: Mapping[m.Buffer, object], columns_too: bool
) -> dict[m.Buffer, m.Buffer]:
    """Map each buffer to the one that replaces it. Buffers that are never live together may get the same one.

    Those in `kept` are needed again after the block. Those in `early` take no buffer that holds another value
    before, so that their loads need not wait for the vector unit.
    """
    clashes: dict[m.Buffer, set[m.Buffer]] = collections.defaultdict(set)

    def observe(statement: m.Statement, live: set[m.Buffer]) -> None:
        result, sources = dataflow.result_of(statement), dataflow.sources_of(statement)
        assert result is not None
        is_move = isinstance(statement, PortCall) and statement.is_move
        shares = isinstance(statement, PortCall) and statement.in_place
        for other in (live - sources if is_move else live if shares else live | sources) - {result}:
            clashes[result].add(other)
            clashes[other].add(result)

    for case in cases(block):
        dataflow.remove_dead_writes(case, set(kept), observe)
    steps = list(m.find(block, PortCall))
    groups = {buffer: [buffer] for buffer in allocations(block)}
    numbers: dict[object, int] = {}
    kinds = {buffer: numbers.setdefault(kind(buffer), len(numbers)) for buffer in groups}

    def join(first: m.Buffer, second: m.Buffer) -> bool:
        a, b = groups[first], groups[second]
        if a is b or kinds[first] != kinds[second] or any(clashes[member].intersection(b) for member in a):
            return False
        a += b
        groups.update(dict.fromkeys(b, a))
        return True

    for step in (step for step in steps if step.is_move):
        join(step.result, step.args[0])
    # The compiler places a buffer by its uses, so what the cube core needs shares with nothing else.
    cube = [buffer for step in steps if step.name == "gemm" for buffer in m.find(step.args, m.Buffer)]
    free = [buffer for buffer in groups if not set(groups[buffer]).intersection(cube)]
    in_place = [step for step in steps if step.in_place and step.result in free]
    # Columns go last to first, so that a step on the way already has the name of the value that it leads to.
    for step in sorted(in_place, key=lambda step: 0 if is_large(step.result) else -in_place.index(step) - 1):
        for source in (source for source in step.sources.values() if isinstance(source, m.Buffer) and source in free):
            if is_large(source) or _authors_names(groups[source]) <= _authors_names(groups[step.result]):
                join(source, step.result)
    for position, buffer in enumerate(free):
        # A small buffer is cheap, and keeps its name for itself.
        alike = (one for one in free[:position] if kinds[one] == kinds[buffer])
        if keys := {early[member] for member in groups[buffer] if member in early}:
            alike = (one for one in alike if early.get(one) in keys)
        partners = (
            one
            for one in alike
            if columns_too or is_large(one) or not any(member.name for member in groups[one] + groups[buffer])
        )
        any(join(other, buffer) for other in partners)
    slots: dict[m.Buffer, m.Buffer] = {}
    for members in nodes.unique(groups.values()):
        first = members[0]
        places = [member.location for member in members if member.location is not None]
        name = shared_name([buffer for buffer in groups if buffer in members], steps)
        slots |= dict.fromkeys(
            members, m.Buffer(name, first.shape, first.dtype, first.scope, location=(*places, None)[0])
        )
    return slots
