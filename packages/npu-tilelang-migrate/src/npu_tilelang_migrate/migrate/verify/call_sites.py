"""The literal values that a project's code gives to each name. They are candidates for a factory's arguments."""

from __future__ import annotations

import ast
import collections
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from npu_tilelang_migrate.reader.source import last_name, written_defaults

_VALUES_EACH = 6


def literals_by_name(trees: Iterable[ast.Module], entries: dict[str, ast.arguments]) -> dict[str, list[Any]]:
    """The most common first. `entries` has the parameters of the factories, which name their positional arguments."""
    counts: dict[str, collections.Counter[tuple[type, Any]]] = collections.defaultdict(collections.Counter)
    nodes = (node for tree in trees for node in ast.walk(tree))
    for name, given in (pair for node in nodes for pair in _pairs(node, entries)):
        if isinstance(given, ast.Constant | ast.UnaryOp | ast.Tuple):
            with contextlib.suppress(ValueError, TypeError):
                if (value := ast.literal_eval(given)) is not None:
                    counts[name][type(value), value] += 1
    return {name: [value for (_, value), _ in found.most_common(_VALUES_EACH)] for name, found in counts.items()}


def _pairs(node: ast.AST, entries: dict[str, ast.arguments]) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.keyword(str(name), value) | ast.Assign([ast.Name(name)], value):
            yield name, value
        case ast.arguments():
            yield from written_defaults(node).items()
        case ast.Dict(keys, items):
            named = zip(keys, items, strict=True)
            yield from ((str(key.value), item) for key, item in named if isinstance(key, ast.Constant))
        case ast.Call(args=[ast.Constant(str(text)), ast.List(rows) | ast.Tuple(rows)]) if (
            last_name(node) == "parametrize"
        ):
            names = text.replace(",", " ").split()
            for row in rows:
                cells = row.args if isinstance(row, ast.Call) else getattr(row, "elts", []) if names[1:] else [row]
                yield from zip(names, cells, strict=False)
        case ast.Call(args=args) if last_name(node) in entries:
            yield from zip((one.arg for one in entries[last_name(node)].args), args, strict=False)
