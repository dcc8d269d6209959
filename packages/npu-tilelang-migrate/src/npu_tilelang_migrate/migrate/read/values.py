"""Evaluates compile-time expressions by name, and notes what the port must assume about them."""

from __future__ import annotations

import ast
import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.host.guard import Budget, GuardedEvaluator
from npu_tilelang_migrate.host.values import External, Function, TorchDType
from npu_tilelang_migrate.migrate.errors import ValueNotGiven
from npu_tilelang_migrate.migrate.read.dtypes import DTypes
from npu_tilelang_migrate.migrate.read.names import Names
from npu_tilelang_migrate.migrate.read.site import Site
from npu_tilelang_migrate.migrate.symbolic.algebra import is_index
from npu_tilelang_migrate.migrate.symbolic.meta import Meta, SymbolicFloat, is_python
from npu_tilelang_migrate.migrate.symbolic.printer import assertion, python
from npu_tilelang_migrate.reader.kernel import KernelReader
from npu_tilelang_migrate.reader.names import Name, vocabulary
from npu_tilelang_migrate.reader.source import Macro, Source

_STEPS = 200_000
_STRUCTURAL = (range, len, list, tuple, zip, enumerate, reversed, min, max, sum, dict, slice)
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod)
_INTEGER_MATH = ("gcd", "prod", "lcm")


class Fork(BaseException):
    """The kernel differs so much with a compile-time condition that each case must be ported by itself."""

    def __init__(self, condition: str) -> None:
        self.condition = condition


class StaticValues(GuardedEvaluator, KernelReader):
    """Evaluates compile-time expressions as names. `decided` gives the outcome of each condition in this variant.

    With `forks`, each compile-time branch makes variants of the port instead of staying in it.
    """

    def __init__(self, site: Site, decided: Mapping[str, bool], forks: bool = False) -> None:
        self.site, self.decided, self.budget = site, decided, Budget(_STEPS)
        self.examples = [
            example
            for example in site.examples
            if all(example.holds(text) in (None, holds) for text, holds in decided.items())
        ]
        self.assumptions: list[str] = []
        """As the statements with which the port asserts them."""
        self.metas: dict[str, Meta] = {}
        self.forks, self._keeps_choices = forks, True
        self.names, self.dtypes = Names(self), DTypes(self)
        super().__init__(Source(site.function, site.file.name, self.names), "gpu", {}, None)

    def assume(self, test: str, message: str = "") -> None:
        self.assumptions.append(assertion(test, message))

    def decide(self, condition: m.Scalar) -> bool:
        if isinstance(condition, m.Op) and condition.op == "logical_not":
            return not self.decide(condition.args[0])
        if (text := python(condition)) not in self.decided:
            raise Fork(text)
        return self.decided[text]

    def is_decided(self, condition: m.Scalar) -> bool:
        is_negated = isinstance(condition, m.Op) and condition.op == "logical_not"
        return self.is_decided(condition.args[0]) if is_negated else python(condition) in self.decided  # type: ignore[union-attr]

    def seen(self, text: str) -> list[Any]:
        """The values that an expression is known to take."""
        values = (example.value(text) for example in self.examples)
        return [value for value in values if not m.contains(value, m.Unknown)]

    def known(self, value: Any) -> Any:
        """The concrete value of a compile-time expression. The variant being ported then holds for that value only."""
        if not isinstance(value, m.Expr) or not is_python(value):
            return value
        for seen in self.seen(python(value)):
            if self.decide(Meta(_equality(value, seen))):
                return seen
        raise ValueNotGiven(
            f"the port depends on the value of `{python(value)}`, which the file does not give",
            hint="give it with `--arg NAME=VALUE`",
        )

    def meta(self, text: str, roots: frozenset[str] = frozenset()) -> Meta:
        if text not in self.metas:
            kinds = {type(value.value if isinstance(value, m.Const) else value) for value in self.seen(text)}
            is_real = float in kinds or (not kinds and _gives_float(text))
            dtype = m.FLOAT32 if is_real else m.BOOL if kinds == {bool} else m.INT32
            self.metas[text] = Meta(text, dtype, has_known_dtype=kinds in ({float}, {bool}), roots=roots)
        return self.metas[text]

    def is_decided_as_seen(self, meta: Meta) -> bool:
        """Whether this variant is the one for the first value that a variable is known to take."""
        return bool(self.decided.get(_equality(meta, self.seen(meta.text)[0])))

    @contextlib.contextmanager
    def deciding_each_condition(self) -> Iterator[None]:
        """Inside, each compile-time condition makes variants of the port instead of staying in it."""
        outer, self.forks = self.forks, True
        choices, self._keeps_choices = self._keeps_choices, False
        try:
            yield
        finally:
            self.forks, self._keeps_choices = outer, choices

    def outside(self, node: ast.expr) -> Any:
        """The value of an expression of a factory."""
        with self.inside(Source(self.site.function, self.site.file.name, self.names), self.caller):
            return self.value(node)

    def _evaluate(self, node: ast.expr | None) -> Any:
        if (found := self._dtype_property(node)) is not None:
            return self.dtypes.of_property(*found)
        if node is not None and self._is_opaque(node) and (meta := self._as_source_text(node)) is not None:
            return meta
        if isinstance(node, ast.Compare) and any(
            isinstance(side, SymbolicFloat) for side in self.values([node.left, *node.comparators])
        ):
            node = copy.copy(node)
            node.left, *node.comparators = (self._evaluated_node(part) for part in (node.left, *node.comparators))
            return self.meta(ast.unparse(node))
        return super()._evaluate(node)

    def _dtype_property(self, node: ast.expr | None) -> tuple[Meta, Function] | None:
        if not isinstance(node, ast.Attribute) or not isinstance(node.value, ast.Name):
            return None
        owner = self.scope.get(node.value.id)
        function = self.dtypes.property_of(owner, node.attr)
        return None if function is None or not isinstance(owner, Meta) else (owner, function)

    def _evaluated_node(self, node: ast.expr) -> ast.expr:
        return ast.parse(python(self.value(node)), mode="eval").body

    def _is_opaque(self, node: ast.expr) -> bool:
        """Whether the model has no operation for it, so that it stays text if it is known at compile time."""
        match node:
            case ast.BinOp(op=op):
                return not isinstance(op, _ARITHMETIC)
            case ast.Compare(left, _, others):
                return not any(map(self._dtype_property, (left, *others)))
            case ast.JoinedStr():
                return True
            case ast.Call(function):
                found = self.place(function)
                is_plain = not isinstance(found, Name | Macro | Function | m.DType) and found not in _STRUCTURAL
                is_declared = any(found is declared for declared in vocabulary(self.dialect).values())
                return isinstance(found, m.Expr) or (is_plain and not is_declared and not self._is_language(function))
            case ast.Attribute(owner, name):
                may_emit = name == "dtype" and isinstance(owner, ast.Call)
                return name != "astype" and not may_emit and isinstance(self.place(owner), Meta)
            case ast.Subscript(owner, index) if isinstance(owner, ast.Name | ast.Attribute):
                held = self.place(owner)
                return isinstance(held, Meta) or (
                    isinstance(held, list | tuple | dict) and is_python(self.value(index))
                )
        return False

    def _is_language(self, function: ast.expr) -> bool:
        while isinstance(function, ast.Attribute):
            function = function.value
        return isinstance(function, ast.Name) and isinstance(self._look_up(function.id), Name)

    def _as_source_text(self, node: ast.expr) -> Meta | None:
        """A compile-time expression as text for the kernel's scope. None for one that needs no text, or has none."""
        texts, metas = {}, list[Meta]()
        for call in (part for part in ast.walk(node) if isinstance(part, ast.Call)):
            if self._is_language(call.func) or isinstance(self.place(call.func), Macro | Function | m.DType):
                return None
        for name in {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}:
            try:
                value = self._look_up(name)
            except TileLangError:
                return None
            outer = self.names.get(name, value)
            is_function = isinstance(value, External | Name | Macro | Function) or callable(value)
            if _is_data(value):
                texts[name] = python.atom(value)
                metas += m.find(value, Meta)
                metas += [self.meta(python(value))] if isinstance(value, SymbolicFloat) else []
            elif not is_function or not (outer is value or (isinstance(value, External) and str(outer) == str(value))):
                return None
        calls_out = isinstance(node, ast.Call) and isinstance(self.place(node.func), External)
        if not metas and not calls_out:
            return None
        written = _SubstituteNames(texts, self).visit(copy.deepcopy(node))
        text = ast.unparse(_NormaliseQuotes().visit(ast.parse(ast.unparse(written), mode="eval")))
        if not metas and self.seen(text) and text.startswith("math."):
            return self.seen(text)[0]  # type: ignore[no-any-return]
        meta = self.meta(text, frozenset().union(*(meta.roots for meta in metas)))
        if isinstance(node, ast.Compare):
            meta.dtype, meta.has_known_dtype = m.BOOL, True
        return meta

    def attribute(self, owner: Any, name: str, node: ast.Attribute) -> Any:
        return super().attribute(self.exact(owner), name, node)

    def exact(self, value: Any) -> Any:
        """Replace a symbolic dtype by the concrete one that it is in this variant."""
        return m.DType(self.known(self.meta(python(value)))) if isinstance(value, SymbolicFloat) else value

    def binary(self, op: ast.AST, left: Any, right: Any) -> Any:
        are_python = is_python(left) and is_python(right) and any(isinstance(side, m.Expr) for side in (left, right))
        if are_python and isinstance(op, ast.Div) and is_index(left) and is_index(right):
            return m.Op("div", (left, right), m.FLOAT32)
        return super().binary(op, left, right)

    def _logical(self, is_and: bool, operands: Iterator[Any]) -> Any:
        found: list[Any] = []
        for value in operands:
            if isinstance(value, m.Expr) and is_python(value) and python(value) in self.decided:
                value = self.decide(value) if value.dtype == m.BOOL or not self.decide(value) else value
            found.append(value)
            if not isinstance(value, m.Expr) and bool(value) != is_and:
                break
        return super()._logical(is_and, iter(found))

    def _choice(self, test: Any, body: ast.expr, otherwise: ast.expr) -> Any:
        if not isinstance(test, m.Expr) or not is_python(test):
            return super()._choice(test, body, otherwise)
        if python(test) not in self.decided and self._keeps_choices:
            with contextlib.suppress(TileLangError, TypeError):
                with self._expression_only():
                    arms = self.values([body, otherwise])
                if all(map(m.is_scalar, arms)):
                    return m.apply("if_then_else", test, *arms)
                if all(isinstance(arm, str | Meta) for arm in arms):
                    return self.meta(f"({python(arms[0])} if {python(test)} else {python(arms[1])})")
        return self.value(body if self.decide(test) else otherwise)

    @contextlib.contextmanager
    def _expression_only(self) -> Iterator[None]:
        """Fails if what is read inside is more than an expression."""
        outer, self.body = self.body, []
        try:
            yield
            if self.body:
                raise TypeError("an arm of this choice has statements")
        finally:
            self.body = outer


class _SubstituteNames(ast.NodeTransformer):
    def __init__(self, texts: Mapping[str, str], reader: StaticValues) -> None:
        self._texts, self._reader = texts, reader

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(self._texts.get(node.id, node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if self._reader._is_language(node) and isinstance(value := self._reader.value(node), m.DType):
            return ast.Constant(str(value))
        return self.generic_visit(node)


class _NormaliseQuotes(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.Name(python(node.value)) if isinstance(node.value, str) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return node


def _equality(value: m.Expr, seen: Any) -> str:
    return f"{python.atom(value)} == {seen if isinstance(seen, TorchDType) else python(seen)}"


def _gives_float(expression: str) -> bool:
    """Whether an expression has a true division, a float literal or a function that returns a float in it."""
    pending: list[ast.AST] = [ast.parse(expression, mode="eval")]
    while pending:
        match node := pending.pop():
            case ast.Call(ast.Name("int" | "len") | ast.Attribute(ast.Name("math"), "ceil" | "floor")):
                continue
            case ast.BinOp(op=ast.Div()) | ast.Constant(float()) | ast.Call(ast.Name("float")):
                return True
            case ast.Attribute(ast.Name("math"), function) if function not in _INTEGER_MATH:
                return True
        pending += ast.iter_child_nodes(node)
    return False


def _is_data(value: object) -> bool:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return all(map(_is_data, value))
    return value is None or isinstance(value, str) or is_python(value)
