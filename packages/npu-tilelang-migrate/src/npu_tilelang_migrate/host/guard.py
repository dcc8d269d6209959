"""Makes the evaluator safe for a file that must not run: it reaches only plain values, and in bounded work."""

from __future__ import annotations

import ast
import builtins
import re
from dataclasses import dataclass
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.host.values import External, Namespace
from npu_tilelang_migrate.model.expressions import MAX_EXPONENT
from npu_tilelang_migrate.reader.constructs import TensorArgument
from npu_tilelang_migrate.reader.expressions import Evaluator
from npu_tilelang_migrate.reader.names import Name

MAX_SIZE = 20_000
"""The most elements, characters or bits that a value may have."""

MUTATORS = {"append", "extend", "insert", "pop", "remove", "reverse", "sort", "clear", "update", "setdefault", "add"}
_READERS = "get items keys values copy index count bit_length lower upper strip split startswith endswith removeprefix"
_METHODS = {*MUTATORS, *_READERS.split()}
_FIELDS = {"data", "shape", "dtype", "strides", "name", "bits", "bytes", "itemsize", "astype"}
_PURE = """
    abs all any bool dict divmod enumerate float int len list max min range reversed set slice sorted str sum tuple zip
"""
_CONTAINERS = (list, tuple, set, frozenset)


def _round(value: Any, digits: int | None = None) -> Any:
    return value if isinstance(value, m.Unknown) else round(value, digits and max(digits, -MAX_SIZE))


BUILTINS: dict[str, Any] = {name: getattr(builtins, name) for name in _PURE.split()}
BUILTINS["round"] = _round


class BudgetExhausted(BaseException):
    """The work that one reading may take is used up. No handler of a single expression's errors catches this."""


@dataclass
class Budget:
    """It counts steps and not seconds, so that a result does not depend on the machine."""

    steps: int

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise BudgetExhausted


def size_of(value: Any) -> int:
    """How much it takes to go through a value, shared parts each time. Counting stops past `MAX_SIZE`."""
    total, pending = 0, [value]
    while pending and total <= MAX_SIZE:
        item = pending.pop()
        total += 1
        if isinstance(item, _CONTAINERS):
            pending += item
        elif isinstance(item, dict):
            pending += item.items()
        elif isinstance(item, m.Op):
            pending += item.args
        elif isinstance(item, str | bytes):
            total += len(item) // 8
        elif isinstance(item, int) and item.bit_length() > 64:
            total += item.bit_length() * 4
    return total


class GuardedEvaluator(Evaluator):
    budget: Budget

    def attribute(self, owner: Any, name: str, node: ast.Attribute) -> Any:
        if isinstance(owner, Namespace | External):
            return owner.member(name)
        if isinstance(owner, Name) and not name.startswith("_"):
            return Name(f"{owner.path}.{name}".lstrip("."))
        if name in _METHODS and isinstance(owner, (*_CONTAINERS, dict, str, int)):
            return getattr(owner, name)
        if name in _FIELDS and isinstance(owner, m.Buffer | m.Slice | m.Expr | m.DType | TensorArgument):
            return owner if isinstance(owner, m.Unknown) else getattr(owner, name)
        return m.Unknown(ast.unparse(node))

    def binary(self, op: ast.AST, left: Any, right: Any) -> Any:
        """`left op right`, unless the result would be too large to make."""
        count, other = (right, left) if isinstance(right, int) else (left, right)
        repeats = isinstance(op, ast.Mult) and isinstance(count, int) and isinstance(other, list | tuple | str | bytes)
        grows = isinstance(op, ast.Pow | ast.LShift) and (m.static(right) or 0) > MAX_EXPONENT
        formats = isinstance(op, ast.Mod) and isinstance(left, str | bytes)
        if (grows and m.static(left) is not None) or formats or (repeats and count * size_of(other) > MAX_SIZE):
            return m.Unknown("a value that was not worked out")
        return super().binary(op, left, right)

    def _evaluate(self, node: ast.expr | None) -> Any:
        self.budget.spend()
        if isinstance(node, ast.Attribute):
            return self.attribute(self.value(node.value), node.attr, node)
        found = self._text(node) if isinstance(node, ast.JoinedStr) else super()._evaluate(node)
        if isinstance(found, range) and found[MAX_SIZE : MAX_SIZE + 1]:
            return m.Unknown("a long range")
        if isinstance(found, (*_CONTAINERS, dict, str, bytes, int, m.Op)):
            size = size_of(found)
            self.budget.spend(size // 16)
            if size > MAX_SIZE:
                return m.Unknown("a value that is too large")
        return found

    def _text(self, node: ast.JoinedStr) -> Any:
        text = ""
        for part in node.values:
            value = self.value(part.value if isinstance(part, ast.FormattedValue) else part)
            spec = self.value(getattr(part, "format_spec", None)) or ""
            if not isinstance(value, str | int | float) or re.search(r"\d{3}", spec):
                return m.Unknown("a text")
            text += format(repr(value) if getattr(part, "conversion", 0) == ord("r") else value, spec)
        return text

    def _look_up(self, name: str) -> Any:
        if name in self.scope:
            return self.scope[name]
        if name in BUILTINS:
            return BUILTINS[name]
        if hasattr(builtins, name) or "*" in self.scope:
            return External(name)
        raise TileLangError(
            f"`{name}` is not defined here",
            hint="a name that is bound in a run-time loop or branch ends with it",
            kind="UNDEFINED_NAME",
        )
