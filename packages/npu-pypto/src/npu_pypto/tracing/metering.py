"""Has Python itself evaluate an expression that has no run-time form, within the limits."""

from __future__ import annotations

import ast
import copy
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

from npu_pypto import limits
from npu_pypto.values import scalars
from npu_pypto.values.base import Value
from npu_pypto.values.sizes import checked_size

_METER = "<meter>"
_GROWING: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Mult: "mul",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
}


def evaluate_in_python(node: ast.expr, file: str, names: Mapping[str, Value]) -> Value:
    tree = ast.fix_missing_locations(ast.Expression(_Instrumenter().visit(copy.deepcopy(node))))
    return scalars.in_python(eval, compile(tree, file, "eval"), {**names, _METER: _Meter()})


class _Meter:
    """Counts the turns that one expression takes and the elements that it makes."""

    def __init__(self) -> None:
        self._steps = 0

    def made(self, value: Value) -> Value:
        self._spend(checked_size(value))
        return value

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Value:
        limits.check_call(function, args)
        return self.made(function(*args, **kwargs))

    def operate(self, name: str, left: Value, right: Value) -> Value:
        return self.call(getattr(operator, name), left, right)

    def padding(self, spec: str) -> str:
        limits.ELEMENTS.check_format(spec)
        return spec

    def turns(self, items: Iterable[Value]) -> Iterable[Value]:
        if not isinstance(items, Sized):
            return self._one_by_one(items)
        limits.check_call(iter, [items])
        self._spend(len(items))
        return items

    def _one_by_one(self, items: Iterable[Value]) -> Iterator[Value]:
        for item in items:
            self._spend(1)
            yield item

    def _spend(self, steps: int) -> None:
        self._steps += steps
        limits.STEPS.check(self._steps)


class _Instrumenter(ast.NodeTransformer):
    """Sends all that can grow through the meter."""

    def visit(self, node: ast.AST) -> Any:
        match node := self.generic_visit(node):
            case ast.BinOp(left, op, right) if type(op) in _GROWING:
                return _metered("operate", ast.Constant(_GROWING[type(op)]), left, right)
            case ast.Call(function, args, keywords):
                return _metered("call", function, *args, keywords=keywords)
            case ast.Tuple(ctx=ast.Load()) | ast.List(ctx=ast.Load()) | ast.Dict():
                return _metered("made", node)
            case ast.FormattedValue(value, conversion, spec):
                field = ast.FormattedValue(_metered("made", value), conversion, spec and _text("padding", spec))
                return _text("made", ast.JoinedStr([field])).values[0]
            case ast.comprehension():
                node.iter = _metered("turns", node.iter)
            case ast.Starred(ctx=ast.Load()):
                node.value = _metered("turns", node.value)
        return node


def _text(method: str, text: ast.expr) -> ast.JoinedStr:
    return ast.JoinedStr([ast.FormattedValue(_metered(method, text), -1, None)])


def _metered(method: str, *args: ast.expr, keywords: Iterable[ast.keyword] = ()) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name(_METER, ast.Load()), method, ast.Load()), list(args), list(keywords))
