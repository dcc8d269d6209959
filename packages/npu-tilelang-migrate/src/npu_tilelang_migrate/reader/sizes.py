"""How large compile-time values are, and how large operators would make them."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Collection, Iterable
from typing import Any

from npu_tilelang_migrate import limits
from npu_tilelang_migrate import model as m

_NESTS = (tuple, list, set, frozenset, dict, slice)


def checked_size(value: Any) -> int:
    """The elements at all levels of a value that is within the limits. A shared part counts wherever it stands."""
    total, depth, level = 0, 0, [value]
    while True:
        groups = []
        for item in level:
            if isinstance(item, int):
                total += item.bit_length() // 64
            elif isinstance(item, str | bytes):
                total += len(item)
            elif isinstance(item, _NESTS):
                groups.append(_parts(item))
            elif isinstance(item, m.Expr):
                total += item.measures[1] - 1
        total += sum(map(len, groups))
        limits.VALUE_SIZE.check(total)
        if not groups:
            return total
        limits.VALUE_DEPTH.check(depth := depth + 1)
        level = list(itertools.chain.from_iterable(groups))


def _parts(nest: Any) -> Collection[Any]:
    if isinstance(nest, dict):
        return (*nest, *nest.values())
    parts: Collection[Any] = (nest.start, nest.stop, nest.step) if isinstance(nest, slice) else nest
    return parts


def check_operator(op: ast.AST, left: Any, right: Any) -> None:
    """Refuse, before it is made, a huge result of small operands."""
    limits.VALUE_SIZE.check(_size_of_result(op, left, right))


def _size_of_result(op: ast.AST, left: Any, right: Any) -> int:
    a, b = m.static(left), m.static(right)
    if a is not None and b is not None:
        bits = a.bit_length()
        grown: dict[type, int] = {ast.Pow: (bits - 1) * b, ast.LShift: bits + b, ast.Mult: bits + b.bit_length()}
        return grown.get(type(op), 0)
    if isinstance(op, ast.Mod) and isinstance(left, str | bytes):
        specs = " ".join(re.findall(r"%(?:%|(?:\([^()]*\))?([-+ #\d.*]*))", str(left)))
        starred = right if "*" in specs and isinstance(right, tuple) else ()
        return _widths(specs) + sum(abs(value) for value in starred if isinstance(value, int))
    lengths = [len(value) for value in (left, right) if isinstance(value, list | tuple | str | bytes)]
    return sum(lengths) * (a or b or 1 if isinstance(op, ast.Mult) else 1) if isinstance(op, ast.Mult | ast.Add) else 0


def formatted(value: Any, spec: str) -> str:
    """`format`, unless it asks for too many characters."""
    limits.VALUE_SIZE.check(_widths(spec))
    return format(value, spec)


def _widths(spec: str) -> int:
    return sum(map(int, re.findall(r"[1-9]\d{0,18}", spec)))


def spread(items: Iterable[Any]) -> list[Any]:
    """`list`, for items that may have no end."""
    found = list(itertools.islice(items, limits.VALUE_SIZE.most + 1))
    limits.VALUE_SIZE.check(len(found))
    return found
