"""Traces a loop's body until the state at its head stops changing."""

from __future__ import annotations

import ast
from collections.abc import Callable

from npu_core import ir
from npu_core.tracing.emitter import Edge, State
from npu_core.tracing.functions import assigned_names
from npu_core.tracing.joins import Join
from npu_core.tracing.tracer import OpenLoop, Tracer
from npu_core.tracing.values import same


def trace_loop(
    tracer: Tracer, node: ast.stmt, iteration: Callable[[], bool], make: Callable[[ir.Block], ir.Statement]
) -> int:
    """Emit the loop that `make` builds from the body that `iteration` traces. Return how many `break`s it has.

    Every way out of the body sets the variables of the head, so the state after the loop is the head's too.
    """
    emitter, frame = tracer.emitter, tracer.frame
    entry, earlier_returns = emitter.state, len(frame.returns)
    # The head's variables outlive the discarded traces, so their names are not among those that are used again.
    join = Join(tracer.language, emitter.builder.var)
    site = frame.caller, node
    head = join.merge([Edge(entry), Edge(_predicted_head(entry, tracer.loop_memory.get(site)))], is_guess=True)
    # A first iteration that took these for constants could report faults that only a branch not taken has.
    for slot in map(tracer.slot, sorted(assigned_names(node))):
        if slot in entry and not tracer.language.is_statically_typed:
            head[slot] = join.unknown(slot, head[slot])

    frame.nesting += 1
    while True:
        names_used, errors, warnings = emitter.names_used.copy(), len(emitter.deferred_errors), len(emitter.warnings)
        frame.loops.append(loop := OpenLoop(node))
        with emitter.block(head) as body:
            if iteration():
                loop.edges.append(emitter.edge())
        frame.loops.pop()
        way_in = Edge(entry)
        merged = join.merge([way_in, Edge(head), *loop.edges])
        if merged.keys() == head.keys() and all(same(value, head[slot]) for slot, value in merged.items()):
            break
        head, emitter.names_used = merged, names_used
        del frame.returns[earlier_returns:], emitter.deferred_errors[errors:], emitter.warnings[warnings:]
    frame.nesting -= 1

    tracer.loop_memory[site] = entry, head
    emitter.state = dict(head)
    emitter.builder.body += [way_in.spot, make(tuple(body))]
    if len(frame.returns) > earlier_returns:
        assert frame.returned is not None
        emitter.builder.body.append(ir.If(frame.returned, (ir.Break(),), location=emitter.builder.location))
    return loop.breaks


def leave_body(tracer: Tracer, breaks: bool) -> None:
    """Trace a `break` or a `continue`."""
    emitter, loop = tracer.emitter, tracer.frame.loops[-1]
    loop.edges.append(emitter.edge())
    if breaks:
        loop.breaks += 1
    emitter.builder.body.append((ir.Break if breaks else ir.Continue)(location=emitter.builder.location))


def _predicted_head(entry: State, last_time: tuple[State, State] | None) -> State:
    """`entry` with the changes that the last trace of this loop found.

    Without them, the number of traces would grow exponentially with the depth of a nest of loops.
    """
    if last_time is None:
        return entry
    old_entry, old_head = last_time
    changed = {
        slot: value for slot, value in old_head.items() if slot not in old_entry or not same(value, old_entry[slot])
    }
    return old_head | entry | changed
