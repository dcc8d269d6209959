"""The Python text of the model's values."""

from __future__ import annotations

import ast
import functools
import itertools
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic.meta import Meta, SymbolicFloat, is_python

_CHOICE, _OR, _AND, _NOT, _COMPARISON, _BITS, _SUM, _PRODUCT, _SIGN, _ATOM = range(10)
_INFIX = {
    "logical_or": ("or", _OR),
    "logical_and": ("and", _AND),
    **{op: (sign, _COMPARISON) for op, sign in zip(m.COMPARISONS, ("==", "!=", "<", "<=", ">", ">="), strict=True)},
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "floordiv": ("//", _PRODUCT),
    "mod": ("%", _PRODUCT),
}
_ONLY_IN_PYTHON = {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>", "pow": "**"}
_OF_SYNTAX = {ast.IfExp: _CHOICE, ast.BoolOp: _OR, ast.Compare: _COMPARISON, ast.UnaryOp: _NOT, ast.BinOp: _BITS}


@functools.lru_cache(maxsize=4096)
def _level_of(text: str) -> int:
    return _OF_SYNTAX.get(type(ast.parse(text, mode="eval").body), _ATOM)


@dataclass(frozen=True)
class Printer:
    language: str = ""
    """The name that `tilelang.language` has. Without one, the text is plain Python, for a factory."""

    def __call__(self, value: object, level: int = _CHOICE) -> str:
        """`value`, in brackets if it binds less tightly than `level`."""
        text, own = self._print(value)
        return f"({text})" if own < level else text

    def atom(self, value: object) -> str:
        return self(value, _ATOM)

    def all(self, values: Iterable[object]) -> str:
        return ", ".join(map(self, values))

    def _print(self, value: object) -> tuple[str, int]:
        match value:
            case Meta():
                return value.text, _level_of(value.text)
            case SymbolicFloat():
                return value.variable, _ATOM
            case str():
                return json.dumps(value, ensure_ascii=False), _ATOM
            case list():
                return f"[{self.all(value)}]", _ATOM
            case tuple():
                return f"({self(value[0])},)" if len(value) == 1 else f"({self.all(value)})", _ATOM
            case m.Buffer() | m.Var():
                return value.name, _ATOM
            case m.Load():
                return f"{value.buffer.name}[{self.all(value.starts)}]", _ATOM
            case m.Slice():
                return (
                    f"{value.buffer.name}[{', '.join(map(self._slice, value.starts, value.shape, value.sliced))}]",
                    _ATOM,
                )
            case m.Const() if math.isinf(value.value):
                return f"{'-' if value.value < 0 else ''}{self.language}.infinity({self(value.dtype)})", _SIGN
            case m.Const():
                return f"{self.language}.cast({self(value.value)}, {self(value.dtype)})", _ATOM
            case m.Op():
                return self._operation(value)
            case float() if not math.isfinite(value):
                return f'float("{value}")', _ATOM
        return repr(value), _SIGN if repr(value).startswith("-") else _ATOM

    def _slice(self, start: m.Scalar, count: m.Scalar, sliced: bool) -> str:
        if not sliced:
            return self(start)
        low, high = self(start), self(count if m.static(start) == 0 else m.apply("add", start, count))
        return f"{low} : {high}" if " " in low + high else f"{low}:{high}"

    def _operation(self, node: m.Op) -> tuple[str, int]:
        op, args, prefix = node.op, node.args, self.language and f"{self.language}."
        if op in ("div", "truncdiv", "rem") and node.dtype.is_integer and not is_python(node):
            op = "mod" if op == "rem" else "floordiv"  # npuir rounds these towards zero.
        if op in _INFIX:
            sign, level = _INFIX[op]
            return f"{self(args[0], level + (level == _COMPARISON))} {sign} {self(args[1], level + 1)}", level
        match op:
            case "neg":
                return f"-{self(args[0], _SIGN)}", _SIGN
            case "logical_not":
                return f"not {self(args[0], _NOT)}", _NOT
            case "ceildiv" if not prefix:
                return f"({self(args[0], _SUM)} + {self(args[1], _PRODUCT)} - 1) // {self.atom(args[1])}", _PRODUCT
            case "min" | "max" | "ceildiv":
                return f"{prefix}{op}({self.all(args)})", _ATOM
            case "cast":
                return (f"{prefix}cast({self(args[0])}, {self(node.dtype)})", _ATOM) if prefix else self._print(args[0])
            case "select" | "if_then_else" if is_python(args[0]):
                return f"{self(args[1], _OR)} if {self(args[0], _OR)} else {self(args[2])}", _CHOICE
            case "select" | "if_then_else":
                return f"{prefix}Select({self.all(args)})", _ATOM
            case "abs" if is_python(node):
                return f"abs({self(args[0])})", _ATOM
            case _ if op in _ONLY_IN_PYTHON and is_python(node):
                return f"{self.atom(args[0])} {_ONLY_IN_PYTHON[op]} {self.atom(args[1])}", _BITS
            case "not" if node.dtype.is_integer and not node.dtype.startswith("u"):
                return f"-1 - {self(args[0], _PRODUCT)}", _SUM
            case "xor" if (bit := m.static(args[1]) or 0) > 0 and bit.bit_count() == 1:
                value: Any = args[0]  # Division rounds towards zero there, so the remainder is made positive.
                return self._print(value + bit - 2 * bit * ((value % (2 * bit) + 2 * bit) // bit % 2))
        raise Refusal(
            f"npuir has no `{op}` of scalars, which an index, a loop or a branch needs here",
            hint="work it out before the `T.prim_func`, or keep it in a variable of its own first",
        )


python = Printer()


def fresh_name(stem: str, taken: set[str]) -> str:
    """`stem`, with a number if that is taken. The name is added to `taken`."""
    name = next(name for n in itertools.count(1) if (name := stem if n == 1 else f"{stem}{n}") not in taken)
    taken.add(name)
    return name


def assertion(test: str, message: str = "") -> str:
    quoted = python((message or f"the port for the NPU needs {test}").replace('"', "'"))
    return f"assert {test}, {quoted}"
