"""Writes ReLUs, clamps, ELUs and their kin with `max` and `min`: behind a GEMM, a compare can hang the chip."""

from __future__ import annotations

import math
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Meta, is_static, number
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.nans import BOUNDED

_ARITHMETIC = ("add", "sub", "mul", "neg", "abs", "cast", "min", "max")
_BOUNDED = ("sigmoid", "tanh", "erf")
_SOME_NUMBER = math.nan
"""Stands for a finite number that is not known. It equals none."""


def without_compare(node: Any, assumptions: list[m.Scalar]) -> Any:
    """The same value without its select, if that can be had. What that takes for granted joins `assumptions`."""
    if not isinstance(node, m.Op) or node.op not in algebra.SELECTS or not node.dtype.is_float:
        return node
    test, above, below = node.args
    if not isinstance(test, m.Op) or test.op not in algebra.OPPOSITE or not nodes.lanes_in(test):
        return node
    x, limit = test.args if nodes.lanes_in(test.args[0]) else test.args[::-1]
    otherwise = below  # The arm that a NaN takes.
    if (test.op in ("lt", "le")) == (x is test.args[0]):
        above, below = below, above
    for op, (a, b) in (("max", (above, below)), ("min", (below, above))):
        if m.same(a, x) and (m.same(b, limit) or (number(b) is not None and number(b) == number(limit))):
            if is_static(node.args[1]):
                return m.cast(m.apply(op, x, limit), node.dtype)
            return m.Op(BOUNDED[op], node.args[1:], node.dtype)
    if number(limit) == 0 and all(_at_zero(arm, x) == 0 for arm in (above, below)):
        # Each arm sees zero where the other one is taken, and so adds nothing there.
        gives_nan = any(m.same(part, x) for part in m.find(otherwise, m.Expr))
        arms = [(arm, op if gives_nan else BOUNDED[op]) for arm, op in ((above, "max"), (below, "min"))]
        slopes = (
            meta for meta in m.find([above, below], Meta) if not any(m.same(meta, one) for one in m.find(x, Meta))
        )
        assumptions += [abs(meta) < math.inf for meta in slopes if meta.dtype.is_float or not meta.has_known_dtype]
        return m.apply("add", *(nodes.replaced(arm, x, m.Op(op, (x, 0.0), m.dtype_of(x, 0.0))) for arm, op in arms))
    return node


def _at_zero(value: m.Scalar, x: m.Scalar) -> float | None:
    """A value where `x` is zero. None if it may not be finite there, as in `x * log(x)`, which the select guards."""
    if m.same(value, x):
        return 0.0
    if (known := number(value)) is not None:
        return known if math.isfinite(known) else None
    if isinstance(value, m.Load):
        return _SOME_NUMBER if nodes.is_global(value) else None
    if not isinstance(value, m.Op) or _is_uniform(value):
        return _SOME_NUMBER
    op, args = value.op, [_at_zero(arg, x) for arg in value.args]
    if None in args:
        return None
    if op in ("exp", "expm1"):
        return float(op == "exp") if args == [0] else None
    if op not in (*_ARITHMETIC, *_BOUNDED) and not (op == "div" and _is_uniform(value.args[1])):
        return None
    # Only zeros and ones are followed, which no rounding changes.
    is_zero = (
        (op in ("mul", "div", "neg", "abs", "cast") and args[0] == 0)
        or (op == "mul" and args[1] == 0)
        or (op == "sub" and args == [1, 1])
        or (op == "add" and args in ([1, -1], [-1, 1]))
    )
    return 0.0 if is_zero else 1.0 if op == "cast" and args == [1] else _SOME_NUMBER


def _is_uniform(value: m.Scalar) -> bool:
    """Whether it is a setting of the kernel, such as a slope."""
    return not m.contains(value, m.Load) and not nodes.lanes_in(value)
