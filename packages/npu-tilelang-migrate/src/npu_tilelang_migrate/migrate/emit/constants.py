"""Moves the broadcasts of constants, and of what else a loop leaves alone, out of the loop."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit import dataflow
from npu_tilelang_migrate.migrate.emit.emitter import Serial
from npu_tilelang_migrate.migrate.emit.instructions import PortCall, is_large, kind
from npu_tilelang_migrate.migrate.symbolic.meta import Meta, is_python, is_static
from npu_tilelang_migrate.migrate.transform import nodes

MOST_WHOLE_TILES = 4
"""A constant that has left its loop keeps a buffer to itself. More whole tiles would shrink all tiles too much."""


def hoisted(block: m.Block, whole_tiles: int) -> m.Block:
    """Before each loop, up to `whole_tiles` constants that fill a tile are broadcast, and all that fill a column."""
    writes = collections.Counter(map(dataflow.result_of, m.walk(block)))
    moved = {step.args[0].buffer for step in m.find(block, PortCall) if step.name == "copy"}
    read_only = {buffer for buffer, count in writes.items() if count == 1} - moved

    def visit(steps: m.Block) -> m.Block:
        made: list[m.Statement] = []
        for step in steps:
            if isinstance(step, Serial):
                fills = [fill for fill in _invariant_fills(step.body, step, False) if fill.result in read_only]
                made += _before_loop(step, fills, whole_tiles)
            else:
                made.append(nodes.with_blocks(step, visit))
        return tuple(made)

    return visit(block)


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
