"""Executes statements. Each function says whether control can go on to the next statement."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Sequence

from npu_core import ir
from npu_core.errors import NpuError
from npu_pypto import limits
from npu_pypto.errors import ParserSyntaxError, ParserTypeError, SectionError
from npu_pypto.tracing import calls, expressions
from npu_pypto.tracing.expressions import condition, evaluate
from npu_pypto.tracing.loops import leave_body, trace_loop
from npu_pypto.tracing.tracer import Tracer
from npu_pypto.values import scalars
from npu_pypto.values.base import Bundle, Value, describe, is_scalar
from npu_pypto.values.control import Range, Section
from npu_pypto.values.datatypes import DataType, to_ir
from npu_pypto.values.sizes import checked_size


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
                tracer.watcher(tracer, node)
            if not _execute(node, tracer):
                return False
        except NpuError as error:
            error.at(location)
            raise
    return True


@functools.singledispatch
def _execute(node: ast.stmt, tracer: Tracer) -> bool:
    raise ParserSyntaxError(
        f"kernels cannot use this kind of statement ({type(node).__name__})",
        hint="they have assignments, calls, if, for, while, with, break, continue, return, assert and pass",
    )


@_execute.register
def _pass(node: ast.Pass, tracer: Tracer) -> bool:
    return True


@_execute.register
def _expression(node: ast.Expr, tracer: Tracer) -> bool:
    if isinstance(node.value, ast.Call):
        calls.call(tracer, node.value)
    else:
        evaluate(tracer, node.value)
    return True


@_execute.register
def _assignment(node: ast.Assign, tracer: Tracer) -> bool:
    first = node.targets[0]
    tracer.frame.assignment = node.value, first.elts if isinstance(first, ast.Tuple) else [first]
    value = _named(tracer, first, node.value)
    for target in node.targets:
        _assign(tracer, target, value)
    return True


@_execute.register
def _annotated(node: ast.AnnAssign, tracer: Tracer) -> bool:
    if node.value is not None:
        value = _named(tracer, node.target, node.value)
        if is_scalar(value) and isinstance(dtype := evaluate(tracer, node.annotation), DataType):
            value = scalars.convert(value, to_ir(dtype))
        _assign(tracer, node.target, value)
    return True


@_execute.register
def _augmented(node: ast.AugAssign, tracer: Tracer) -> bool:
    def updated(old: Value) -> Value:
        return expressions.arithmetic(tracer, node.op, old, evaluate(tracer, node.value))

    target = node.target
    if isinstance(target, ast.Name):
        tracer.bind(target.id, updated(tracer.lookup(target.id)))
    elif isinstance(target, ast.Attribute):
        owner = _changeable(tracer, target.value)
        owner.set_attribute(tracer.emitter, target.attr, updated(owner.attribute(tracer.emitter, target.attr)))
    else:
        owner, index = _changeable(tracer, target.value), evaluate(tracer, target.slice)
        owner.set_item(tracer.emitter, index, updated(owner.item(tracer.emitter, index)))
    return True


def _named(tracer: Tracer, target: ast.expr, node: ast.expr) -> Value:
    """Evaluate the right side of an assignment. What it makes is named after the left side, for messages."""
    match target, node:
        case ast.Name(id=name), _:
            tracer.emitter.target = name
        case ast.Tuple(elts=names), ast.Tuple(elts=parts) if len(names) == len(parts):
            if not any(isinstance(part, ast.Starred) for part in parts):
                values = tuple(_named(tracer, name, part) for name, part in zip(names, parts, strict=True))
                checked_size(values)
                return values
    return evaluate(tracer, node)


def _assign(tracer: Tracer, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name(id=name):
            tracer.bind(name, value)
        case ast.Attribute(value=owner, attr=name):
            _changeable(tracer, owner).set_attribute(tracer.emitter, name, value)
        case ast.Subscript(value=owner, slice=index):
            _changeable(tracer, owner).set_item(tracer.emitter, evaluate(tracer, index), value)
        case ast.Tuple(elts=targets) | ast.List(elts=targets):
            values = expressions.elements(tracer, value)
            if len(values) != len(targets):
                raise ParserTypeError(
                    f"{len(values)} values cannot be unpacked into {len(targets)} names", hint="give each value a name"
                )
            for part, element in zip(targets, values, strict=True):
                _assign(tracer, part, element)
        case _:
            raise ParserSyntaxError("kernels cannot assign to a starred name", hint="give each value a name")


def _changeable(tracer: Tracer, node: ast.expr) -> Bundle:
    owner = evaluate(tracer, node)
    if not isinstance(owner, Bundle):
        raise ParserTypeError(
            f"{describe(owner)} cannot be changed in a kernel", hint="keep values and lists that change in a pl.struct"
        )
    return owner


@_execute.register
def _assertion(node: ast.Assert, tracer: Tracer) -> bool:
    if not scalars.constant(condition(tracer, node.test), "the condition of `assert` (unlike that of pl.pto_assert)"):
        reason = evaluate(tracer, node.msg) if node.msg else ast.unparse(node.test)
        raise ParserTypeError(f"assertion failed: {reason}", hint="`assert` is checked when the kernel is compiled")
    return True


@_execute.register
def _if(node: ast.If, tracer: Tracer) -> bool:
    test = condition(tracer, node.test)
    if (known := ir.static(test)) is not None:
        return execute_all(tracer, node.body if known else node.orelse)
    return tracer.branch(test, [lambda: execute_all(tracer, node.body), lambda: execute_all(tracer, node.orelse)])


@_execute.register
def _for(node: ast.For, tracer: Tracer) -> bool:
    span = evaluate(tracer, node.iter)
    if isinstance(span, range):
        span = Range.of(span.start, span.stop, span.step)
    if not isinstance(span, Range) or not isinstance(node.target, ast.Name) or node.orelse:
        raise ParserSyntaxError(
            "a `for` loop has the form `for name in pl.range(...)`, with no `else`",
            hint="count with pl.range, and index the sequence with the counter",
        )
    name, location = node.target.id, tracer.locate(node)
    counter = tracer.emitter.var(name)

    def turn() -> bool:
        tracer.bind(name, counter)
        return execute_all(tracer, node.body)

    with tracer.never_run() if span.is_empty else contextlib.nullcontext():
        trace_loop(
            tracer, node, turn, lambda body: ir.For(counter, span.start, span.stop, span.step, body, location=location)
        )
    return True


@_execute.register
def _while(node: ast.While, tracer: Tracer) -> bool:
    if node.orelse:
        raise ParserSyntaxError("a loop in a kernel has no `else`", hint="set a flag before `break`, and test it")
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
        calls.leave(tracer, value)
    elif value is None:
        tracer.emitter.builder.body.append(ir.Return(location=tracer.locate(node)))
    else:
        raise ParserSyntaxError("a kernel cannot return a value", hint="store results in a tensor parameter")
    return False


@_execute.register
def _with(node: ast.With, tracer: Tracer) -> bool:
    section = evaluate(tracer, node.items[0].context_expr)
    if not isinstance(section, Section) or len(node.items) > 1 or node.items[0].optional_vars:
        raise ParserSyntaxError(
            "`with` takes one section and nothing else", hint="write `with pl.section_vector():` or `pl.section_cube()`"
        )
    tracer.sections.add(section.unit)
    if section.unit is tracer.emitter.unit:
        outer, tracer.inside_section = tracer.inside_section, True
        goes_on = execute_all(tracer, node.body)
        tracer.inside_section = outer
        return goes_on
    if tracer.inside_section:
        raise SectionError(
            f"a {section.unit} section inside a {tracer.emitter.unit} section would never run",
            hint="put the two sections one after the other",
        )
    return True
