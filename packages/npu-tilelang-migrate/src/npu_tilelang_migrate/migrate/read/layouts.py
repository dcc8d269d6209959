"""The layout of a tensor whose sizes are names. The GPU dialect works out the same for sizes that are numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.layouts import Layout, Placement
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic.algebra import simplified
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, is_python, number
from npu_tilelang_migrate.reader.constructs import as_shape

Assume = Callable[[m.Scalar], None]
"""Has the port assert a condition on its factory's arguments."""


def placement_of(tensor: m.Buffer, layout: Any, assume: Assume) -> Placement:
    """As in TileLang, the new indices go into a dense tensor whose axes end at the largest that each can be."""
    layout = Layout(tensor.shape, layout) if callable(layout) else layout
    sizes = as_shape(layout.shape) if isinstance(layout, Layout) else ()
    if len(sizes) != tensor.rank or tensor.strides is not None or tensor.alias_of is not None:
        raise _not_followed(f"this layout of the tensor `{tensor}`")
    indices = tuple(Counter("index", m.INT32, m.Role.LOOP, extent=size) for size in sizes)
    moved = as_shape(layout.forward_fn(*indices))
    extents = [simplified(_largest(index, assume) + 1) for index in moved]
    offset = sum(index * math.prod(extents[axis + 1 :]) for axis, index in enumerate(moved))
    return Placement(tensor, indices, offset)


def _largest(index: m.Scalar, assume: Assume) -> Any:
    """The largest value of an index that is made of sums, products and digits of the counters."""
    if isinstance(index, Counter):
        return index.extent - 1
    if is_python(index) and (number(index) or 0) >= 0:
        return index
    match index:
        case m.Op("sub", (left, right)) if is_python(right) or isinstance(right, Counter):
            return m.apply("sub", _largest(left, assume), right if is_python(right) else 0)
        case m.Op("add" | "mul" as op, (left, right)):
            return m.apply(op, _largest(left, assume), _largest(right, assume))
        case m.Op("floordiv" | "mod" as op, (left, divisor)) if is_python(divisor):
            count = simplified(_largest(left, assume) + 1)
            # With a remainder, the last group would be padded, and the layout would reach past the tensor.
            is_whole = m.apply("eq", m.apply("mod", count, divisor), 0)
            if is_whole is not False and is_python(is_whole):
                assume(is_whole)
                return (count // divisor if op == "floordiv" else divisor) - 1
    raise _not_followed(f"`{index}` in the layout of a tensor")


def _not_followed(what: str) -> Refusal:
    hint = "give `T.Layout(shape, function)` a function of `+`, `-`, `*`, and `//` and `%` by divisors of the sizes"
    return Refusal(f"a port cannot follow {what}", hint=hint)
