"""TVM's reduction across threads: `T.tvm_thread_allreduce`, inside a `T.attr` that holds its `T.comm_reducer`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from npu_core.errors import UnsupportedError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.structure import ThreadIndex, block_axes
from npu_tilelang_migrate.dialects.shared.structure import allocate
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader.constructs import Attribute
from npu_tilelang_migrate.reader.names import Name, Vocabulary, reader

NAMES = Vocabulary()

_SCOPE = "reduce_scope"
_KINDS = {"add": "sum", "max": "max", "min": "min"}


@dataclass(frozen=True)
class Combiner:
    kind: str
    """What follows `reduce_` in the name of the same reduction of a tile."""
    identity: m.Scalar


@NAMES.function()
def comm_reducer(combiner: Callable[..., Any], identity: Sequence[Any]) -> Combiner:
    if len(identity) == 1:
        operands = [m.Var(name, m.dtype_of(identity[0]), m.Role.LET) for name in "xy"]
        made = combiner(*operands)
        if isinstance(made, m.Op) and made.op in _KINDS and {*map(id, made.args)} == {*map(id, operands)}:
            return Combiner(_KINDS[made.op], identity[0])
    raise UnsupportedError(
        "this `T.comm_reducer` is not the sum, the maximum or the minimum of one value",
        hint="exchange the values through a shared buffer",
    )


@NAMES.function()
def attr(node: Any, attr_key: str, value: Any) -> Attribute:
    if attr_key != _SCOPE or not isinstance(node, Combiner):
        raise UnsupportedError(f"`T.attr` is supported only for a `{_SCOPE}`, and not for {attr_key!r}")
    return Attribute(attr_key, node)


@NAMES.function()
def tvm_thread_allreduce(count: Any, value: Any, condition: Any, result: Any, *along: Any, dtype: Any = None) -> None:
    """Each thread gets the total of those that differ from it only in the indices `along`."""
    current = reader()
    if (combiner := current.entered.get(_SCOPE)) is None:
        raise TileLangError(f"`T.tvm_thread_allreduce` stands only inside the `T.attr` of a `{_SCOPE}`")
    # TVM writes 0 for the index of an axis that has one thread.
    if not isinstance(result, m.Load) or not all(isinstance(one, ThreadIndex) or m.static(one) == 0 for one in along):
        message = "`T.tvm_thread_allreduce` takes 1, a value, a condition, an element and indices of threads"
        raise TileLangError(message, kind="BAD_ARGUMENTS")
    reduced = {one.axis for one in along if isinstance(one, ThreadIndex)}
    (group, groups), (member, members) = (
        _numbered([(index, extent) for index, extent in block_axes() if (index.axis in reduced) == is_reduced])
        for is_reduced in (False, True)
    )
    lanes, totals = (allocate("shared", shape, result.dtype) for shape in ((groups, members), (groups,)))
    lanes.name, totals.name = "lanes", "totals"
    given = value if m.static(condition) == 1 else m.apply("select", condition, value, combiner.identity)
    current.emit(m.Store(m.Load(lanes, (group, member)), m.scalar(given)))
    Name("sync_threads")()
    Name(f"reduce_{combiner.kind}")(lanes, totals, dim=1)
    Name("sync_threads")()
    current.emit(m.Store(result, m.Load(totals, (group,))))


def _numbered(axes: Sequence[tuple[ThreadIndex, m.Scalar]]) -> tuple[m.Scalar, m.Scalar]:
    """A thread's number among those that these axes span, and how many those are."""
    spanning: list[Any] = [(index, extent) for index, extent in reversed(axes) if m.static(extent) != 1]
    if not spanning:
        return 0, 1
    (first, count), rest = spanning[0], spanning[1:]
    number = functools.reduce(lambda outer, axis: outer * axis[1] + axis[0], rest, first)
    return number, math.prod((extent for _, extent in rest), start=count)
