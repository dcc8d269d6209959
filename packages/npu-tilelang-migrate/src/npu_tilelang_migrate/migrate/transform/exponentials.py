"""Turns `exp2(x * log2(e))` back into `exp(x)`, and `log2(x) * ln(2)` into `log(x)`.

GPU kernels work in base 2, which their hardware has. The NPU has base e, so a plain port would scale twice.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Meta, is_python, number

_LN2 = math.log(2)
_SAME_FLOAT32 = 1e-7
"""Kernels write these constants with any number of digits."""


def in_base_e(node: Any) -> Any:
    """The same value without `exp2` or `log2`, if a factor that is known at compile time can take the change."""
    match node:
        case m.Op("exp2", (power,)) if (scaled := _divided(power, 1 / _LN2)) is not None:
            return m.Op("exp", (scaled,), node.dtype)
        case m.Op("mul", (m.Op("log2") as log, factor) | (factor, m.Op("log2") as log)):
            if (scaled := _divided(factor, _LN2)) is not None:
                return _product("mul", m.Op("log", log.args, log.dtype), scaled, node.dtype)
        case m.Op("div", (m.Op("log2") as log, divisor)) if (scaled := _divided(divisor, 1 / _LN2)) is not None:
            return _product("div", m.Op("log", log.args, log.dtype), scaled, node.dtype)
    return node


def _divided(value: m.Scalar, constant: float) -> m.Scalar | None:
    """`value / constant` with no more instructions than `value`. It is best if the constant cancels."""

    def cancelled(factor: m.Scalar) -> m.Scalar | None:
        if isinstance(factor, Meta) and factor.formula is not None:
            return _in_each_term(factor.formula, cancelled)
        known = number(factor)
        if known is not None and math.isclose(abs(known), constant, rel_tol=_SAME_FLOAT32):
            return math.copysign(1.0, known)
        return known if known is not None and (known == 0 or math.isinf(known)) else None

    def folded(factor: m.Scalar) -> m.Scalar | None:
        if (known := number(factor)) is not None:
            return known / constant
        return m.Op("mul", (factor, 1 / constant), m.FLOAT32) if is_python(factor) else None

    found = _in_each_term(value, cancelled)
    found = _in_each_term(value, folded) if found is None else found
    if found is None and isinstance(value, m.Op) and value.op in ("add", "sub") and value.dtype == m.FLOAT32:
        # In `x * log2(e) - y`, the product that the first term loses pays for one on the second.
        terms = [_in_each_term(term, cancelled) for term in value.args]
        if any(new is not None and not is_python(old) for new, old in zip(terms, value.args, strict=True)):
            scaled = (m.Op("mul", (term, 1 / constant), m.FLOAT32) for term in value.args)
            chosen = (other if term is None else term for term, other in zip(terms, scaled, strict=True))
            return m.Op(value.op, tuple(chosen), m.FLOAT32)
    return found


def _in_each_term(value: m.Scalar, change: Callable[[m.Scalar], m.Scalar | None]) -> m.Scalar | None:
    """`value` with one factor of each of its terms changed, or None if a term has none that `change` takes."""
    if isinstance(value, m.Const) and value.dtype != m.FLOAT32:
        return None  # It was rounded to its dtype.
    if (changed := change(value)) is not None or not isinstance(value, m.Op) or not value.dtype.is_float:
        return changed
    op, args = value.op, value.args
    if op == "cast" and value.dtype == m.FLOAT32 and is_python(args[0]):
        return _in_each_term(args[0], change)
    if op in ("mul", "div"):
        for factor, other in (args[::-1], args) if op == "mul" else (args,):
            if (changed := _in_each_term(factor, change)) is not None:
                return _product(op, *((other, changed) if op == "mul" else (changed, other)), value.dtype)
    elif op in ("add", "sub", "neg", *algebra.SELECTS):
        kept = args[:1] if op in algebra.SELECTS else ()
        terms = [term for arg in args[len(kept) :] if (term := _in_each_term(arg, change)) is not None]
        if len(kept) + len(terms) == len(args):
            return m.Op(op, (*kept, *terms), value.dtype)
    return None


def _product(op: str, value: m.Scalar, factor: m.Scalar, dtype: m.DType) -> m.Scalar:
    """`op` is `mul` or `div`."""
    if number(factor) == 1:
        return value if is_python(value) or m.dtype_of(value).is_float else m.cast(value, dtype)
    return m.Op(op, (value, factor), dtype)
