"""Marks a launch's lines for a debugger, each with what the user's names stand for there."""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from npu_core import ir
from npu_core.ops.breakpoints import MarkKind, is_breakpoint_enabled, is_watched, mark
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.reader.constructs import OutOfScope, Reference

Shown = Callable[[m.Var | m.Buffer], object]
"""Gives the value of `ir.Scopes` for a variable or a buffer."""


def needs_marks(launch: m.Launch) -> bool:
    """Whether a launch has a `breakpoint()`, or a line that a debugger watches."""
    lines: defaultdict[str, set[int]] = defaultdict(set)
    for statement in m.walk(launch.body):
        if is_stop(statement):
            return True
        for place in statement.location.chain() if statement.location else ():
            lines[place.file] |= {place.line, _last_line(statement) if place is statement.location else place.line}
    return any(is_watched(file, min(numbers), max(numbers)) for file, numbers in lines.items())


def is_stop(statement: m.Statement) -> bool:
    return isinstance(statement, m.Scope) and statement.name == m.BREAKPOINT and is_breakpoint_enabled()


def is_one_step(statement: m.Statement) -> bool:
    """A `T.Parallel` is one operation on tiles, so its inner lines have no marks unless it has a `breakpoint()`."""
    return (
        isinstance(statement, m.Loop) and statement.kind == "Parallel" and not any(map(is_stop, m.walk((statement,))))
    )


def by_line(statements: Sequence[m.Statement]) -> list[list[m.Statement]]:
    """The statements in runs that each come from one line of the source."""

    def line_of(statement: m.Statement) -> object:
        place = statement.location
        return statement if place is None or is_stop(statement) else (place.file, place.line, place.caller)

    return [list(run) for _, run in itertools.groupby(statements, line_of)]


def _names_at(kind: MarkKind, run: Sequence[m.Statement]) -> list[Mapping[str, object]]:
    """The reader's values in each frame. After a line, they include those that it has made."""
    if run[0].scopes is None:
        return []
    innermost, *outer = run[0].scopes.frames
    made = [s.var if isinstance(s, m.Let) else s.buffer for s in run if isinstance(s, m.Let | m.Allocate)]
    return [{**innermost, **{value.name: value for value in made if value.name and kind is MarkKind.AFTER}}, *outer]


def values_at(kind: MarkKind, run: Sequence[m.Statement]) -> list[object]:
    values = (value for names in _names_at(kind, run) for value in names.values())
    return [value.element if isinstance(value, Reference) else value for value in values]


def mark_of(kind: MarkKind, run: Sequence[m.Statement], shown: Shown) -> ir.Call:
    def converted(value: object) -> object:
        match value:
            case m.Var() | m.Buffer():
                return shown(value)
            case Reference(element) if element.buffer.scope == "var":
                return shown(element.buffer)
            case m.Const():
                return value.value
            case tuple() | list():
                return tuple(map(converted, value))
            case m.Expr() | m.Slice() | m.Vector() | Reference():
                return ir.Absent(f"it stands for `{getattr(value, 'element', value)}`")
        return value

    frames = [
        {name: converted(value) for name, value in names.items() if not isinstance(value, OutOfScope)}
        for names in _names_at(kind, run)
    ]
    return mark(kind, frames, run[0].location, _last_line(run[-1]))


def _last_line(statement: m.Statement) -> int:
    node = statement.node
    if isinstance(node, ast.For | ast.While | ast.If | ast.With) and not is_one_step(statement):
        return node.lineno
    return getattr(node, "end_lineno", None) or (statement.location.line if statement.location else 0)
