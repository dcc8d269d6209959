"""How large compile-time values are, and how large operators would make them."""

from __future__ import annotations

import ast
from collections.abc import Collection
from typing import Any

from npu_tilelang_migrate import limits
from npu_tilelang_migrate import model as m


def checked_size(value: Any) -> int:
    """The elements at all levels of a value that is within the limits."""
    return limits.VALUE_SIZE.measure(value, limits.VALUE_DEPTH, _parts)


def _parts(value: Any) -> Collection[Any] | None:
    return range(value.measures[1] - 1) if isinstance(value, m.Expr) else None


def check_operator(op: ast.AST, left: Any, right: Any) -> None:
    """Refuse, before it is made, a huge result of small operands."""
    if isinstance(op, ast.Mod) and isinstance(left, str | bytes):
        limits.VALUE_SIZE.check_template(left, right)
    limits.VALUE_SIZE.check(_size_of_result(op, left, right))


def _size_of_result(op: ast.AST, left: Any, right: Any) -> int:
    a, b = m.static(left), m.static(right)
    if a is not None and b is not None:
        bits = a.bit_length()
        grown: dict[type, int] = {ast.Pow: (bits - 1) * b, ast.LShift: bits + b, ast.Mult: bits + b.bit_length()}
        return grown.get(type(op), 0)
    lengths = [len(value) for value in (left, right) if isinstance(value, list | tuple | str | bytes)]
    return sum(lengths) * (a or b or 1 if isinstance(op, ast.Mult) else 1) if isinstance(op, ast.Mult | ast.Add) else 0
