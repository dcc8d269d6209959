"""Calls: the language lowers its intrinsics, helpers are inlined, and the rest is computed at compile time."""

from __future__ import annotations

import ast
import functools
import inspect
from types import FunctionType, MethodType

from npu_core import ir
from npu_core.tracing import marks
from npu_core.tracing.constants import in_python
from npu_core.tracing.emitter import Local
from npu_core.tracing.joins import Join
from npu_core.tracing.language import Call, bind
from npu_core.tracing.refusals import Reason, TraceError
from npu_core.tracing.tracer import CallFrame, Tracer
from npu_core.tracing.values import RuntimeValue, Value, as_value, is_constant

_MAX_DEPTH = 32


def unbound(tracer: Tracer, callee: Value) -> tuple[Value, tuple[Value, ...], dict[str, Value]]:
    """The function inside a partial or a bound method, with the arguments that those hold."""
    if isinstance(callee, functools.partial):
        function, args, kwargs = unbound(tracer, callee.func)
        keywords = {name: as_value(value) for name, value in callee.keywords.items()}
        return function, (*args, *as_value(callee.args)), kwargs | keywords
    if isinstance(callee, MethodType) and (
        isinstance(callee.__self__, RuntimeValue) or _is_helper(tracer, callee.__func__)
    ):
        function, args, kwargs = unbound(tracer, callee.__func__)
        return function, (*args, callee.__self__), kwargs
    return callee, (), {}


def call_python(tracer: Tracer, callee: Value, call: Call) -> Value:
    """Call what is no intrinsic of the language."""
    language, args, kwargs = tracer.language, call.args, call.kwargs
    if not callable(callee):
        raise TraceError(Reason.NOT_CALLABLE, f"{language.describe(callee)} cannot be called", "call a function")
    is_helper = functools.partial(_is_helper, tracer)
    if is_helper(helper := inspect.unwrap(callee, stop=is_helper)):
        return inline(tracer, call.node, helper, args, kwargs)
    if callee is breakpoint:
        marks.mark_stop(tracer)
        return None
    if callee is len and len(args) == 1 and isinstance(args[0], tuple | RuntimeValue):
        return len(args[0] if isinstance(args[0], tuple) else args[0].items(tracer.emitter))
    if is_constant((*args, *kwargs.values())):
        return as_value(in_python(callee, *args, **kwargs))
    for builtin, at_run_time in language.builtins.items():
        if builtin is callee and not kwargs:
            call.bind(inspect.signature(at_run_time))
            return at_run_time(*args)
    raise TraceError(
        Reason.RUN_TIME_PRINT if callee is print else Reason.RUN_TIME_ARGUMENT,
        f"`{ast.unparse(call.node.func)}` is computed at compile time, and cannot take run-time values",
        "on run-time values, use operators and the functions of the language",
    )


def _is_helper(tracer: Tracer, function: object) -> bool:
    """Whether this is a function that the user wrote."""
    if not isinstance(function, FunctionType):
        return False
    return str(function.__globals__.get("__name__")).partition(".")[0] not in tracer.language.libraries


def inline(
    tracer: Tracer, node: ast.Call, function: FunctionType, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> Value:
    """Trace the body of a helper in place of its call, and give its result."""
    if len(tracer.frames) > _MAX_DEPTH:
        raise TraceError(
            Reason.SYNTAX,
            f"calls of `{function.__name__}` nest more than {_MAX_DEPTH} deep",
            "helpers are inlined, so a recursion has to end at compile time: use a loop",
        )
    # A helper that comes in an argument or a container is known only now.
    if not tracer.has_met(function) and marks.needs_marks(function, tracer.language.libraries):
        tracer.emitter.marks_lines = True
    helper = tracer.helper(function)
    bound = bind(helper.signature, node, args, kwargs)
    bound.apply_defaults()
    emitter, builder = tracer.emitter, tracer.emitter.builder
    returned, target = emitter.var("returned", ir.DType.BOOL), emitter.target
    nesting = tracer.frame.outer_nesting + tracer.frame.nesting
    frame = CallFrame(
        helper.source, helper.outer_names, builder.location, target, returned=returned, outer_nesting=nesting
    )
    tracer.frames.append(frame)
    try:
        for name, value in bound.arguments.items():
            tracer.bind(name, as_value(value))
        facts, start = dict(emitter.facts), len(builder.body)
        if tracer.execute(tracer, frame.source.body):
            leave(tracer, None)
        result, depth = _result_slot(tracer), len(tracer.frames)
    finally:  # As an error passes through the caller, its nodes are looked up in the caller's file.
        tracer.frames.pop()
    builder.location, emitter.target = frame.caller, target

    for edge in frame.returns:
        for slot in [slot for slot in edge.state if isinstance(slot, Local) and slot.depth == depth]:
            del edge.state[slot]
    if frame.returns_early:
        # The IR has no jumps, so the body runs in a loop of one iteration that each `return` breaks out of.
        builder.body[start:] = [
            ir.Assign(returned, ir.as_expr(False), location=frame.caller),
            ir.While(ir.as_expr(True), (*builder.body[start:], ir.Break()), location=frame.caller),
        ]
        emitter.facts = facts
    if frame.returns:
        emitter.state = Join(tracer.language).merge(frame.returns)
    return emitter.state.pop(result, None)


def leave(tracer: Tracer, value: Value) -> None:
    """Return from the helper that is being inlined."""
    emitter, frame = tracer.emitter, tracer.frame
    assert frame.returned is not None
    edge = emitter.edge()
    edge.state[_result_slot(tracer)] = value
    frame.returns.append(edge)
    if frame.loops:
        emitter.builder.assign(frame.returned, True)
    if frame.nesting:
        frame.returns_early = True
        emitter.builder.body.append(ir.Break(location=emitter.builder.location))


def _result_slot(tracer: Tracer) -> Local:
    return Local(0, f"{tracer.frame.source.function.__name__.strip('<>')}_result")
