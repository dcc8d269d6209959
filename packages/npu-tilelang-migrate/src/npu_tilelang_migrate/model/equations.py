"""Finds a symbol's value from a size that is written with it."""

from __future__ import annotations

from typing import Any

from npu_tilelang_migrate.model.expressions import Op, Scalar, Var, same, static


def solve(size: Scalar, symbol: Var, actual: int) -> int | None:
    """The value of the only variable in a size such as `2 * n + 1`, or None if the size does not tell it.

    `n // 2` is taken to leave no remainder, as it does where elements are packed in pairs.
    """
    if isinstance(size, Var):
        return actual if same(size, symbol) else None if size.value is None else solve(size.value, symbol, actual)
    if not isinstance(size, Op):
        return None
    form: list[Any] = [size.op, *(arg if (known := static(arg)) is None else known for arg in size.args)]
    match form:
        case "cast", inner:
            return solve(inner, symbol, actual)
        case ("add", int(term), inner) | ("add", inner, int(term)):
            return solve(inner, symbol, actual - term)
        case "sub", inner, int(term):
            return solve(inner, symbol, actual + term)
        case ("mul", int(factor), inner) | ("mul", inner, int(factor)) if factor:
            return solve(inner, symbol, actual // factor)
        case "floordiv" | "truncdiv", inner, int(divisor):
            return solve(inner, symbol, actual * divisor)
    return None
