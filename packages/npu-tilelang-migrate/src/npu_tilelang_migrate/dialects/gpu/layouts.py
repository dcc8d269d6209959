"""`T.annotate_layout`. On the chip a layout changes no result, but that of a tensor says where its elements lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npu_core.errors import UnsupportedError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.reader.constructs import as_shape
from npu_tilelang_migrate.reader.names import Instruction, Vocabulary, reader

NAMES = Vocabulary()

_HINT = "give `T.Layout(shape, function)` fixed sizes and a function of `+`, `-`, `*`, `//` and `%`"


@dataclass(frozen=True)
class Layout:
    shape: Any
    forward_fn: Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Placement:
    """The element of `tensor` at `indices` lies `offset` elements from its start."""

    tensor: m.Buffer
    indices: tuple[m.Var, ...]
    offset: m.Scalar


NAMES.update(Layout=Layout)
PLACE = Instruction(lambda lowering, placement: None)


def placements(launch: m.Launch) -> dict[m.Buffer, Placement]:
    """A layout holds for the whole launch, wherever it is named."""
    found = (call.arguments["placement"] for call in m.find(launch, m.Call) if call.instruction is PLACE)
    return {placement.tensor: placement for placement in found}


@NAMES.function()
def annotate_layout(layout_map: Mapping[Any, Any]) -> None:
    for buffer, layout in layout_map.items():
        if getattr(buffer, "scope", None) == "global":
            reader().emit(m.Call("annotate_layout", PLACE, {"placement": _placement(buffer, layout)}))


def _placement(tensor: m.Buffer, layout: Any) -> Placement:
    """As in TileLang, the new indices go into a dense tensor whose axes end at the largest that each can be."""
    layout = Layout(tensor.shape, layout) if callable(layout) else layout
    sizes = [m.static(size) or 0 for size in as_shape(layout.shape)] if isinstance(layout, Layout) else []
    if len(sizes) != tensor.rank or not all(sizes) or tensor.strides is not None or tensor.alias_of is not None:
        raise UnsupportedError(f"the simulator cannot follow this layout of the tensor `{tensor}`", hint=_HINT)
    indices = tuple(m.Var("index", m.INT32, m.Role.LOOP) for _ in sizes)
    moved = as_shape(layout.forward_fn(*indices))
    extents = [_bounds(index, indices, sizes)[1] + 1 for index in moved]
    offset = sum(index * math.prod(extents[axis + 1 :]) for axis, index in enumerate(moved))
    return Placement(tensor, indices, offset)


def _bounds(value: m.Scalar, indices: Sequence[m.Var], sizes: Sequence[int]) -> tuple[int, int]:
    if (known := m.static(value)) is not None:
        return known, known
    for index, size in zip(indices, sizes, strict=True):
        if value is index:
            return 0, size - 1
    if not isinstance(value, m.Op) or value.op not in ("add", "sub", "mul", "floordiv", "mod"):
        raise UnsupportedError(f"the simulator cannot follow `{value}` in the layout of a tensor", hint=_HINT)
    left, right = (_bounds(arg, indices, sizes) for arg in value.args)
    if value.op == "mod" and (right[0] != right[1] or left[0] // right[0] != left[1] // right[0]):
        return 0, right[1] - 1
    corners = [m.apply(value.op, a, b) for a in left for b in right]
    return min(corners), max(corners)
