"""Evaluates expressions."""

from __future__ import annotations

import ast
import copy
import difflib
import functools
import operator
from collections.abc import Callable, Mapping, Sequence

from npu_core import ir
from npu_core.errors import NpuError
from npu_core.tracing import calls, limits
from npu_core.tracing.constants import OPERATORS, evaluate_in_python, in_python, opposite, truth_of
from npu_core.tracing.emitter import Local
from npu_core.tracing.functions import assigned_names
from npu_core.tracing.language import Call
from npu_core.tracing.refusals import Reason, TraceError
from npu_core.tracing.tracer import Tracer, require_merged
from npu_core.tracing.values import RuntimeValue, Value, as_value, checked_size, is_constant, is_scalar

_OPERATOR_NAMES: dict[type[ast.AST], str] = {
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
    ast.USub: "neg",
    ast.Invert: "invert",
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
    except TraceError as refusal:
        raise tracer.language.error(refusal).at(tracer.locate(node)) from None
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
    return truth_of(evaluate(tracer, node))


def elements(tracer: Tracer, value: Value) -> tuple[Value, ...]:
    if isinstance(value, RuntimeValue):
        return value.items(tracer.emitter)
    if isinstance(value, ir.Expr):
        message = f"{tracer.language.describe(value)} is not a sequence"
        raise TraceError(Reason.TYPE, message, "use a tuple or a list here")
    found: tuple[Value, ...] = as_value(in_python(limits.ELEMENTS.spread, value))
    return found


def operate(tracer: Tracer, op: ast.AST, *operands: Value) -> Value:
    """The result of an operator. Python computes it on constants; else the operands are asked, then the language."""
    if isinstance(op, ast.MatMult):
        raise TraceError(Reason.MATMUL_OPERATOR, "kernels have no `@` operator", "use the language's function for it")
    name = _OPERATOR_NAMES[type(op)]
    is_on_tuple = name in ("add", "mul") and isinstance(operands[0], tuple) and not isinstance(operands[1], ir.Expr)
    if is_on_tuple or is_constant(operands):
        return in_python(OPERATORS[name], *operands)
    for operand in (operand for operand in operands if isinstance(operand, RuntimeValue)):
        if (result := operand.operate(tracer.emitter, name, *operands)) is not NotImplemented:
            return result
    return tracer.language.operate(name, *operands)


def call(tracer: Tracer, node: ast.Call) -> Value:
    """The result of a call. It may be one that a join could not merge, which is no error if nothing uses it."""
    emitter = tracer.emitter
    callee, args, kwargs = calls.unbound(tracer, evaluate(tracer, node.func))
    lower = tracer.language.intrinsic(callee)
    args += evaluate_all(tracer, node.args)
    for keyword in node.keywords:
        # What a call makes for a field, as in `Record(keys=make_keys())`, is named after that field.
        target = emitter.target
        emitter.target = keyword.arg if keyword.arg and isinstance(keyword.value, ast.Call) else target
        value = evaluate(tracer, keyword.value)
        emitter.target = target
        if keyword.arg is None and not isinstance(value, Mapping):
            message = f"`**` needs a dict, not {tracer.language.describe(value)}"
            raise TraceError(Reason.TYPE, message, "name each argument")
        kwargs |= {keyword.arg: value} if keyword.arg else {name: as_value(part) for name, part in value.items()}

    made = Call(node, args, kwargs, tracer.replaced_by(node), functools.partial(calls.inline, tracer, node))
    with tracer.at(node):
        return lower(made) if lower else calls.call_python(tracer, callee, made)


@functools.singledispatch
def _evaluate(node: ast.expr, tracer: Tracer) -> Value:
    if not isinstance(node, ast.ListComp | ast.GeneratorExp | ast.DictComp | ast.Dict | ast.Set | ast.JoinedStr):
        raise TraceError(
            Reason.SYNTAX,
            f"kernels cannot use this kind of expression ({type(node).__name__})",
            "write it with assignments, `if` and helper functions",
        )
    match node:
        case ast.ListComp(element, [ast.comprehension(ast.Name(name), items, [])]) if (
            tracer.language.unrolls_comprehensions
        ):
            if isinstance(sequence := evaluate(tracer, items), tuple):
                return _unrolled(tracer, element, name, elements(tracer, sequence))
    # These have no run-time form, so Python itself evaluates them.
    free = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} - assigned_names(node)
    names = {name: tracer.lookup(name) for name in sorted(free)}
    if isinstance(node, ast.JoinedStr) and not is_constant(tuple(names.values())):
        node, names = _with_fields_evaluated(tracer, node)
    for name in (name for name, value in names.items() if not is_constant(value)):
        raise TraceError(
            Reason.RUN_TIME_OPERAND,
            f"`{name}` is a run-time value, and this expression is evaluated at compile time",
            "comprehensions, dicts, sets and f-strings take constants only",
        )
    value = evaluate_in_python(node, tracer.locate(node).file, names)
    return elements(tracer, value) if isinstance(node, ast.GeneratorExp) else as_value(value)


def _unrolled(tracer: Tracer, element: ast.expr, name: str, items: tuple[Value, ...]) -> tuple[Value, ...]:
    """The values of an expression with a name bound to each item in turn. As in Python, the name is its own."""
    slot = tracer.slot(name)
    outer = {slot: tracer.emitter.state[slot]} if slot in tracer.emitter.state else {}
    values = []
    for item in items:
        tracer.bind(name, item)
        values.append(evaluate(tracer, element))
    tracer.emitter.state.pop(slot, None)
    tracer.emitter.state.update(outer)
    return tuple(values)


def _with_fields_evaluated(tracer: Tracer, text: ast.JoinedStr) -> tuple[ast.JoinedStr, dict[str, Value]]:
    """An f-string whose fields are names, and their values. A field such as `x.shape` is constant though `x` is not."""
    copied, names = copy.deepcopy(text), {}
    for part in [part for part in ast.walk(copied) if isinstance(part, ast.FormattedValue)]:
        name = ast.unparse(part.value)
        names[name], part.value = evaluate(tracer, part.value), ast.Name(name, ast.Load())
    return copied, names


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
    owner = evaluate(tracer, node.value)
    if isinstance(owner, RuntimeValue):
        return owner.attribute(tracer.emitter, node.attr)
    if isinstance(owner, ir.Expr):
        return tracer.language.scalar_attribute(owner, node.attr)
    try:
        return as_value(tracer.language.constant_attribute(owner, node.attr))
    except AttributeError:
        close = difflib.get_close_matches(node.attr, dir(owner), n=1)
        raise TraceError(
            Reason.UNKNOWN_ATTRIBUTE,
            f"`{ast.unparse(node.value)}` has no attribute `{node.attr}`",
            f"is it `{close[0]}`?" if close else "check the spelling",
        ) from None


@_evaluate.register
def _subscript(node: ast.Subscript, tracer: Tracer) -> Value:
    owner, index, language = evaluate(tracer, node.value), evaluate(tracer, node.slice), tracer.language
    if isinstance(owner, RuntimeValue):
        return owner.item(tracer.emitter, index)
    if isinstance(owner, tuple) and is_scalar(index):
        return language.tuple_item(owner if type(owner) is tuple else elements(tracer, owner), index)
    if isinstance(owner, ir.Expr) or not is_constant(index):
        message = f"{language.describe(owner)} cannot be indexed by {language.describe(index)}"
        raise TraceError(Reason.INDEX, message, "index a sequence, by what is known at compile time")
    return as_value(in_python(operator.getitem, owner, index))


@_evaluate.register
def _call(node: ast.Call, tracer: Tracer) -> Value:
    return require_merged(call(tracer, node), "the result")


@_evaluate.register
def _binary(node: ast.BinOp, tracer: Tracer) -> Value:
    left, right = evaluate(tracer, node.left), evaluate(tracer, node.right)
    with tracer.at(node):
        return operate(tracer, node.op, left, right)


@_evaluate.register
def _unary(node: ast.UnaryOp, tracer: Tracer) -> Value:
    value = evaluate(tracer, node.operand)
    if isinstance(node.op, ast.Not):
        own = tracer.language.logical("not", value)
        return opposite(truth_of(value)) if own is NotImplemented else own
    return value if isinstance(node.op, ast.UAdd) else operate(tracer, node.op, value)


@_evaluate.register
def _conditional(node: ast.IfExp, tracer: Tracer) -> Value:
    test = condition(tracer, node.test)
    return _either(tracer, test, lambda: evaluate(tracer, node.body), lambda: evaluate(tracer, node.orelse))


@_evaluate.register
def _logical(node: ast.BoolOp, tracer: Tracer) -> Value:
    first, *others = node.values
    rest = others[0] if len(others) == 1 else ast.copy_location(ast.BoolOp(node.op, others), others[0])
    value, stops_at = evaluate(tracer, first), isinstance(node.op, ast.Or)
    own = tracer.language.logical("or" if stops_at else "and", value, lambda: evaluate(tracer, rest))
    if own is not NotImplemented:
        return own
    test = truth_of(value)
    if (known := ir.static(test)) is not None:
        return value if bool(known) == stops_at else evaluate(tracer, rest)
    goes_on = opposite(test) if stops_at else test
    return _either(tracer, goes_on, lambda: condition(tracer, rest), lambda: stops_at)


@_evaluate.register
def _comparison(node: ast.Compare, tracer: Tracer) -> Value:
    def chain(left: Value, position: int) -> Value:
        right = evaluate(tracer, node.comparators[position])
        with tracer.at(node):
            result = _compare(tracer, node.ops[position], left, right)
        if position + 1 == len(node.ops):
            return result
        return _either(tracer, truth_of(result), lambda: chain(right, position + 1), lambda: False)

    with tracer.at(node):
        tracer.language.note_syntax(node)
    return chain(evaluate(tracer, node.left), 0)


def _compare(tracer: Tracer, op: ast.cmpop, left: Value, right: Value) -> Value:
    if isinstance(op, ast.In | ast.NotIn):
        result = _contains(tracer, right, left)
    elif isinstance(op, ast.Is | ast.IsNot):
        result = _identical(tracer, left, right)
    else:
        return operate(tracer, op, left, right)
    return opposite(truth_of(result)) if isinstance(op, ast.NotIn | ast.IsNot) else result


def _identical(tracer: Tracer, left: Value, right: Value) -> Value:
    if left is None or right is None:
        other = right if left is None else left
        return other.is_none(tracer.emitter) if isinstance(other, RuntimeValue) else other is None
    if not is_constant((left, right)):
        raise TraceError(Reason.TYPE, "`is` compares run-time values only with None", "use `==`")
    return left is right


def _contains(tracer: Tracer, container: Value, value: Value) -> Value:
    if is_constant((container, value)):
        return in_python(operator.contains, container, value)
    if isinstance(container, RuntimeValue):
        result = container.operate(tracer.emitter, "in", value, container)
        if result is not NotImplemented:
            return result
    tests = (truth_of(operate(tracer, ast.Eq(), value, member)) for member in elements(tracer, container))
    return functools.reduce(lambda found, test: ir.apply("or", found, test), tests, ir.as_expr(False))


def _either(tracer: Tracer, test: ir.Expr, *arms: Callable[[], Value]) -> Value:
    """`arms[0]() if test else arms[1]()`, evaluating only the one that is taken."""
    if (known := ir.static(test)) is not None:
        return arms[0 if known else 1]()
    emitter, values, effects = tracer.emitter, [], []
    before, length = emitter.state, len(emitter.builder.body)
    checks: list[ir.Statement | None] = []

    def trace(arm: Callable[[], Value], is_taken: ir.Expr) -> bool:
        value = tracer.language.stored(arm())
        values.append(value)
        changed = any(held is not before.get(slot) for slot, held in emitter.state.items())
        checks.extend(tracer.language.limit_check(statement, is_taken) for statement in emitter.builder.body)
        effects.append(None in checks or changed or not _cannot_fault(value))
        emitter.state[_CHOICE] = value
        return True

    tracer.branch(test, [functools.partial(trace, *way) for way in zip(arms, (test, opposite(test)), strict=True)])
    chosen = require_merged(emitter.state.pop(_CHOICE), "the value")
    if any(effects):
        return chosen
    emitter.builder.body[length:] = filter(None, checks)
    dtype = tracer.language.common_dtype(values)
    taken, other = (tracer.language.cast(value, dtype) for value in values)
    if dtype.is_bool and (fixed := ir.static(other)) is not None:
        return ir.apply("or", opposite(test), taken) if fixed else ir.apply("and", test, taken)
    return taken if taken == other else ir.select(test, taken, other)


def _cannot_fault(value: Value) -> bool:
    """Whether a value is a scalar that is safe to compute even where it is not wanted."""
    if not isinstance(value, ir.Expr):
        return is_scalar(value)
    divisions = (part for part in ir.find(value, ir.Apply) if part.op in ("floordiv", "mod"))
    return all(isinstance(division.args[1], ir.Const) for division in divisions)
