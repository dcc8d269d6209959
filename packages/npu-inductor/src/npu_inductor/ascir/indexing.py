"""Index expressions: their strides along axes, and what they mean in elementwise instructions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

import sympy
from torch.utils._sympy import functions

T = TypeVar("T")

_CHAINS: dict[type, str] = {
    sympy.Add: "add",
    sympy.Mul: "mul",
    sympy.Min: "min",
    sympy.Max: "max",
    sympy.Mod: "mod",
    functions.Min: "min",
    functions.Max: "max",
    functions.Mod: "mod",
    functions.PythonMod: "mod",
    functions.FloorDiv: "floordiv",
    functions.CleanDiv: "floordiv",
}


def is_integer_step(expr: sympy.Basic) -> bool:
    """Whether `evaluate` knows the outermost operation of an expression."""
    if isinstance(expr, sympy.Pow):
        return bool(expr.exp.is_Integer and expr.exp > 0 and expr.base.is_integer)
    known = type(expr) in _CHAINS or isinstance(expr, functions.ModularIndexing | sympy.Abs)
    return known and all(arg.is_integer for arg in expr.args)


def evaluate(expr: sympy.Expr, leaf: Callable[[sympy.Expr], T | None], apply: Callable[..., T]) -> T:
    """Work an integer expression out with `apply(instruction, *operands)`.

    `leaf` is asked first about each part, and must answer for all that are not `is_integer_step`.
    """
    if (known := leaf(expr)) is not None:
        return known
    args = [evaluate(arg, leaf, apply) for arg in expr.args]
    if isinstance(expr, functions.ModularIndexing):
        return apply("mod", args[0] if expr.args[1] == 1 else apply("floordiv", args[0], args[1]), args[2])
    if isinstance(expr, sympy.Abs):
        return apply("abs", *args)
    if isinstance(expr, sympy.Pow):
        return functools.reduce(functools.partial(apply, "mul"), args[:1] * int(expr.exp))
    return functools.reduce(functools.partial(apply, _CHAINS[type(expr)]), args)


@functools.lru_cache(maxsize=4096)
def strides(index: sympy.Expr, symbols: tuple[sympy.Symbol, ...]) -> tuple[sympy.Expr, ...] | None:
    """The step of `index` along each symbol, or None if it is not affine in them."""
    if not symbols or not index.has(*symbols):
        return (sympy.S.Zero,) * len(symbols)
    if index.is_Symbol:
        return tuple(sympy.Integer(int(index == symbol)) for symbol in symbols)
    if index.is_Add:
        terms = [strides(term, symbols) for term in index.args]
        affine = [term for term in terms if term is not None]
        return tuple(sympy.Add(*steps) for steps in zip(*affine, strict=True)) if None not in terms else None
    if index.is_Mul:
        varying = [factor for factor in index.args if factor.has(*symbols)]
        if len(varying) == 1 and (inner := strides(varying[0], symbols)) is not None:
            scale = sympy.Mul(*(factor for factor in index.args if factor is not varying[0]))
            return tuple(scale * step for step in inner)
    return None
