"""Evaluates a kernel's expressions: in Python where the values are known, and into the model where they are not."""

from __future__ import annotations

import ast
import builtins
import enum
import operator
import reprlib
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npu_tilelang_migrate import limits
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader import sizes
from npu_tilelang_migrate.reader.constructs import OutOfScope, Reference
from npu_tilelang_migrate.reader.names import Name, resolve
from npu_tilelang_migrate.reader.source import written_defaults

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, group: _contains(group, item),
    ast.NotIn: lambda item, group: _negate(_contains(group, item)),
    ast.Not: lambda value: _negate(value),
}
_ELEMENTS_IN_A_STEP = 256


def _negate(value: Any) -> Any:
    return m.apply("logical_not", value) if isinstance(value, m.Expr) else not value


def _contains(group: Any, item: Any) -> Any:
    if not isinstance(item, m.Expr):
        return item in group
    return m.chained("logical_or", False, *(item == other for other in group))


def operate(op: ast.AST, *values: Any) -> Any:
    unknown = next((value for value in values if isinstance(value, m.Unknown)), None)
    if unknown is not None and not any(isinstance(v, m.Expr) and not isinstance(v, m.Unknown) for v in values):
        return unknown
    if len(values) == 2:
        sizes.check_operator(op, *values)
    try:
        return OPERATORS[type(op)](*values)
    except TypeError as cause:
        hint = "index a buffer to get one element" if any(isinstance(v, m.Buffer | m.Slice) for v in values) else ""
        raise TileLangError(f"this operator cannot take {' and '.join(map(kind_of, values))}", hint=hint) from cause


def kind_of(value: Any) -> str:
    """What a value is, in the words of a message."""
    if isinstance(value, m.Buffer | m.Slice):
        return f"the buffer `{value}`"
    if isinstance(value, m.Expr | m.Vector):
        return f"the value `{value}`"
    if isinstance(value, str | int | float | None):
        return reprlib.repr(value)
    return "a function" if callable(value) else f"a {type(value).__name__}"


class Evaluator:
    """`scope` has the function's own variables first, and its environment last."""

    dialect: str
    scope: ChainMap[str, Any]
    steps = 0

    def step(self, count: int = 1) -> None:
        self.steps += count
        limits.STEPS.check(self.steps)

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], node: ast.Call | None = None) -> Any:
        raise NotImplementedError

    def binary(self, op: ast.AST, left: Any, right: Any) -> Any:
        return operate(op, left, right)

    def bind(self, target: ast.expr, value: Any) -> None:
        """Give names their values, as they are."""
        for leaf, part in unpack(target, value):
            if not isinstance(leaf, ast.Name):
                raise TileLangError(f"`{ast.unparse(leaf)}` must be a plain name")
            if isinstance(part, m.Var) and not part.name:
                part.name = leaf.id
            self.scope[leaf.id] = part

    def value(self, node: ast.expr | None) -> Any:
        """A value that is small enough to go through. Lists can change, so it is measured at each use."""
        found = self.owner(node)
        self.step(sizes.checked_size(found) // _ELEMENTS_IN_A_STEP)
        return found

    def owner(self, node: ast.expr | None) -> Any:
        """Evaluate without the limit on size, for a value of which only one part is read or set."""
        found = self.place(node)
        return found.element if isinstance(found, Reference) else found

    def place(self, node: ast.expr | None) -> Any:
        """Evaluate, and leave a variable that can be assigned as a `Reference`."""
        self.step()
        found = self._evaluate(node)
        return resolve(found.path, self.dialect) if isinstance(found, Name) and found.path else found

    def values(self, nodes: Sequence[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            value = self.value(node.value if isinstance(node, ast.Starred) else node)
            is_spread = isinstance(node, ast.Starred) and not isinstance(value, m.Unknown)
            found += limits.VALUE_SIZE.spread(value) if is_spread else [value]
            limits.VALUE_SIZE.check(len(found))
        return found

    def _evaluate(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return _check_in_scope(name, self._look_up(name))
            case ast.Attribute(base, attribute):
                owner = self.owner(base)
                return m.Unknown(ast.unparse(node)) if isinstance(owner, m.Unknown) else _member(owner, attribute)
            case ast.Subscript(base, index):
                return self._subscript(self.place(base), self.value(index))
            case ast.Slice(lower, upper, step):
                return slice(self.value(lower), self.value(upper), self.value(step))
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                return {ast.Tuple: tuple, ast.List: list, ast.Set: set}[type(node)](self.values(items))
            case ast.Dict(keys, items):
                return self._mapping([key and self.value(key) for key in keys], items)
            case ast.BinOp(left, op, right):
                return self.binary(op, self.value(left), self.value(right))
            case ast.UnaryOp(op, operand):
                return operate(op, self.value(operand))
            case ast.BoolOp(op, operands):
                return self._logical(isinstance(op, ast.And), map(self.value, operands))
            case ast.Compare(left, ops, others):
                sides = self.values([left, *others])
                return self._logical(True, map(operate, ops, sides, sides[1:]))
            case ast.IfExp(test, body, otherwise):
                return self._choice(self.value(test), body, otherwise)
            case ast.Call(function, args, keywords):
                callee, given = self.value(function), self.values(args)
                return self.call(
                    callee, given, self._mapping([k.arg for k in keywords], [k.value for k in keywords]), node
                )
            case ast.JoinedStr(parts):
                return "".join(map(str, self.values(parts)))
            case ast.FormattedValue(inner, conversion, spec):
                value = self.value(inner)
                limits.VALUE_SIZE.check_format(padding := self.value(spec) or "")
                return format(repr(value) if conversion == ord("r") else value, padding)
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                return [self.value(item) for _ in self._comprehend(loops)]
            case ast.SetComp(item, loops):
                return {self.value(item) for _ in self._comprehend(loops)}
            case ast.DictComp(key, item, loops):
                return {self.value(key): self.value(item) for _ in self._comprehend(loops)}
            case ast.Lambda():
                return self._lambda(node)
        raise TileLangError(f"`{ast.unparse(node)}` cannot stand in a kernel")

    def _look_up(self, name: str) -> Any:
        if name in self.scope:
            return self.scope[name]
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise TileLangError(
            f"`{name}` is not defined here", hint="a name that is bound in a loop or a branch ends with it"
        )

    def _subscript(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, Reference):
            return owner.element
        if isinstance(owner, m.Unknown):
            return owner
        if isinstance(index, m.Unknown) and not isinstance(owner, m.Buffer):
            return index
        if not hasattr(owner, "__class_getitem__" if isinstance(owner, type) else "__getitem__") and not isinstance(
            owner, enum.EnumType
        ):
            raise TileLangError(f"{kind_of(owner)} cannot be indexed")
        if isinstance(index, m.Expr) and not isinstance(index, m.Const) and isinstance(owner, list | tuple):
            hint = "put the values into a `T.alloc_local` buffer, or loop over the list itself"
            raise TileLangError(f"`{index}` is known only at run time, and cannot index a Python list", hint=hint)
        return owner[index.value if isinstance(index, m.Const) else index]

    def _mapping(self, keys: Sequence[Any], items: Sequence[ast.expr]) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for key, item in zip(keys, map(self.value, items), strict=True):
            found |= {key: item} if key is not None else {} if isinstance(item, m.Unknown) else item
        return found

    def _logical(self, is_and: bool, operands: Iterator[Any]) -> Any:
        pending, value = None, None
        for value in operands:
            if isinstance(value, m.Expr):
                pending = value if pending is None else m.apply(f"logical_{'and' if is_and else 'or'}", pending, value)
            elif bool(value) != is_and:
                return value
        return value if pending is None else pending

    def _choice(self, test: Any, body: ast.expr, otherwise: ast.expr) -> Any:
        if isinstance(test, m.Unknown):
            return test
        if isinstance(test, m.Expr):
            return m.apply("if_then_else", test, self.value(body), self.value(otherwise))
        return self.value(body if test else otherwise)

    def _comprehend(self, loops: Sequence[ast.comprehension]) -> Iterator[None]:
        if not loops:
            yield
            return
        outer = self.scope
        items = self.value(loops[0].iter)
        self.scope = outer.new_child()
        try:
            for item in [items] if isinstance(items, m.Unknown) else items:
                self.step()
                self.bind(loops[0].target, item)
                if all(map(self.value, loops[0].ifs)):
                    yield from self._comprehend(loops[1:])
        finally:
            self.scope = outer

    def _lambda(self, node: ast.Lambda) -> Any:
        home, names = self.scope, [argument.arg for argument in node.args.args]
        defaults = {name: self.value(default) for name, default in written_defaults(node.args).items()}

        def function(*args: Any, **kwargs: Any) -> Any:
            outer, self.scope = self.scope, home.new_child(defaults | dict(zip(names, args, strict=False)) | kwargs)
            try:
                return self.value(node.body)
            finally:
                self.scope = outer

        return function


def _member(owner: Any, name: str) -> Any:
    if isinstance(owner, m.Buffer | m.Slice | m.Expr | m.DType) and not hasattr(owner, name):
        raise TileLangError(f"`.{name}` of {kind_of(owner)} is not supported", kind="UNSUPPORTED")
    return getattr(owner, name)


def _check_in_scope(name: str, value: Any) -> Any:
    if isinstance(value, OutOfScope):
        raise TileLangError(
            f"`{name}` is assigned in the loop or branch of line {value.line}, and that value ends with it",
            hint=f"to carry a value out, make `{name}` a variable with `T.alloc_var`",
        )
    return value


def unpack(target: ast.expr, value: Any) -> Iterator[tuple[ast.expr, Any]]:
    """Pair each leaf of an assignment's target with its part of the value."""
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    count = len(target.elts)
    if isinstance(value, m.Unknown):
        value = [value] * count
    parts = [value] if m.is_scalar(value) else limits.VALUE_SIZE.spread(value)
    if len(parts) != count:
        raise TileLangError(f"`{ast.unparse(target)}` has {count} names for {len(parts)} values")
    for leaf, part in zip(target.elts, parts, strict=True):
        yield from unpack(leaf, part)
