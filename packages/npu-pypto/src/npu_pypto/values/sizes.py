"""How large a value is for code that goes through all of it."""

from __future__ import annotations

import itertools
from collections.abc import Collection

from npu_core import ir
from npu_pypto import limits
from npu_pypto.values.base import Bundle, Value

_NESTS = (tuple, list, set, frozenset, dict, slice, Bundle, ir.Apply)


def checked_size(value: Value) -> int:
    """The elements at all levels of a value that is within the limits. A shared part counts wherever it stands."""
    total, depth, level = 0, 0, [value]
    while True:
        nests = []
        for item in level:
            if isinstance(item, int):
                total += item.bit_length() // 64
            elif isinstance(item, str | bytes):
                total += len(item)
            elif isinstance(item, _NESTS):
                nests.append(item)
        groups = list(map(_parts, nests))
        total += sum(map(len, groups))
        limits.ELEMENTS.check(total)
        if not nests:
            return total
        depth += not all(isinstance(nest, ir.Apply) for nest in nests)
        limits.VALUE_DEPTH.check(depth)
        level = list(itertools.chain.from_iterable(groups))


def _parts(nest: Value) -> Collection[Value]:
    match nest:
        case ir.Apply():
            return nest.args
        case Bundle():
            return nest.members()
        case dict():
            return (*nest, *nest.values())
        case slice():
            return nest.start, nest.stop, nest.step
    parts: Collection[Value] = nest
    return parts
