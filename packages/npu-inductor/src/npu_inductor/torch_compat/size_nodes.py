"""Adds the nodes that compute symbolic sizes to a graph. torch 2.13 has a method for it; 2.10 to 2.12 need this one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy, map_arg
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from npu_inductor.errors import NeedsEager


def nodes_for_sizes(graph: Graph, sizes: Sequence[Any]) -> list[Node | int]:
    """A node or a constant for each size. New nodes go to the graph's current place of insertion."""
    if hasattr(graph, "materialize_symints"):
        return graph.materialize_symints(sizes)
    tracer, known = GraphAppendingTracer(graph), set(graph.nodes)
    # Dynamo passes each symbol of the tensors' sizes as an input of its own.
    inputs = [node for node in graph.find_nodes(op="placeholder") if isinstance(node.meta.get("val"), torch.SymInt)]
    symbols: Any = {node.meta["val"].node.expr: Proxy(node, tracer) for node in inputs}
    results = [_node_for(size, symbols) for size in sizes]
    for node in graph.nodes:
        if node not in known:
            node.meta["val"] = node.target(*map_arg(node.args, lambda operand: operand.meta["val"]))
    return results


def _node_for(size: Any, symbols: dict[Any, Any]) -> Node | int:
    if isinstance(size, int) or size.node.expr.is_number:
        return int(size)
    if not size.node.expr.free_symbols <= symbols.keys():
        raise NeedsEager("it returns a view of an argument with a size that is no input of the graph")
    node: Node = sympy_interp(PythonReferenceAnalysis, symbols, size.node.expr).node
    return node
