"""A port computes 16-bit floats in float32. It rounds each step, as the GPU does, only where that shows in a result."""

from __future__ import annotations

import dataclasses
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Meta, is_python
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.nans import EXTREMES

KEEP_VALUES = ("min", "max", *EXTREMES, "neg", "abs")
"""The operations whose results need no rounding."""
_SHOW_LAST_BIT = (*m.COMPARISONS, "floor", "ceil", "trunc", "round", "cast", "bitcast")


def with_names_rounded(launch: m.Launch) -> m.Launch:
    """Spells the rounding out where it passes through a named value, since those are held as float32."""
    shown: set[int] = set()
    pending = [var for op in m.find(launch.body, m.Op) for var in _names_shown_by(op)]
    while pending:
        if id(var := pending.pop()) not in shown:
            shown.add(id(var))
            pending += _narrow_names(var.value)

    def change(node: Any) -> Any:
        if isinstance(node, m.Let) and id(node.var) in shown:
            value: Any = rounded_at_each_step(node.value)
            return dataclasses.replace(node, value=value)
        if isinstance(node, m.Op) and _names_shown_by(node):
            return m.Op(node.op, tuple(map(rounded_at_each_step, node.args)), node.dtype)
        return node

    return nodes.rewrite(launch, change) if shown else launch


def _names_shown_by(op: m.Op) -> list[m.Var]:
    return [var for arg in op.args for var in _narrow_names(arg)] if op.op in _SHOW_LAST_BIT else []


def _narrow_names(value: object) -> list[m.Var]:
    """The named values that 16-bit arithmetic reads, if the value is such arithmetic or such a name."""
    if not isinstance(value, m.Var | m.Op) or not value.dtype.is_float or value.dtype.bits != 16:
        return []
    if isinstance(value, m.Var):
        return [value] if value.value is not None else []
    return [] if value.op == "cast" else [var for arg in value.args for var in _narrow_names(arg)]


def rounded_at_each_step(value: m.Scalar) -> m.Scalar:
    """Round 16-bit arithmetic as the GPU does. That is worth its casts where the last bit can decide a result."""
    if not isinstance(value, m.Op) or not value.dtype.is_float or is_python(value):
        return value
    if value.op == "cast" and m.dtype_of(value.args[0]) == value.dtype:
        return value
    made = m.Op(value.op, tuple(map(rounded_at_each_step, value.args)), value.dtype)
    is_exact = value.op in ("cast", *KEEP_VALUES, *algebra.SELECTS)
    return made if is_exact or _is_float32_on_gpu(value) else m.Op("cast", (made,), value.dtype)


def _is_float32_on_gpu(value: m.Scalar) -> bool:
    """A Python float is a float32 there, and widens all that it meets."""
    if is_python(value):
        return m.dtype_of(value).is_float or not all(meta.has_known_dtype for meta in m.find(value, Meta))
    if isinstance(value, m.Op) and value.op != "cast" and value.dtype.is_float:
        return value.dtype.bits > 16 or any(map(_is_float32_on_gpu, value.args))
    return m.dtype_of(value) == m.FLOAT32
