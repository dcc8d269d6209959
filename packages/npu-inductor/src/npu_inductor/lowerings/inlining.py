"""Limits how often Inductor evaluates a value that it has inlined.

It evaluates an inlined value again for each use, but decides when to stop inlining by the number of distinct
operations. So each further `x = x * x` doubles the compile time, for up to 30 of them.
"""

from __future__ import annotations

from torch._inductor import ir
from torch._inductor.graph import GraphLowering
from torch.fx import Node
from torch.utils import _pytree as pytree

_EVALUATIONS = "npu_evaluations"
_MAX_EVALUATIONS = 256
"""Inductor stops at 100 distinct operations, so only a value with many repeats comes to this."""


def limit_inlining(graph: GraphLowering, node: Node, result: object) -> None:
    """Give a node's result a buffer if evaluating it takes too long. Fusion removes the buffer again."""
    if not isinstance(result, ir.TensorBox) or not _is_inlined(result):
        return
    operands = (leaf for leaf in pytree.tree_leaves((node.args, node.kwargs)) if isinstance(leaf, Node))
    inlined = (operand for operand in operands if _is_inlined(graph.env.get(operand)))
    node.meta[_EVALUATIONS] = 1 + sum(operand.meta.get(_EVALUATIONS, 1) for operand in inlined)
    if node.meta[_EVALUATIONS] > _MAX_EVALUATIONS:
        result.realize()


def _is_inlined(value: object) -> bool:
    while isinstance(value, ir.MutableBox | ir.BaseView):
        value = value.data
    return isinstance(value, ir.Pointwise)
