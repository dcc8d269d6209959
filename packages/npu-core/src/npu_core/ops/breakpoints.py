"""The instruction `breakpoint`, with which a front end marks a line for a debugger.

The pass `drop-breakpoints` removes it from every build but a debugger's own.
"""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeGuard

from npu_core import ir, plugins
from npu_core.chips import Pipe
from npu_core.diagnostics import Location
from npu_core.ops.declaration import Access, Instruction, Native, Option, Port, Spread

BREAKPOINT = "breakpoint"


class MarkKind(enum.StrEnum):
    STOP = "stop"
    """The user has written `breakpoint()` here."""
    BEFORE = "before"
    AFTER = "after"
    """These two stand around each statement, so that a debugger can step, and can record what a line computes."""


def mark(
    kind: MarkKind, frames: Sequence[Mapping[str, object]], location: Location | None, last_line: int = 0
) -> ir.Call:
    """`frames` has the names of each function in the location's chain. The statement ends at `last_line`."""
    scopes = ir.Scopes(tuple(frames))
    call = ir.call(BREAKPOINT, *scopes.scalars(), location=location, kind=kind.value, last_line=last_line)
    return replace(call, scopes=scopes)


def is_mark(statement: ir.Statement) -> TypeGuard[ir.Call]:
    return isinstance(statement, ir.Call) and statement.op == BREAKPOINT


def without_marks(block: ir.Block) -> ir.Block:
    return ir.replace_statements(block, ir.Call, lambda call: () if is_mark(call) else (call,))


def kind_of(call: ir.Call) -> MarkKind:
    return MarkKind(str(dict(call.attributes).get("kind", MarkKind.STOP)))


def is_breakpoint_enabled() -> bool:
    """Whether `breakpoint()` does anything. The rule is that of `sys.breakpointhook`."""
    return bool(sys.flags.ignore_environment) or os.environ.get("PYTHONBREAKPOINT") != "0"


def is_watched(file: str, first_line: int, last_line: int) -> bool:
    """Whether a debugger wants the marks of a kernel that has these lines, even without a `breakpoint()`."""
    return bool(plugins.manager().hook.npu_watches(file=file, lines=range(first_line, last_line + 1)))


INSTRUCTIONS = (
    Instruction(
        BREAKPOINT,
        "A place where a debugger stops or, with the `kind` `before` or `after`, where it can. `values` are the scalars"
        " that it may show. It does nothing in any other build.",
        (Port("values", Access.VALUE, dtype="any", optional=True, variadic=True),),
        pipe=Pipe.S,
        options={"kind": Option("stop", tuple(kind.value for kind in MarkKind)), "last_line": Option(0)},
        spread=Spread.NONE,
        meaning=Native(""),
        spelling={"ascend": ""},
    ),
)
