"""How large a value is for code that goes through all of it."""

from __future__ import annotations

from collections.abc import Collection

from npu_core import ir
from npu_pypto import limits
from npu_pypto.values.base import Bundle, Value


def checked_size(value: Value) -> int:
    """The elements at all levels of a value that is within the limits."""
    return limits.ELEMENTS.measure(value, limits.VALUE_DEPTH, _parts)


def _parts(value: Value) -> Collection[Value] | None:
    if isinstance(value, Bundle):
        return [tuple(value.members())]
    return value.args if isinstance(value, ir.Apply) else None
