"""Marks a kernel's lines for a debugger, each with what the user's names stand for there."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Collection, Hashable
from types import FunctionType, ModuleType

from npu_core import ir
from npu_core.diagnostics import Location
from npu_core.ops.breakpoints import MarkKind, is_breakpoint_enabled, is_watched, mark
from npu_core.tracing.emitter import Emitter, Local
from npu_core.tracing.functions import visible_names
from npu_core.tracing.joins import Unmerged
from npu_core.tracing.names import access_paths
from npu_core.tracing.tracer import CallFrame, Tracer
from npu_core.tracing.values import RuntimeValue, Value

_BLOCK_KEYWORD = re.compile(r"(for|while|with)\b")
_LONGEST_TUPLE = 256
"""Each run-time scalar of a tuple is an operand of every mark, so a longer tuple of them is not shown."""


def needs_marks(function: FunctionType, libraries: Collection[str]) -> bool:
    """Whether a function, or a helper that it names, has a `breakpoint()` or a line that a debugger watches."""
    functions = [function]
    for current in functions:
        code = current.__code__
        last_line = max((line for _, _, line in code.co_lines() if line), default=code.co_firstlineno)
        if "breakpoint" in code.co_names and is_breakpoint_enabled():
            return True
        if is_watched(code.co_filename, code.co_firstlineno, last_line):
            return True
        functions += [helper for helper in _named_helpers(current, libraries) if helper not in functions]
    return False


def marking_key(function: FunctionType, libraries: Collection[str]) -> Hashable:
    """What a cache of traces must tell apart, because a script may switch a debugger on between two launches."""
    return needs_marks(function, libraries), is_breakpoint_enabled()


def _named_helpers(function: FunctionType, libraries: Collection[str]) -> set[FunctionType]:
    def is_users(module_name: object) -> bool:
        return str(module_name).partition(".")[0] not in libraries

    names, visible = (*function.__code__.co_names, *function.__code__.co_freevars), visible_names(function)
    values = [visible[name] for name in names if name in visible]
    modules = [vars(value) for value in values if isinstance(value, ModuleType) and is_users(value.__name__)]
    values += [module[name] for module in modules for name in names if name in module]
    values += [inspect.getattr_static(value, "__wrapped__", None) for value in values if callable(value)]
    return {value for value in values if isinstance(value, FunctionType) and is_users(value.__module__)}


def mark_stop(tracer: Tracer) -> None:
    """Trace a call of `breakpoint()`."""
    if is_breakpoint_enabled():
        tracer.emitter.builder.body.append(mark(MarkKind.STOP, _frames(tracer), tracer.emitter.builder.location))


def mark_statement(tracer: Tracer, kind: MarkKind, node: ast.stmt) -> None:
    location = tracer.locate(node)
    if not _is_a_step(kind, node, location):
        return
    tracer.emitter.builder.location = location
    frames = _frames(tracer)
    tracer.emitter.builder.body.append(mark(kind, frames, location, _last_line(node)))


def _last_line(node: ast.stmt) -> int:
    """Where a statement ends or, if it has a block, where its head does."""
    match node:
        case ast.If(test=head) | ast.While(test=head) | ast.For(iter=head) | ast.With([*_, ast.withitem(head)]):
            is_borrowed = (head.lineno, head.col_offset) == (node.lineno, node.col_offset)
            return node.lineno if is_borrowed else head.end_lineno or node.lineno
    return node.end_lineno or node.lineno


def _is_a_step(kind: MarkKind, node: ast.stmt, location: Location) -> bool:
    """Whether the user has written this statement, and would expect to stop at it."""
    written = _BLOCK_KEYWORD.match(location.file_lines()[location.line - 1], location.column or 0)
    keyword = written and written[0]
    match node:
        case ast.Expr(ast.Constant() | ast.Call(ast.Name("breakpoint"))):
            return False  # A docstring does not run, and a `breakpoint()` has its own mark.
        case ast.While():
            return kind is MarkKind.AFTER
        case ast.If() if keyword == "while":
            return kind is MarkKind.BEFORE  # The loop's test, which each iteration starts with.
    # A statement that the tracer or a rewrite has added borrows the place of the block that it serves.
    return keyword in (None, type(node).__name__.lower())


def _frames(tracer: Tracer) -> list[dict[str, object]]:
    frames = [_outer_constants(frame) for frame in tracer.frames]
    for slot, value in list(tracer.emitter.state.items()):
        if isinstance(slot, Local) and 1 <= slot.depth <= len(frames):
            frames[slot.depth - 1][slot.name] = shown(tracer.emitter, value)
    return frames[::-1]


def _outer_constants(frame: CallFrame) -> dict[str, object]:
    """The numbers that a function takes from around it, as they were when it was traced."""
    names = (name for name, _ in access_paths(frame.source.node, False) if name in frame.outer_names)
    return {name: value for name in names if isinstance(value := frame.outer_names[name], int | float | str)}


def shown(emitter: Emitter, value: Value) -> object:
    """A value of the tracer as one of `ir.Scopes`."""
    if isinstance(value, Unmerged):
        return ir.Absent(f"depending on the path that led here, it is {value.found}")
    if isinstance(value, RuntimeValue):
        return value.shown(emitter)
    if type(value) is not tuple:
        return value
    if len(value) > _LONGEST_TUPLE and any(isinstance(part, ir.Expr | RuntimeValue) for part in value):
        return ir.Absent(f"a sequence of {len(value)}")
    return tuple(shown(emitter, part) for part in value)
