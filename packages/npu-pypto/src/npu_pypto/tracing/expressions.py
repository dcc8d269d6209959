"""Evaluates expressions."""

from __future__ import annotations

import ast
import difflib
import functools
import operator
from collections.abc import Callable, Sequence

from npu_core import ir
from npu_core.errors import NpuError
from npu_pypto import limits
from npu_pypto.errors import NotConstantError, ParserSyntaxError, ParserTypeError, UndefinedVariableError
from npu_pypto.tracing import calls
from npu_pypto.tracing.emitter import Local
from npu_pypto.tracing.metering import evaluate_in_python
from npu_pypto.tracing.source import adopt, assigned_names
from npu_pypto.tracing.tracer import Tracer, usable
from npu_pypto.values import scalars
from npu_pypto.values.base import Bundle, Value, describe, is_constant, is_scalar
from npu_pypto.values.control import Range
from npu_pypto.values.places import checked_index, choose
from npu_pypto.values.sizes import checked_size

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "shr",
    ast.Pow: "pow",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_CHOICE = Local(0, "choice")


def evaluate(tracer: Tracer, node: ast.expr) -> Value:
    frame = tracer.frame
    frame.expression_depth += 1
    try:
        limits.EXPRESSION_DEPTH.check(frame.expression_depth)
        value = _evaluate(node, tracer)
        if not isinstance(node, ast.Name | ast.Constant | ast.Attribute):
            checked_size(value)
    except NpuError as error:
        error.at(tracer.locate(node))
        raise
    finally:
        frame.expression_depth -= 1
    if isinstance(value, ir.Const) and value.dtype in (ir.INDEX, ir.DType.BOOL):
        return value.value
    return value


def evaluate_all(tracer: Tracer, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
    """The values of a list of expressions, with starred ones spread out."""
    values: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += elements(tracer, evaluate(tracer, node.value))
            limits.ELEMENTS.check(len(values))
        else:
            values.append(evaluate(tracer, node))
    return tuple(values)


def condition(tracer: Tracer, node: ast.expr) -> ir.Expr:
    return scalars.truth_of(evaluate(tracer, node))


def elements(tracer: Tracer, value: Value) -> tuple[Value, ...]:
    if isinstance(value, Bundle):
        return value.items(tracer.emitter)
    if isinstance(value, ir.Expr):
        raise ParserTypeError(f"{describe(value)} is not a sequence", hint="use a tuple or a list here")
    found: tuple[Value, ...] = adopt(scalars.in_python(limits.ELEMENTS.spread, value))
    return found


def arithmetic(tracer: Tracer, op: ast.AST, left: Value, right: Value) -> Value:
    name = OPERATORS.get(type(op))
    if name is None:
        raise ParserSyntaxError("kernels have no `@` operator", hint="use pl.matmul")
    if name == "add" and isinstance(left, Bundle):
        return left.plus(tracer.emitter, right)
    if name in ("add", "mul") and isinstance(left, tuple) and not isinstance(right, ir.Expr):
        return scalars.in_python(getattr(operator, name), left, right)
    return scalars.binary(name, left, right)


def attribute(tracer: Tracer, owner: Value, name: str, written: ast.expr) -> Value:
    if isinstance(owner, Bundle):
        return owner.attribute(tracer.emitter, name)
    if isinstance(owner, ir.Expr):
        raise UndefinedVariableError(f"a scalar has no attribute `{name}`", hint="check which value this is")
    try:
        return adopt(getattr(owner, name))
    except AttributeError:
        close = difflib.get_close_matches(name, dir(owner), n=1)
        raise UndefinedVariableError(
            f"`{ast.unparse(written)}` has no attribute `{name}`",
            hint=f"is it `{close[0]}`?" if close else "check the spelling",
        ) from None


def item(tracer: Tracer, owner: Value, index: Value) -> Value:
    if isinstance(owner, Bundle):
        return owner.item(tracer.emitter, index)
    if isinstance(owner, tuple) and is_scalar(index):
        from_end = isinstance(index, int) and -len(owner) <= index < 0
        position = checked_index(tracer.emitter, index + len(owner) if from_end else index, len(owner), "a sequence")
        return choose(tracer.emitter, position, elements(tracer, owner) if type(owner) is not tuple else owner)
    if isinstance(owner, ir.Expr) or not is_constant(index):
        raise ParserTypeError(
            f"{describe(owner)} cannot be indexed by {describe(index)}",
            hint="run-time indices work on tuples, lists, tiles, tile groups and tensors",
        )
    return adopt(scalars.in_python(operator.getitem, owner, index))


@functools.singledispatch
def _evaluate(node: ast.expr, tracer: Tracer) -> Value:
    if not isinstance(node, ast.ListComp | ast.GeneratorExp | ast.DictComp | ast.Dict | ast.Set | ast.JoinedStr):
        raise ParserSyntaxError(
            f"kernels cannot use this kind of expression ({type(node).__name__})",
            hint="write it with assignments, `if` and helper functions",
        )
    # These have no run-time form, so Python itself evaluates them.
    free = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} - assigned_names(node)
    names = {name: tracer.lookup(name) for name in sorted(free)}
    for name in (name for name, value in names.items() if not is_constant(value)):
        raise NotConstantError(
            f"`{name}` is a run-time value, and this expression is evaluated at compile time",
            hint="comprehensions, dicts, sets and f-strings take constants only",
        )
    value = evaluate_in_python(node, tracer.locate(node).file, names)
    return elements(tracer, value) if isinstance(node, ast.GeneratorExp) else adopt(value)


@_evaluate.register
def _constant(node: ast.Constant, tracer: Tracer) -> Value:
    return node.value


@_evaluate.register
def _name(node: ast.Name, tracer: Tracer) -> Value:
    return tracer.lookup(node.id)


@_evaluate.register
def _sequence(node: ast.Tuple | ast.List, tracer: Tracer) -> Value:
    return evaluate_all(tracer, node.elts)


@_evaluate.register
def _slice(node: ast.Slice, tracer: Tracer) -> Value:
    return slice(*(part and evaluate(tracer, part) for part in (node.lower, node.upper, node.step)))


@_evaluate.register
def _attribute(node: ast.Attribute, tracer: Tracer) -> Value:
    return attribute(tracer, evaluate(tracer, node.value), node.attr, node.value)


@_evaluate.register
def _subscript(node: ast.Subscript, tracer: Tracer) -> Value:
    return item(tracer, evaluate(tracer, node.value), evaluate(tracer, node.slice))


@_evaluate.register
def _call(node: ast.Call, tracer: Tracer) -> Value:
    return usable(calls.call(tracer, node), "the result")


@_evaluate.register
def _binary(node: ast.BinOp, tracer: Tracer) -> Value:
    return arithmetic(tracer, node.op, evaluate(tracer, node.left), evaluate(tracer, node.right))


@_evaluate.register
def _unary(node: ast.UnaryOp, tracer: Tracer) -> Value:
    value = evaluate(tracer, node.operand)
    match node.op:
        case ast.Not():
            return scalars.opposite(scalars.truth_of(value))
        case ast.USub():
            return scalars.negative(value)
        case ast.Invert():
            return scalars.binary("xor", value, -1)
    return value


@_evaluate.register
def _conditional(node: ast.IfExp, tracer: Tracer) -> Value:
    test = condition(tracer, node.test)
    return _either(tracer, test, lambda: evaluate(tracer, node.body), lambda: evaluate(tracer, node.orelse))


@_evaluate.register
def _logical(node: ast.BoolOp, tracer: Tracer) -> Value:
    first, *others = node.values
    rest = others[0] if len(others) == 1 else ast.copy_location(ast.BoolOp(node.op, others), others[0])
    value = evaluate(tracer, first)
    test, stops_at = scalars.truth_of(value), isinstance(node.op, ast.Or)
    if (known := ir.static(test)) is not None:
        return value if bool(known) == stops_at else evaluate(tracer, rest)
    goes_on = scalars.opposite(test) if stops_at else test
    return _either(tracer, goes_on, lambda: condition(tracer, rest), lambda: stops_at)


@_evaluate.register
def _comparison(node: ast.Compare, tracer: Tracer) -> Value:
    def chain(left: Value, position: int) -> Value:
        right = evaluate(tracer, node.comparators[position])
        result = _compare(tracer, node.ops[position], left, right)
        if position + 1 == len(node.ops):
            return result
        return _either(tracer, scalars.truth_of(result), lambda: chain(right, position + 1), lambda: False)

    return chain(evaluate(tracer, node.left), 0)


def _compare(tracer: Tracer, op: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(op, ast.In | ast.NotIn):
        result = _contains(tracer, right, left)
    elif isinstance(op, ast.Is | ast.IsNot):
        result = _identical(tracer, left, right)
    else:
        return arithmetic(tracer, op, left, right)
    return scalars.opposite(scalars.truth_of(result)) if isinstance(op, ast.NotIn | ast.IsNot) else result


def _identical(tracer: Tracer, left: Value, right: Value) -> Value:
    if left is None or right is None:
        other = right if left is None else left
        return other.is_none(tracer.emitter) if isinstance(other, Bundle) else other is None
    if not is_constant((left, right)):
        raise ParserTypeError("`is` compares run-time values only with None", hint="use `==`")
    return left is right


def _contains(tracer: Tracer, container: Value, value: Value) -> Value:
    if is_constant((container, value)):
        return scalars.in_python(operator.contains, container, value)
    if isinstance(container, Range):
        return container.contains(scalars.index(value, "a member of a range"))
    tests = (scalars.truth_of(scalars.binary("eq", value, member)) for member in elements(tracer, container))
    return functools.reduce(lambda found, test: ir.apply("or", found, test), tests, ir.as_expr(False))


def _either(tracer: Tracer, test: ir.Expr, *arms: Callable[[], Value]) -> Value:
    """`arms[0]() if test else arms[1]()`, evaluating only the one that is taken."""
    if (known := ir.static(test)) is not None:
        return arms[0 if known else 1]()
    emitter, values, effects = tracer.emitter, [], []
    before, length = emitter.state, len(emitter.builder.body)

    def trace(arm: Callable[[], Value]) -> bool:
        value = arm()
        values.append(value)
        changed = any(held is not before.get(slot) for slot, held in emitter.state.items())
        effects.append(bool(emitter.builder.body) or changed or not _cannot_fault(value))
        emitter.state[_CHOICE] = value
        return True

    tracer.branch(test, [functools.partial(trace, arm) for arm in arms])
    chosen = usable(emitter.state.pop(_CHOICE), "the value")
    if any(effects):
        return chosen
    del emitter.builder.body[length:]
    dtype = scalars.common_dtype(values)
    taken, other = (ir.cast(scalars.typed(value), dtype) for value in values)
    if dtype.is_bool and (fixed := ir.static(other)) is not None:
        return ir.apply("or", scalars.opposite(test), taken) if fixed else ir.apply("and", test, taken)
    return taken if taken == other else ir.select(test, taken, other)


def _cannot_fault(value: Value) -> bool:
    """Whether a value is a scalar that is safe to compute even where it is not wanted."""
    if not is_scalar(value):
        return False
    divisions = (part for part in ir.find(scalars.typed(value), ir.Apply) if part.op in ("floordiv", "mod"))
    return all(isinstance(division.args[1], ir.Const) for division in divisions)
