"""Takes out the instructions that a port does not need: copies, repeats, and results that nothing reads."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.emitter import Serial
from npu_tilelang_migrate.migrate.emit.instructions import PortCall, kind
from npu_tilelang_migrate.migrate.transform import nodes

Observer = Callable[[m.Statement, set[m.Buffer]], None]
"""Is told of each write to a buffer on the chip, and of the buffers that are needed after it."""


def result_of(statement: m.Statement) -> m.Buffer | None:
    if isinstance(statement, PortCall):
        return statement.result
    return statement.target.buffer if isinstance(statement, m.Store) else None


@functools.lru_cache(maxsize=8192)  # Each pass asks again for every value that is still known.
def sources_of(statement: m.Statement) -> frozenset[m.Buffer]:
    """The buffers that a statement reads, apart from those in its blocks and what it keeps of its result."""
    parts: Any
    if isinstance(statement, PortCall):
        parts = statement.sources, statement.destination.starts
    elif isinstance(statement, m.Store):
        parts = statement.value, statement.target.starts
    else:
        parts = [getattr(statement, name, None) for name in ("value", "condition", "extent")]
    return frozenset(buffer for buffer in m.find(parts, m.Buffer) if not nodes.is_global(buffer))


def _written_buffers(tree: object) -> set[m.Buffer | None]:
    return set(map(result_of, m.find(tree, m.Statement)))


def forward_copies(block: m.Block, copies: dict[m.Buffer, m.Buffer], results: dict[Any, PortCall]) -> m.Block:
    """Make each read use the buffer in which its value was first computed, and compute nothing twice.

    `copies` and `results` hold what is known on entry to the block.
    """
    made = []
    for statement in block:
        if isinstance(statement, Serial):
            _invalidate(_written_buffers(statement), copies, results)
        statement = _with_sources_replaced(statement, copies)
        statement = nodes.with_blocks(statement, lambda inner: forward_copies(inner, dict(copies), dict(results)))
        key = _value_key(statement)
        if isinstance(statement, PortCall) and key in results:
            statement = PortCall.of("copy", results[key].result, statement.result, location=statement.location)
        _invalidate(_written_buffers(statement), copies, results)
        if isinstance(statement, PortCall) and statement.result not in sources_of(statement):
            if statement.is_move:
                copies[statement.result] = statement.args[0]
            elif key is not None:
                results[key] = statement
        made.append(statement)
    return tuple(made)


def _value_key(statement: m.Statement) -> Any:
    """A key that is equal for instructions with the same result, or None if the result is not worth reusing.

    A fill has no key, because filling again costs less than keeping the buffer.
    """
    if (
        not isinstance(statement, PortCall)
        or not statement.overwrites
        or not sources_of(statement)
        or statement.is_move
    ):
        return None
    sources = tuple(value for name, value in statement.sources.items() if name not in statement.options)
    if statement.name == "gemm" or not all(isinstance(source, m.Buffer | str) for source in sources):
        return None
    return statement.name, sources, repr(statement.options), kind(statement.result)


def _invalidate(changed: set[m.Buffer | None], copies: dict[m.Buffer, m.Buffer], results: dict[Any, PortCall]) -> None:
    for copy in [copy for copy, source in copies.items() if copy in changed or source in changed]:
        del copies[copy]
    for key in [key for key, step in results.items() if step.result in changed or sources_of(step) & changed]:
        del results[key]


def _with_sources_replaced(statement: m.Statement, copies: dict[m.Buffer, m.Buffer]) -> m.Statement:
    if isinstance(statement, PortCall):
        sources = nodes.substituted(statement.sources, copies)
        return dataclasses.replace(statement, arguments={**statement.arguments, **sources})
    if isinstance(statement, m.Store | m.Let):
        return dataclasses.replace(statement, value=nodes.substituted(statement.value, copies))  # type: ignore[arg-type]
    return statement


def remove_dead_writes(block: m.Block, live: set[m.Buffer], observe: Observer | None = None) -> m.Block:
    """Remove the statements whose results are never read.

    `live` holds the buffers that are read after the block, and is updated to those that are live before it.
    """
    kept = []
    for statement in reversed(block):
        if isinstance(statement, Serial):
            size = -1
            while size != (size := len(live)):
                inner = set(live)
                body = remove_dead_writes(statement.body, inner)
                live |= inner
            if observe is not None:  # A further pass at every level would double the work with each loop of a nest.
                remove_dead_writes(statement.body, set(live), observe)
            statement = dataclasses.replace(statement, body=body)
        elif isinstance(statement, m.If):
            other = set(live)
            arms = (
                remove_dead_writes(statement.body, live, observe),
                remove_dead_writes(statement.otherwise, other, observe),
            )
            statement = dataclasses.replace(statement, body=arms[0], otherwise=arms[1])
            live |= other
        elif (result := result_of(statement)) is not None and not nodes.is_global(result):
            if isinstance(statement, PortCall) and statement.is_move and statement.args[0] is result:
                continue
            if observe is not None:
                observe(statement, live)
            if result not in live:
                continue
            if isinstance(statement, PortCall) and statement.overwrites:
                live.discard(result)
        if isinstance(statement, Serial | m.If) and not m.inside(statement):
            continue
        live |= sources_of(statement)
        kept.append(statement)
    return tuple(reversed(kept))


def without_unused_scalars(block: m.Block) -> m.Block:
    while dead := nodes.unused_lets(block):
        block = nodes.without(block, dead)
    return block
