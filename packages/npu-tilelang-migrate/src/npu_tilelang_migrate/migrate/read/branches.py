"""The values that an expression takes on each way through a kernel's factories."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

from npu_tilelang_migrate.host.flow import ControlExit
from npu_tilelang_migrate.host.guard import BudgetExhausted
from npu_tilelang_migrate.host.host import Host
from npu_tilelang_migrate.host.values import Variables
from npu_tilelang_migrate.migrate.read.site import Site

_STEPS = 20_000
_MAX_WAYS = 64


def on_every_way(site: Site, text: str) -> list[Any]:
    """Where the file does not show which way an `if` goes, the factory's variables are unknown after it.

    Each way by itself may still give a number, as for `tile = 256 if flag else 128`. Empty if there are too many ways.
    """
    statements = [one for factory in site.factories for one in factory.body if one.lineno <= site.function.lineno]
    ways = list(itertools.islice(_ways(statements), _MAX_WAYS + 1))
    found = []
    for way in ways if len(ways) <= _MAX_WAYS and site.eager is None else ():
        host = Host(site.file, {}, _STEPS)
        scope = ChainMap(Variables(site.builds[0].arguments), site.examples[0].variables)  # type: ignore[arg-type]
        with host.inside(site.file, scope), contextlib.suppress(ControlExit):  # That way builds no kernel.
            try:
                host.run(way)
                found.append(host.value(ast.parse(text, mode="eval").body))
            except BudgetExhausted:
                return []
    return found


def _ways(statements: Sequence[ast.stmt]) -> Iterator[list[ast.stmt]]:
    """Each sequence of plain statements that the branches among these allow."""
    options = (itertools.islice(_alternatives(statement), _MAX_WAYS + 1) for statement in statements)
    return (list(itertools.chain(*parts)) for parts in itertools.product(*options))


def _alternatives(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    match statement:
        case ast.If(_, body, otherwise):
            yield from itertools.chain(_ways(body), _ways(otherwise))
        case ast.Assign(targets, ast.IfExp(_, taken, otherwise)):
            for value in (taken, otherwise):
                yield [ast.Assign(targets, value, lineno=statement.lineno)]
        case ast.FunctionDef():
            yield []
        case _:
            yield [statement]
