"""`T.thread_return`, which becomes branches: what follows it runs only where it was not reached."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from npu_core.errors import UnsupportedError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.reader.names import Instruction, Vocabulary

RETURN = Instruction(lambda lowering: None, name="thread_return")
NAMES = Vocabulary(thread_return=RETURN)


def has_return(tree: object) -> bool:
    return any(call.instruction is RETURN for call in m.find(tree, m.Call))


def without_returns(launch: m.Launch) -> m.Launch:
    if not has_return(launch):
        return launch
    running = m.Load(m.Buffer("running", (1,), m.INT32, "var", location=launch.location), (0,))
    body = _structured(launch.body, running)
    if any(load.buffer is running.buffer for load in m.find(body, m.Load)):
        at = launch.location
        body = (m.Allocate(running.buffer, location=at), m.Store(running, 1, location=at), *body)
    return replace(launch, body=body)


def _always_returns(block: m.Block) -> bool:
    return any(
        _always_returns(step.body) and _always_returns(step.otherwise)
        if isinstance(step, m.If)
        else isinstance(step, m.Call) and step.instruction is RETURN
        for step in block
    )


def _structured(block: m.Block, running: m.Load) -> m.Block:
    """A block that nothing follows. After `if c: return`, the rest becomes the other arm. Other returns need a flag."""
    for at, statement in enumerate(block):
        if not has_return(statement):
            continue
        rest = () if _always_returns((statement,)) else block[at + 1 :]
        if isinstance(statement, m.Call):
            return block[:at]
        if isinstance(statement, m.If):
            arms = statement.body, statement.otherwise
            if not rest or any(map(_always_returns, arms)):
                body, otherwise = (_structured((*arm, *rest), running) for arm in arms)
                return *block[:at], replace(statement, body=body, otherwise=otherwise)
        remainder = m.If(running != 0, _structured(rest, running), location=statement.location, node=statement.node)
        return *block[:at], *_flagged((statement,), running, in_loop=False), remainder
    return block


def _flagged(block: m.Block, running: m.Load, in_loop: bool) -> m.Block:
    """A return clears the flag, and leaves the loops around it one by one."""
    for at, statement in enumerate(block):
        if not has_return(statement):
            continue
        where = statement.location
        leave = (m.Jump("break", location=where),) if in_loop else ()
        if isinstance(statement, m.Call):
            return *block[:at], m.Store(running, 0, location=where), *leave
        if isinstance(statement, m.Loop) and (statement.kind == "Parallel" or len(statement.axes) > 1):
            raise UnsupportedError(
                "`T.thread_return` cannot stand in `T.Parallel` or `T.grid`",
                hint="put the rest of the loop under an `if`",
                location=where,
            )
        is_loop = isinstance(statement, m.While | m.Loop) and getattr(statement, "kind", "") != "thread_binding"
        parts = (part for part in ("body", "otherwise") if hasattr(statement, part))
        blocks: dict[str, Any] = {
            part: _flagged(getattr(statement, part), running, in_loop or is_loop) for part in parts
        }
        made = replace(statement, **blocks)
        rest = _flagged(block[at + 1 :], running, in_loop)
        return *block[:at], made, *([m.If(running != 0, rest, leave, location=where)] if rest or leave else [])
    return block
