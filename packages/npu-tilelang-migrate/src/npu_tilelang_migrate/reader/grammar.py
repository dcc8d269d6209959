"""How much of Python each dialect's parser takes."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field

from npu_tilelang_migrate.errors import DialectError
from npu_tilelang_migrate.reader.names import DIALECTS


@dataclass(frozen=True)
class Grammar:
    lacks: Mapping[type[ast.stmt], str] = field(default_factory=dict)
    """The statements that it refuses, each with what to write instead."""
    runs_python: bool = True
    """Whether a `for` may go over Python values, and names outlive an `if` that is decided at compile time."""
    substitutes: bool = False
    """Whether a macro's argument is worked out anew wherever the macro names it, and not once at the call."""
    asserts: bool = True
    """Whether an `assert` may depend on run-time values."""
    widens_integers: bool = False
    """Whether arithmetic on a Python integer and an integer of 8 or 16 bits is done in int32."""


_JUMPS: dict[type[ast.stmt], str] = dict.fromkeys((ast.Break, ast.Continue), "put the rest of the loop under an `if`")
GRAMMARS = {
    "gpu": Grammar(widens_integers=True),
    "atree": Grammar(_JUMPS, runs_python=False, substitutes=True),
    "npuir": Grammar(
        {**_JUMPS, ast.While: "use `T.serial` up to a bound, with an `if` inside"},
        runs_python=False,
        substitutes=True,
        asserts=False,
    ),
}


def check_statement(node: ast.stmt, dialect: str) -> None:
    if (instead := GRAMMARS[dialect].lacks.get(type(node))) is not None:
        raise DialectError(f"the {DIALECTS[dialect]} dialect has no `{type(node).__name__.lower()}`", hint=instead)
