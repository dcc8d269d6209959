"""Follows the statements of host code. If a branch is unknown it takes each arm, and forgets where they differ."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host.guard import MUTATORS, GuardedEvaluator
from npu_tilelang_migrate.host.values import External, OneOf, TorchDType, fingerprint
from npu_tilelang_migrate.reader.expressions import unpack
from npu_tilelang_migrate.reader.source import names_in

_MAX_ITERATIONS = 256


class ControlExit(BaseException):
    """A `return`, `raise`, `break` or `continue`."""

    def __init__(self, node: ast.stmt, value: Any = None) -> None:
        self.node, self.value = node, value


class ControlFlow(GuardedEvaluator):
    given: Mapping[str, Any]
    """What the user says that names stand for."""

    def __init__(self) -> None:
        self.environment: dict[str, Any] = {}
        self.exits: list[ControlExit] = []
        """The exits that the current function may have taken already."""
        self._unsure_branches = 0
        self._maybe_changed: dict[int, Any] = {}

    def declare(self, node: ast.stmt) -> None:
        """Follow an import, or the definition of a function or a class."""
        raise NotImplementedError

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.budget.spend()
            try:
                self._statement(statement)
            except Exception:
                self.forget(statement)

    def _evaluate(self, node: ast.expr | None) -> Any:
        if isinstance(node, ast.NamedExpr):
            self.forget(node.target)
            node = node.value
        try:
            found = super()._evaluate(node)
        except Exception:
            return m.Unknown("a value that was not worked out")
        return m.Unknown("a collection that may have changed") if id(found) in self._maybe_changed else found

    def attribute(self, owner: Any, name: str, node: ast.Attribute) -> Any:
        if name in MUTATORS:
            self._note_change(owner)
        return super().attribute(owner, name, node)

    def _logical(self, is_and: bool, operands: Iterator[Any]) -> Any:
        """`out_dtype or dtype` is one of its operands, which need not be a truth value."""
        found = super()._logical(is_and, operands)
        unknowns = list(m.find(found, m.Unknown)) if isinstance(found, m.Op) else []
        return m.Unknown(unknowns[-1].name) if unknowns else found

    def _choice(self, test: Any, body: ast.expr, otherwise: ast.expr) -> Any:
        if not isinstance(test, m.Unknown):
            return super()._choice(test, body, otherwise)
        with self._in_unsure_branch(1):
            arms = self.values([body, otherwise])
        found = common_value(arms, test.name)
        return found if isinstance(found, tuple | OneOf) else test

    def _note_change(self, collection: Any, is_unsure: bool = False) -> None:
        if (self._unsure_branches or is_unsure) and isinstance(collection, list | dict | set):
            self._maybe_changed[id(collection)] = collection

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.value(value)
                if isinstance(value, ast.Call):
                    self._note_escaped_arguments(value)
            case ast.Delete(targets):
                for target in targets:
                    self._note_change(self.value(target.value) if isinstance(target, ast.Subscript) else None, True)
            case ast.Assign(targets, value):
                given = self.value(value)
                for target in targets:
                    self._assign(target, given)
            case ast.AnnAssign(target, _, value) if value is not None:
                self._assign(target, self.value(value))
            case ast.AugAssign(target, op, value):
                self._assign(target, self.value(ast.BinOp(target, op, value)))
            case ast.If(test, body, otherwise):
                if (holds := self._truth(test)) is None:
                    self._run_alternatives(body, otherwise)
                else:
                    self.run(body if holds else otherwise)
            case ast.For() | ast.While():
                self._loop(node)
            case ast.With(items, body):
                self.forget(*items)
                self.run(body)
            case ast.Try(body, handlers, otherwise, final):
                guards_import = any(isinstance(part, ast.Import | ast.ImportFrom) for part in body)
                caught = [] if guards_import else [handler.body for handler in handlers]
                self._run_alternatives([*body, *otherwise], *caught)
                self.run(final)
            case ast.Match(_, cases):
                self._run_alternatives(*(case.body for case in cases), [])
            case ast.Return(value):
                raise ControlExit(node, self.value(value))
            case ast.Raise() | ast.Break() | ast.Continue():
                raise ControlExit(node)
            case ast.Assert(test) if self._truth(test) is False:
                raise ControlExit(node)
            case ast.Global(names) | ast.Nonlocal(names):
                for variables in self.scope.maps[1:]:
                    plain = (name for name, value in variables.items() if isinstance(value, int | float | str | None))
                    variables.update({name: m.Unknown(name) for name in plain if name in names})
            case ast.Import() | ast.ImportFrom() | ast.FunctionDef() | ast.ClassDef():
                self.declare(node)

    def _note_escaped_arguments(self, call: ast.Call) -> None:
        """A function that is not followed, and whose result is dropped, may well change what it is given."""
        given = [self.value(argument) for argument in call.args if isinstance(argument, ast.Name)]
        if any(isinstance(value, list | dict | set) for value in given):
            function = self.value(call.func)
            if isinstance(function, m.Unknown) and function.name != "print":
                for value in given:
                    self._note_change(value, True)

    def _truth(self, test: ast.expr) -> bool | None:
        value = self.value(test)
        with contextlib.suppress(Exception):
            return None if isinstance(value, m.Expr) else bool(value)
        return None

    def _assign(self, target: ast.expr, value: Any) -> None:
        for leaf, part in unpack(target, value):
            if isinstance(leaf, ast.Name):
                self.scope[leaf.id] = self._named(leaf.id, part)
            elif isinstance(leaf, ast.Subscript):
                owner, key = self.value(leaf.value), self.value(leaf.slice)
                self._note_change(owner, isinstance(key, m.Unknown))
                if isinstance(owner, list | dict):
                    owner[key] = part
                elif isinstance(owner, External) and owner.name == "os.environ":
                    self.environment[key] = part

    def _named(self, name: str, value: Any) -> Any:
        if isinstance(value, m.Var) and not value.name:
            value.name = name
        if not isinstance(value, m.Unknown):
            return value
        # An unknown keeps the name of the variable that it came from: that is the one to ask the user for.
        is_named = isinstance(value, External) or value.name.isidentifier()
        return self.given.get(name, value if is_named else renamed(value, name))

    def forget(self, *nodes: ast.AST) -> None:
        for name in (name for node in nodes for name in _bound_in(node)):
            self.scope[name] = self.given.get(name, m.Unknown(name))

    @contextlib.contextmanager
    def _in_unsure_branch(self, amount: int) -> Iterator[None]:
        self._unsure_branches += amount
        try:
            yield
        finally:
            self._unsure_branches -= amount

    def _run_alternatives(self, *ways: Sequence[ast.stmt]) -> None:
        variables = self.scope.maps[0]
        before, outcomes, exits = dict(variables), [], []
        for way in ways:
            variables.clear()
            variables.update(before)
            try:
                with self._in_unsure_branch(1 if len(ways) > 1 else 0):
                    self.run(way)
                outcomes.append(dict(variables))
            except ControlExit as left:
                exits.append(left)
        self.exits += exits
        if not outcomes:
            raise self.exits.pop()
        for name in {name for outcome in outcomes for name in outcome}:
            variables[name] = common_value([outcome[name] for outcome in outcomes if name in outcome], name)

    def _loop(self, node: ast.For | ast.While) -> None:
        known = len(self.exits)
        try:
            for _ in self._iterations(node):
                try:
                    self.run(node.body)
                except ControlExit as left:
                    if not isinstance(left.node, ast.Continue):
                        raise
            self.run(node.orelse)
        except ControlExit as left:
            if not isinstance(left.node, ast.Break):
                raise
        except Exception:
            self.forget(node)
            self._run_alternatives(node.body, [])
            self.forget(node)
        jumps = [left for left in self.exits[known:] if isinstance(left.node, ast.Break | ast.Continue)]
        if jumps:
            self.exits[known:] = [left for left in self.exits[known:] if left not in jumps]
            self.forget(node)

    def _iterations(self, node: ast.For | ast.While) -> Iterator[None]:
        """Yields before each iteration of a loop. It raises where they cannot be counted, or are too many."""
        items = list(self.value(node.iter)) if isinstance(node, ast.For) else []
        for turn in range(_MAX_ITERATIONS if len(items) < _MAX_ITERATIONS else 0):
            goes_on = turn < len(items) if isinstance(node, ast.For) else self._truth(node.test)
            if goes_on is None:
                break
            if not goes_on:
                return
            if isinstance(node, ast.For):
                self._assign(node.target, items[turn])
            yield
        raise OverflowError("the loop is not followed")


def common_value(values: Sequence[Any], name: str) -> Any:
    """The value that all branches give, or an unknown."""
    first = values[0]
    plain = isinstance(first, int | float | str | tuple)
    same = all(value is first or (plain and fingerprint(value) == fingerprint(first)) for value in values)
    if same:
        return first
    if all(isinstance(value, tuple) and len(value) == len(first) for value in (first, *values)):
        return tuple(common_value(parts, name) for parts in zip(*values, strict=True))
    options = (option for value in values for option in (value.options if isinstance(value, OneOf) else [value]))
    words = tuple(dict.fromkeys(option for option in options if isinstance(option, str | TorchDType)))
    return OneOf(name, options=words) if words else m.Unknown(name)


def renamed(unknown: m.Unknown, name: str) -> m.Unknown:
    return OneOf(name, options=unknown.options) if isinstance(unknown, OneOf) else m.Unknown(name)


@functools.lru_cache(maxsize=128)
def _bound_in(node: ast.AST) -> list[str]:
    return names_in(node, ast.Store)
