"""Chooses the two axes that a tile spans, so that as many accesses as possible are dense."""

from __future__ import annotations

import enum
import itertools
import math
from dataclasses import dataclass, replace

from npu_core.base.logs import log
from npu_inductor.ascir.graph import Axis, Graph, Node
from npu_inductor.ascir.indexing import strides

TILE_ELEMENTS = 8192
"""Larger tiles gain nothing more, and leave fewer to share among the cores."""


class AccessKind(enum.Enum):
    """How an access reaches a tile. The value is its cost for an element, relative to the others."""

    BROADCAST = 0.25
    DENSE = 1.0
    TRANSPOSED = 3.0
    STRIDED = 6.0
    GATHERED = 16.0


_ROW_COST = 4.0
_TILE_COST = 256.0


@dataclass(frozen=True)
class Plane:
    """The axes along a tile's rows and columns. The others are loops around it."""

    row: Axis | None
    col: Axis | None

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in (self.row, self.col) if axis is not None)

    def access_kind(self, access: Node) -> AccessKind:
        if access.address and any(map(access.address.depends_on, self.axes)):
            return AccessKind.GATHERED
        steps = strides(access.index, tuple(axis.symbol for axis in self.axes))
        if steps is None:
            return AccessKind.GATHERED
        if not steps or steps[-1] == 0:
            return AccessKind.BROADCAST
        if steps[-1] == 1:
            return AccessKind.DENSE
        return AccessKind.TRANSPOSED if steps[0] == 1 else AccessKind.STRIDED


def choose_plane(graph: Graph, accesses: list[Node]) -> Plane:
    # Inner axes come first, and so win ties.
    inner_first = graph.axes[::-1]
    planes = [Plane(row, col) for col, row in itertools.permutations(inner_first, 2)]
    planes += [Plane(None, col) for col in inner_first]
    if graph.reduced_axes:
        planes = [plane for plane in planes if any(axis.reduced for axis in plane.axes)]
    plane = min(planes, key=lambda plane: _cost(graph, plane, accesses), default=Plane(None, None))

    order = ", ".join(str(axis.symbol) for axis in (*(a for a in graph.axes if a not in plane.axes), *plane.axes))
    log.debug(f"Finally transposed order is ({order}) with score {_cost(graph, plane, accesses):.2f}")
    for access in accesses:
        index = f"an indirect index + {access.index}" if access.address else access.index
        kind, row = plane.access_kind(access), plane.row
        is_repeated = kind is not AccessKind.BROADCAST and row is not None and not access.depends_on(row)
        rows = ", and broadcast over the rows" if is_repeated else ""
        log.debug(f"Road for {index} under ({order}) is {kind.name.lower()}{rows}")
    return plane


def _cost(graph: Graph, plane: Plane, accesses: list[Node]) -> float:
    rows, cols = (max(axis.hint, 1) if axis else 1 for axis in (plane.row, plane.col))
    overhead = _ROW_COST / min(cols, TILE_ELEMENTS) + _TILE_COST / min(rows * cols, TILE_ELEMENTS)
    return sum((plane.access_kind(access).value + overhead) * _weight(graph, access) for access in accesses)


def _weight(graph: Graph, access: Node) -> float:
    # A strided store costs more than a strided load: it writes parts of blocks.
    weight = 1.5 if access.op == "store" else 1
    # A reduction's result is stored, and what joins it is loaded, once for all the elements that went into it.
    if not any(map(replace(access, args=()).depends_on, graph.reduced_axes)):
        return weight / max(math.prod(axis.hint for axis in graph.reduced_axes), 1)
    return weight
