"""Proves one index to be at most another, at one place in a kernel. Index arithmetic is taken not to wrap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from npu_core import ir

_MAX_DEPTH = 12


@dataclass(frozen=True)
class Facts:
    """The ranges of a kernel's variables, and the definitions that still hold at one place."""

    ranges: ir.Ranges
    definitions: Mapping[ir.Var, ir.Expr] = field(default_factory=dict)
    _mentioned: frozenset[ir.Var] | None = None
    """The variables in the definitions, once they are known. Most statements change none of them."""

    def during(self, statement: ir.Statement) -> Facts:
        """What holds throughout a statement, if this holds before it."""
        changed = ir.assigned((statement,))
        if self._mentioned is not None and changed.isdisjoint(self._mentioned):
            return self
        inputs = {var: _inputs(var, value) for var, value in self.definitions.items()}
        kept = {var: value for var, value in self.definitions.items() if changed.isdisjoint(inputs[var])}
        return Facts(self.ranges, kept, frozenset().union(*(inputs[var] for var in kept)))

    def after(self, statement: ir.Statement) -> Facts:
        """What holds after a statement, if this holds during it."""
        if not isinstance(statement, ir.Assign) or not is_definition(statement):
            return self
        mentioned = None if self._mentioned is None else self._mentioned | _inputs(statement.target, statement.value)
        return Facts(self.ranges, {**self.definitions, statement.target: statement.value}, mentioned)

    def at_most(self, a: ir.Expr, b: ir.Expr) -> bool:
        return self.least(b - a) >= 0

    def least(self, value: ir.Expr) -> int:
        """A lower bound."""
        return self._least(self.terms(value), 0)

    def constant(self, value: ir.Expr) -> int | None:
        """The value, if all its variables cancel."""
        terms = self.terms(value)
        return None if terms.keys() - {ir.ONE} else terms.get(ir.ONE, 0)

    def terms(self, value: ir.Expr) -> dict[ir.Expr, int]:
        """The value as a sum: each term with its factor. The constant part is a multiple of `ONE`."""
        found: Counter[ir.Expr] = Counter()
        self._collect(value, 1, found, 0)
        return {term: factor for term, factor in found.items() if factor}

    def _collect(self, value: ir.Expr, factor: int, found: Counter[ir.Expr], depth: int) -> None:
        parts: list[tuple[ir.Expr, int]] = []
        match value:
            case ir.Const(number):
                found[ir.ONE] += factor * int(number)
                return
            case ir.Var() if value in self.definitions and depth < _MAX_DEPTH:
                parts, depth = [(self.definitions[value], 1)], depth + 1
            case ir.Apply("add" | "sub", (left, right)):
                parts = [(left, 1), (right, 1 if value.op == "add" else -1)]
            case ir.Apply("neg", (inner,)):
                parts = [(inner, -1)]
            case ir.Apply("mul", (inner, ir.Const(number)) | (ir.Const(number), inner)):
                parts = [(inner, int(number))]
            case _:
                found[value] += factor
        for part, scale in parts:
            self._collect(part, factor * scale, found, depth)

    def _least(self, terms: Mapping[ir.Expr, int], depth: int) -> int:
        best = sum(factor * self.ranges.bounds(term)[factor < 0] for term, factor in terms.items())
        # `-min(a, b)` is at least `-a` and at least `-b`, and either may cancel against the other terms.
        for term, factor in terms.items():
            if depth < 3 and isinstance(term, ir.Apply) and term.op == ("min" if factor < 0 else "max"):
                for arm in term.args:
                    others = Counter({other: scale for other, scale in terms.items() if other is not term})
                    self._collect(arm, factor, others, 0)
                    best = max(best, self._least(others, depth + 1))
        return best


def is_definition(assignment: ir.Assign) -> bool:
    """Whether an index equals the value that it is given for as long as no variable of the two changes."""
    target, value = assignment.target, assignment.value
    return target.dtype is ir.INDEX and target not in _inputs(value) and not any(ir.find(value, ir.Element))


def _inputs(*values: ir.Expr) -> set[ir.Var]:
    return set(ir.find(values, ir.Var))
