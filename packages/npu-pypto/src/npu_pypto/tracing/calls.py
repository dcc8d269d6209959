"""Calls: `pl.*` functions are lowered, helpers are inlined, and the rest is computed at compile time."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import Any

from npu_core import ir
from npu_pypto.errors import ArgumentError, NotConstantError, ParserSyntaxError, ParserTypeError
from npu_pypto.tracing.emitter import Local
from npu_pypto.tracing.joins import Join
from npu_pypto.tracing.source import adopt
from npu_pypto.tracing.tracer import Frame, Tracer
from npu_pypto.values import scalars
from npu_pypto.values.base import Bundle, Value, describe, is_constant
from npu_pypto.values.control import Inlined, Lowering, Range, Unavailable

_MAX_DEPTH = 32
_LIBRARIES = sys.stdlib_module_names | {"numpy", "torch", "npu_core", "npu_pypto"}


def call(tracer: Tracer, node: ast.Call) -> Value:
    from npu_pypto.tracing.expressions import evaluate, evaluate_all

    callee = evaluate(tracer, node.func)
    if isinstance(callee, Unavailable):
        callee.refuse()
    args = evaluate_all(tracer, node.args)
    kwargs: dict[str, Value] = {}
    for keyword in node.keywords:
        # What a call makes for a field, as in `pl.make_tuple(keys=...)`, is named after that field.
        target = tracer.emitter.target
        tracer.emitter.target = keyword.arg if keyword.arg and isinstance(keyword.value, ast.Call) else target
        value = evaluate(tracer, keyword.value)
        tracer.emitter.target = target
        if keyword.arg is None and not isinstance(value, Mapping):
            raise ParserTypeError(f"`**` needs a dict, not {describe(value)}", hint="name each argument")
        kwargs |= {keyword.arg: value} if keyword.arg else {name: adopt(part) for name, part in value.items()}

    builder = tracer.emitter.builder
    outer, builder.location = builder.location, tracer.locate(node)
    try:
        return _apply(tracer, node, callee, args, kwargs)
    finally:
        builder.location = outer


def _apply(tracer: Tracer, node: ast.Call, callee: Value, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
    if isinstance(callee, functools.partial):
        keywords = {name: adopt(value) for name, value in callee.keywords.items()}
        return _apply(tracer, node, callee.func, (*adopt(callee.args), *args), keywords | kwargs)
    if isinstance(callee, MethodType) and (isinstance(callee.__self__, Bundle) or _is_users(callee.__func__)):
        return _apply(tracer, node, callee.__func__, (callee.__self__, *args), kwargs)
    if isinstance(lowering := getattr(callee, "lowering", None), Lowering):
        _bind(lowering.signature, node, args, kwargs)
        places = {name: at for at, name in enumerate(lowering.signature.parameters)}
        in_order = sorted(node.keywords, key=lambda keyword: places.get(keyword.arg or "", len(places)))
        tracer.emitter.argument_nodes = (*node.args, *(keyword.value for keyword in in_order))
        tracer.emitter.replaced = tracer.replaced_by(node)
        result = lowering.function(tracer.emitter, *args, **kwargs)
        if isinstance(result, Inlined):
            return result.around(functools.partial(_inline, tracer, node, result.function, result.args, result.kwargs))
        region = tracer.emitter.region
        return region.assigned(tracer.emitter, result) if region and tracer.emitter.replaced else result
    if not callable(callee):
        raise ParserTypeError(f"{describe(callee)} cannot be called", hint="call a `pl.*` function or a helper")
    if _is_users(helper := inspect.unwrap(callee, stop=_is_users)):
        return _inline(tracer, node, helper, args, kwargs)
    if callee is len and len(args) == 1 and isinstance(args[0], tuple | Bundle):
        return len(args[0] if isinstance(args[0], tuple) else args[0].items(tracer.emitter))
    if is_constant((*args, *kwargs.values())):
        return adopt(scalars.in_python(callee, *args, **kwargs))
    if callee not in _AT_RUN_TIME or kwargs:
        raise NotConstantError(
            f"`{ast.unparse(node.func)}` is computed at compile time, and cannot take run-time values",
            hint="a kernel prints with pl.printf and pl.dump_data"
            if callee is print
            else "on run-time scalars, use operators, min, max, abs, int, float and bool",
        )
    _bind(inspect.signature(_AT_RUN_TIME[callee]), node, args, kwargs)
    return _AT_RUN_TIME[callee](*args)


def _extreme(op: str) -> Callable[..., Value]:
    def fold(first: Value, *others: Value) -> Value:
        values = first if isinstance(first, tuple) and not others else (first, *others)
        return functools.reduce(functools.partial(scalars.binary, op), values)

    return fold


_AT_RUN_TIME: dict[Any, Callable[..., Value]] = {
    min: _extreme("min"),
    max: _extreme("max"),
    abs: lambda value: ir.apply("abs", scalars.typed(value)),
    int: lambda value: scalars.convert(value, ir.INDEX),
    float: lambda value: scalars.convert(value, ir.DType.F32),
    bool: scalars.truth_of,
    range: Range.of,
}


def _is_users(function: object) -> bool:
    """Whether this is a function that the user wrote."""
    if not isinstance(function, FunctionType):
        return False
    return str(function.__globals__.get("__name__")).partition(".")[0] not in _LIBRARIES


def _bind(
    signature: inspect.Signature, node: ast.Call, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> inspect.BoundArguments:
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as error:
        name = ast.unparse(node.func)
        plain = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        raise ArgumentError(f"{name}(): {error}", hint=f"the form is {name}{inspect.Signature(plain)}") from None


def _inline(
    tracer: Tracer, node: ast.Call, function: FunctionType, args: tuple[Value, ...], kwargs: dict[str, Value]
) -> Value:
    from npu_pypto.tracing.statements import execute_all

    if len(tracer.frames) > _MAX_DEPTH:
        raise ParserSyntaxError(
            f"calls of `{function.__name__}` nest more than {_MAX_DEPTH} deep",
            hint="helpers are inlined, so a recursion has to end at compile time: use a loop",
        )
    helper = tracer.helper(function)
    bound = _bind(helper.signature, node, args, kwargs)
    bound.apply_defaults()
    emitter, builder = tracer.emitter, tracer.emitter.builder
    returned, target = emitter.var("returned", ir.DType.BOOL), emitter.target
    nesting = tracer.frame.outer_nesting + tracer.frame.nesting
    frame = Frame(helper.source, helper.outer_names, builder.location, target, returned=returned, outer_nesting=nesting)
    tracer.frames.append(frame)
    for name, value in bound.arguments.items():
        tracer.bind(name, adopt(value))
    facts, start = dict(emitter.facts), len(builder.body)
    if execute_all(tracer, frame.source.body):
        leave(tracer, None)
    result, depth = _result_slot(tracer), len(tracer.frames)
    tracer.frames.pop()
    builder.location, emitter.target = frame.caller, target

    for edge in frame.returns:
        for slot in [slot for slot in edge.state if isinstance(slot, Local) and slot.depth == depth]:
            del edge.state[slot]
    if frame.returns_early:
        # The IR has no jumps, so the body runs in a loop of one turn that each `return` breaks out of.
        builder.body[start:] = [
            ir.Assign(returned, ir.as_expr(False), location=frame.caller),
            ir.While(ir.as_expr(True), (*builder.body[start:], ir.Break()), location=frame.caller),
        ]
        emitter.facts = facts
    if frame.returns:
        emitter.state = Join(emitter).merge(frame.returns)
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
