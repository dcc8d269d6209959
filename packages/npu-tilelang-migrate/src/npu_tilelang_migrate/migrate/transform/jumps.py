"""npuir has no `break` and no `continue`. They clear a flag instead, and what they would skip runs under it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.divergence import escaping_jumps
from npu_tilelang_migrate.dialects.gpu.returns import without_returns
from npu_tilelang_migrate.migrate.errors import Refusal


def without_jumps(launch: m.Launch) -> m.Launch:
    launch = without_returns(launch)
    return replace(launch, body=_in_block(launch.body)) if m.contains(launch, m.Jump) else launch


def _in_block(block: m.Block) -> m.Block:
    made: list[m.Statement] = []
    for statement in block:
        parts: Any = {
            part: _in_block(getattr(statement, part)) for part in ("body", "otherwise") if part in vars(statement)
        }
        statement = replace(statement, **parts)
        made += _with_flags(statement) if isinstance(statement, m.Loop) else [statement]
    return tuple(made)


def _with_flags(loop: m.Loop) -> m.Block:
    """After a `break` the loop still goes through its turns, and does nothing in them."""
    kinds = {jump.kind: jump for jump in escaping_jumps(loop.body) if jump.kind != "return"}
    if "break" in kinds and (loop.kind == "Parallel" or len(loop.axes) > 1):
        raise Refusal(
            "`break` has no port in `T.Parallel` or `T.grid`",
            hint="use a `T.serial` loop for each axis",
            location=kinds["break"].location,
        )
    if not kinds:
        return (loop,)
    in_turn, start_turn = _flag("in_turn", loop)
    looping, start_loop = _flag("looping", loop)
    flags = {"break": (in_turn, looping), "continue": (in_turn,)}
    body = (*start_turn, *_guarded(loop.body, flags))
    if "break" not in kinds:
        return (replace(loop, body=body),)
    return *start_loop, replace(loop, body=(m.If(looping != 0, body, location=loop.location),))


def _flag(name: str, loop: m.Loop) -> tuple[m.Load, m.Block]:
    """A variable, and the statements that make it and set it."""
    flag = m.Load(m.Buffer(name, (1,), m.INT32, "var", location=loop.location), (0,))
    return flag, (m.Allocate(flag.buffer, location=loop.location), m.Store(flag, 1, location=loop.location))


def _guarded(block: m.Block, flags: dict[str, tuple[m.Load, ...]]) -> m.Block:
    """`flags` are those that each kind of jump clears. The first of them says that the turn goes on."""
    for at, statement in enumerate(block):
        where = statement.location
        if isinstance(statement, m.Jump) and statement.kind in flags:
            return *block[:at], *(m.Store(flag, 0, location=where) for flag in flags[statement.kind])
        if isinstance(statement, m.If) and escaping_jumps((statement,)):
            arms = (_guarded(arm, flags) for arm in (statement.body, statement.otherwise))
            rest = m.If(flags["continue"][0] != 0, _guarded(block[at + 1 :], flags), location=where)
            return *block[:at], m.If(statement.condition, *arms, location=where), rest
    return block
