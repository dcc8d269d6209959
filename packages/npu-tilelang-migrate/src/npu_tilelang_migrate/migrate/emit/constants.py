"""Moves the broadcasts of constants, and of what else a loop leaves alone, out of the loop."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection, Container, Iterator

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit import dataflow
from npu_tilelang_migrate.migrate.emit.emitter import Serial
from npu_tilelang_migrate.migrate.emit.instructions import PortCall, has_sizes, is_large, kind
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, Meta, is_python, is_static
from npu_tilelang_migrate.migrate.transform import nodes

MOST_WHOLE_TILES = 4
"""A constant that has left its loop keeps a buffer to itself. More whole tiles would shrink all tiles too much."""


def hoisted(block: m.Block, whole_tiles: int, pieces: Container[object] = ()) -> m.Block:
    """Before each loop, up to `whole_tiles` constants that fill a tile are broadcast, and all that fill a column.

    Work in `pieces` moves only the constants that are small beside a piece. A few as large as one would halve the
    pieces, which costs more than their broadcasts do.
    """
    read_only = _read_only(block)

    def visit(steps: m.Block) -> m.Block:
        made: list[m.Statement] = []
        for step in steps:
            if isinstance(step, Serial):
                fills = [fill for fill in _invariant_fills(step.body, step, False) if fill.result in read_only]
                fills = _small_beside_pieces(fills, step, pieces) if pieces else fills
                made += _before_loop(step, fills, whole_tiles)
            else:
                made.append(nodes.with_blocks(step, visit))
        return tuple(made)

    return visit(block)


def set_up_once(block: m.Block, sizes: Collection[Meta], whole_tiles: int) -> tuple[m.Block, m.Block]:
    """The broadcasts that serve all tiles of a core, and the rest of a block.

    A constant keeps its buffer to itself, so it must shrink with the tiles: its axes must have these `sizes`.
    """
    loop, read_only = Serial(Counter(""), block), _read_only(block)
    branching = {step for branch in m.find(block, m.If) for step in m.walk(m.inside(branch))}
    fills = [
        fill
        for fill in _invariant_fills(block, loop, False)
        if fill.result in read_only
        and is_static(_value(fill))
        and not (fill in branching and is_large(fill.result))
        and has_sizes(fill.result, sizes)
    ]
    *setup, rest = _before_loop(loop, fills, whole_tiles)
    # To count takes much longer than to broadcast, so that is worth a buffer of any shape.
    counts = [step for step in m.find(rest, PortCall) if step.name == "arange" and step.result in read_only]
    counts = [step for step in counts if step not in branching][:whole_tiles]
    setup += (dataclasses.replace(step, location=None) for step in counts)
    return tuple(setup), nodes.without(m.inside(rest), counts)


def _small_beside_pieces(fills: list[PortCall], loop: Serial, pieces: Container[object]) -> list[PortCall]:
    """Those of one element, or of a column of a wider piece. If nothing wider has its rows, a column is the piece."""
    rows = [buffer.shape[0] for buffer in m.find(loop, m.Buffer) if is_large(buffer) and buffer.shape[0] in pieces]
    return [fill for fill in fills if not is_large(fill.result) and has_sizes(fill.result, rows)]


def _read_only(block: m.Block) -> set[m.Buffer | None]:
    """The buffers that one instruction writes, and that no copy hands on."""
    writes = collections.Counter(map(dataflow.result_of, m.walk(block)))
    moved = {step.args[0].buffer for step in m.find(block, PortCall) if step.name == "copy"}
    return {buffer for buffer, count in writes.items() if count == 1} - moved


def _invariant_fills(block: m.Block, loop: Serial, is_optional: bool) -> Iterator[PortCall]:
    """`is_optional` says that a compile-time branch leads here, which may guard against None, or never be taken."""
    for step in block:
        if isinstance(step, PortCall) and step.name in ("clear", "vbrc") and step.overwrites:
            if is_static(value := _value(step)):
                yield from [] if is_optional and (m.contains(value, Meta) or is_large(step.result)) else [step]
            elif isinstance(value, m.Var | m.Buffer) and not is_optional and not _is_set_in(loop, value):
                yield step
        else:
            is_choice = isinstance(step, m.If) and is_python(step.condition)
            yield from _invariant_fills(m.inside(step), loop, is_optional or is_choice)


def _is_set_in(loop: Serial, var: m.Var | m.Buffer) -> bool:
    if isinstance(var, m.Buffer):
        return var in map(dataflow.result_of, m.walk(loop.body))
    return nodes.among(
        var, [*(inner.counter for inner in m.find(loop, Serial)), *(let.var for let in m.find(loop, m.Let))]
    )


def _value(fill: PortCall) -> m.Scalar:
    source: m.Scalar = fill.args[0] if fill.name == "vbrc" else 0
    return (
        source.value if isinstance(source, m.Var) and source.value is not None and is_static(source.value) else source
    )


def _key(value: m.Scalar | m.Buffer) -> object:
    """The text tells 0.0 from -0.0."""
    return value if isinstance(value, m.Buffer) else repr(m.expressions.key_of(value))


def _before_loop(loop: Serial, fills: list[PortCall], whole_tiles: int) -> m.Block:
    groups: dict[object, list[PortCall]] = {}
    for fill in fills:
        groups.setdefault((_key(_value(fill)), kind(fill.result)), []).append(fill)
    large = [group for group in groups.values() if is_large(group[0].result)]
    chosen = [group for group in groups.values() if not nodes.among(group, large[whole_tiles:])]
    firsts = [dataclasses.replace(group[0], location=None) for group in chosen]
    lets = [let for let in m.find(loop, m.Let) if any(fill.args[0] is let.var for fill in firsts)]
    for fill in firsts:
        source = str(fill.args[0]).removesuffix("_value")
        fill.result.name = "zeros" if fill.name == "clear" else source and f"{source}_tile"
    rest = nodes.without((loop,), {*lets, *(fill for group in chosen for fill in group)})
    shared = {fill.result: group[0].result for group in chosen for fill in group}
    return (*(dataclasses.replace(let, location=None) for let in lets), *firsts, *nodes.substituted(rest, shared))
