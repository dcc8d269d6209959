"""Traces a kernel's statements. Each function says whether control can go on to the next statement."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from npu_core import ir
from npu_core.errors import NpuError
from npu_core.ops.breakpoints import MarkKind
from npu_core.tracing import calls, expressions, limits, marks
from npu_core.tracing.expressions import condition, evaluate
from npu_core.tracing.language import CountedLoop, Language
from npu_core.tracing.loops import leave_body, trace_loop
from npu_core.tracing.refusals import Reason, TraceError
from npu_core.tracing.source import Definition
from npu_core.tracing.tracer import CallFrame, Tracer, Watcher
from npu_core.tracing.values import RuntimeValue, Value, checked_size


def trace(
    language: Language,
    source: Definition,
    outer_names: Mapping[str, Value],
    arguments: Iterable[tuple[str, Value]],
    watcher: Watcher | None = None,
) -> None:
    """Trace a kernel into the builder of the language's emitter. `emitter.flattened` makes a block of its body."""
    limits.SOURCE_CHARACTERS.check(source.character_count)
    tracer = Tracer(language, CallFrame(source, outer_names), execute_all, watcher)
    tracer.emitter.marks_lines = marks.needs_marks(source.function, language.libraries)
    for name, value in arguments:
        tracer.bind(name, value)
    execute_all(tracer, source.body)


def execute_all(tracer: Tracer, body: Sequence[ast.stmt]) -> bool:
    emitter = tracer.emitter
    for node in body:
        emitter.builder.location, emitter.target = tracer.locate(node), "value"
        location = emitter.builder.location
        tracer.statements_traced += 1
        try:
            limits.STATEMENTS.check(tracer.statements_traced)
            limits.BLOCK_DEPTH.check(tracer.frame.outer_nesting + tracer.frame.nesting)
            if tracer.watcher and len(tracer.frames) == 1:
                tracer.watcher(node, tracer.frame.nesting)
            tracer.language.note_syntax(node)
            if emitter.marks_lines:
                marks.mark_statement(tracer, MarkKind.BEFORE, node)
            if not _execute(node, tracer):
                return False
            if emitter.marks_lines:
                marks.mark_statement(tracer, MarkKind.AFTER, node)
        except TraceError as refusal:
            raise tracer.language.error(refusal).at(location) from None
        except NpuError as error:
            error.at(location)
            raise
    return True


@functools.singledispatch
def _execute(node: ast.stmt, tracer: Tracer) -> bool:
    raise TraceError(
        Reason.SYNTAX,
        f"kernels cannot use this kind of statement ({type(node).__name__})",
        "they have assignments, calls, if, for, while, with, break, continue, return, assert and pass",
    )


@_execute.register
def _pass(node: ast.Pass, tracer: Tracer) -> bool:
    return True


@_execute.register
def _expression(node: ast.Expr, tracer: Tracer) -> bool:
    if isinstance(node.value, ast.Call):
        expressions.call(tracer, node.value)
    else:
        evaluate(tracer, node.value)
    return True


@_execute.register
def _assignment(node: ast.Assign, tracer: Tracer) -> bool:
    first = node.targets[0]
    tracer.frame.assignment = node.value, first.elts if isinstance(first, ast.Tuple) else [first]
    value = tracer.language.assigned(_evaluate_for(tracer, first, node.value))
    for target in node.targets:
        _assign(tracer, target, value)
    return True


@_execute.register
def _annotated(node: ast.AnnAssign, tracer: Tracer) -> bool:
    if node.value is not None:
        value = _evaluate_for(tracer, node.target, node.value)
        _assign(tracer, node.target, tracer.language.assigned(value, lambda: evaluate(tracer, node.annotation)))
    return True


@_execute.register
def _augmented(node: ast.AugAssign, tracer: Tracer) -> bool:
    def updated(old: Value) -> Value:
        new = expressions.operate(tracer, node.op, old, evaluate(tracer, node.value))
        if tracer.language.is_statically_typed and isinstance(node.target, ast.Name):
            tracer.emitter.target = node.target.id
        return tracer.language.assigned(new)

    target = node.target
    if isinstance(target, ast.Name):
        tracer.bind(target.id, updated(tracer.lookup(target.id)))
    elif isinstance(target, ast.Attribute):
        owner = _mutable(tracer, target.value)
        owner.set_attribute(tracer.emitter, target.attr, updated(owner.attribute(tracer.emitter, target.attr)))
    else:
        owner, index = _mutable(tracer, target.value), evaluate(tracer, target.slice)
        owner.set_item(tracer.emitter, index, updated(owner.item(tracer.emitter, index)))
    return True


def _evaluate_for(tracer: Tracer, target: ast.expr, node: ast.expr) -> Value:
    """Evaluate the right side of an assignment. What it makes is named after the left side, for messages."""
    match target, node:
        case ast.Name(id=name), _:
            tracer.emitter.target = name
        case ast.Tuple(elts=names), ast.Tuple(elts=parts) if len(names) == len(parts):
            if not any(isinstance(part, ast.Starred) for part in parts):
                values = tuple(_evaluate_for(tracer, name, part) for name, part in zip(names, parts, strict=True))
                checked_size(values)
                return values
    return evaluate(tracer, node)


def _assign(tracer: Tracer, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name(id=name):
            tracer.bind(name, value)
        case ast.Attribute(value=owner, attr=name):
            _mutable(tracer, owner).set_attribute(tracer.emitter, name, value)
        case ast.Subscript(value=owner, slice=index):
            _mutable(tracer, owner).set_item(tracer.emitter, evaluate(tracer, index), value)
        case ast.Tuple(elts=targets) | ast.List(elts=targets):
            values = tracer.language.unpacked(expressions.elements(tracer, value), len(targets))
            if len(values) != len(targets):
                raise TraceError(
                    Reason.TYPE,
                    f"{len(values)} values cannot be unpacked into {len(targets)} names",
                    "give each value a name",
                )
            for part, element in zip(targets, values, strict=True):
                _assign(tracer, part, element)
        case _:
            raise TraceError(Reason.SYNTAX, "kernels cannot assign to a starred name", "give each value a name")


def _mutable(tracer: Tracer, node: ast.expr) -> RuntimeValue[Any]:
    owner = evaluate(tracer, node)
    if not isinstance(owner, RuntimeValue):
        message = f"{tracer.language.describe(owner)} cannot be changed in a kernel"
        raise TraceError(Reason.IMMUTABLE, message, "assign a new value to the name")
    return owner


@_execute.register
def _assertion(node: ast.Assert, tracer: Tracer) -> bool:
    if tracer.language.trace_assert(lambda: evaluate(tracer, node.test), ast.unparse(node.test)):
        return True
    test = condition(tracer, node.test)
    if (known := ir.static(test)) is None:
        tracer.language.assert_at_run_time(test, ast.unparse(node.test))
    elif not known:
        reason = evaluate(tracer, node.msg) if node.msg else ast.unparse(node.test)
        raise TraceError(Reason.TYPE, f"assertion failed: {reason}", "`assert` is checked when the kernel is compiled")
    return True


@_execute.register
def _if(node: ast.If, tracer: Tracer) -> bool:
    test = condition(tracer, node.test)
    if (known := ir.static(test)) is not None:
        return execute_all(tracer, node.body if known else node.orelse)
    return tracer.branch(test, [lambda: execute_all(tracer, node.body), lambda: execute_all(tracer, node.orelse)])


@_execute.register
def _for(node: ast.For, tracer: Tracer) -> bool:
    span = tracer.language.iterate(evaluate(tracer, node.iter))
    if span is None or not isinstance(node.target, ast.Name) or node.orelse:
        raise TraceError(
            Reason.FOR,
            "a `for` loop has the form `for name in range(...)`, with no `else`",
            "count with a range, and index the sequence with the counter",
        )
    name, location = node.target.id, tracer.locate(node)
    if not isinstance(span, CountedLoop):
        return _unroll(tracer, name, span, node.body)
    counter = tracer.emitter.var(name)

    def iteration() -> bool:
        tracer.bind(name, tracer.language.counter(counter, span))
        return execute_all(tracer, node.body)

    with tracer.never_run() if span.is_empty else contextlib.nullcontext():
        trace_loop(
            tracer,
            node,
            iteration,
            lambda body: ir.For(counter, span.start, span.stop, span.step, body, location=location),
        )
    return True


def _unroll(tracer: Tracer, name: str, items: tuple[Value, ...], body: list[ast.stmt]) -> bool:
    for jump in _jumps(body):
        message = "an unrolled loop has no `break` or `continue`"
        raise TraceError(Reason.SYNTAX, message, "use an `if`, or a run-time loop").at(tracer.locate(jump))
    for item in items:
        tracer.bind(name, item)
        if not execute_all(tracer, body):
            return False
    return True


def _jumps(nodes: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """Each `break` and `continue` that does not belong to a loop among `nodes`."""
    for node in nodes:
        if isinstance(node, ast.Break | ast.Continue):
            yield node
        elif isinstance(node, ast.If | ast.With):
            yield from _jumps(ast.iter_child_nodes(node))


@_execute.register
def _while(node: ast.While, tracer: Tracer) -> bool:
    if node.orelse:
        raise TraceError(Reason.SYNTAX, "a loop in a kernel has no `else`", "set a flag before `break`, and test it")
    location = tracer.locate(node)
    # As a test inside the loop, the condition can be any expression, calls of helpers included.
    test = ast.copy_location(ast.If(node.test, [], [ast.copy_location(ast.Break(), node)]), node)
    ways_out = trace_loop(
        tracer,
        node,
        lambda: execute_all(tracer, [test, *node.body]),
        lambda body: ir.While(ir.as_expr(True), body, location=location),
    )
    return ways_out > 0


@_execute.register
def _jump(node: ast.Break | ast.Continue, tracer: Tracer) -> bool:
    leave_body(tracer, breaks=isinstance(node, ast.Break))
    return False


@_execute.register
def _return(node: ast.Return, tracer: Tracer) -> bool:
    tracer.emitter.target = tracer.frame.target
    value = evaluate(tracer, node.value) if node.value else None
    if len(tracer.frames) > 1:
        calls.leave(tracer, tracer.language.stored(value))
    elif value is None:
        tracer.emitter.builder.body.append(ir.Return(location=tracer.locate(node)))
    else:
        raise TraceError(Reason.SYNTAX, "a kernel cannot return a value", "store results in a tensor parameter")
    return False


@_execute.register
def _with(node: ast.With, tracer: Tracer) -> bool:
    value = evaluate(tracer, node.items[0].context_expr)
    if len(node.items) > 1 or node.items[0].optional_vars:
        raise TraceError(Reason.WITH, "`with` takes one value, and no `as`", "write one `with` for each value")
    return tracer.language.trace_with(value, functools.partial(execute_all, tracer, node.body))
