"""Cuts the axes where masks change, so that `cat` and padding need no masked access."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import sympy
from torch.utils._sympy.functions import FloorDiv

from npu_inductor.ascir.builder import assume
from npu_inductor.ascir.graph import Axis, Graph, Node, in_order
from npu_inductor.ascir.indexing import strides

MAX_PIECES = 32
"""Each piece is a copy of the kernel's body, and costs compile time."""


@dataclass(frozen=True)
class Piece:
    graph: Graph
    bounds: dict[Axis, tuple[sympy.Expr, sympy.Expr]]
    """Where the piece starts and stops on the axes that are cut. A bound may lie outside its axis."""


@dataclass(frozen=True)
class _Threshold:
    """`condition` has the value `below` where `axis < cut`, and the other value elsewhere."""

    condition: Node
    axis: Axis
    cut: sympy.Expr
    below: bool


def cut_at_masks(graph: Graph) -> list[Piece]:
    """Boxes that together cover the axes, each with the graph that holds inside it."""
    masks = in_order(node.mask for node in graph.accesses if node.mask is not None)
    thresholds = [found for node in masks if (found := _threshold(node, graph.axes))]
    cuts: dict[Axis, list[sympy.Expr]] = {}
    for axis in reversed(graph.axes):
        ordered = _in_rising_order([found.cut for found in thresholds if found.axis == axis])
        if ordered and math.prod(len(other) + 1 for other in (*cuts.values(), ordered)) <= MAX_PIECES:
            cuts[axis] = ordered

    pieces = []
    for choice in itertools.product(*(range(len(ordered) + 1) for ordered in cuts.values())):
        position = dict(zip(cuts, choice, strict=True))
        bounds = {axis: tuple([sympy.S.Zero, *cuts[axis], axis.size][at : at + 2]) for axis, at in position.items()}
        conditions = {
            found.condition: found.below == (position[found.axis] <= cuts[found.axis].index(found.cut))
            for found in thresholds
            if found.cut in cuts.get(found.axis, ())
        }
        if not any((stop - start).is_nonpositive for start, stop in bounds.values()):
            pieces.append(Piece(assume(graph, conditions), bounds))
    return pieces


def _threshold(node: Node, axes: tuple[Axis, ...]) -> _Threshold | None:
    if node.op not in ("lt", "le", "gt", "ge"):
        return None
    left, right = map(_as_index, node.args)
    if left is None or right is None:
        return None
    # Among integers, each of the four comparisons can be written as `excess < 0`.
    excess = {"lt": left - right, "le": left - right - 1, "gt": right - left, "ge": right - left - 1}[node.op]
    used = [axis for axis in axes if excess.has(axis.symbol)]
    steps = strides(excess, (used[0].symbol,)) if len(used) == 1 else None
    if steps is None or not steps[0].is_Integer or steps[0] == 0:
        return None
    step, offset = steps[0], excess.xreplace({used[0].symbol: sympy.S.Zero})
    if step > 0:
        return _Threshold(node, used[0], FloorDiv(step - 1 - offset, step), below=True)
    return _Threshold(node, used[0], FloorDiv(offset, -step) + 1, below=False)


def _as_index(node: Node) -> sympy.Expr | None:
    if node.constant is not None and node.dtype.is_integer:
        return sympy.Integer(node.constant.value)
    return node.index if node.op == "index" else None


def _in_rising_order(cuts: list[sympy.Expr]) -> list[sympy.Expr]:
    """The distinct cuts, without those whose place among the others depends on the sizes."""
    ordered: list[sympy.Expr] = []
    for cut in dict.fromkeys(cuts):
        before = [other for other in ordered if (cut - other).is_nonnegative]
        after = [other for other in ordered if (other - cut).is_nonnegative]
        if len(before) + len(after) == len(ordered):
            ordered = [*before, cut, *after]
    return ordered
