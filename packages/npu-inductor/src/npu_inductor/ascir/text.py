"""The text form of a graph, and the hash of its topology."""

from __future__ import annotations

import hashlib

from npu_inductor.ascir.graph import Graph, Node


def to_text(graph: Graph) -> str:
    lines = [f"{operand.name} = operand({operand.dtype}, {operand.extent})" for operand in graph.operands]
    lines += [f"{scalar.symbol} = scalar({scalar.dtype})" for scalar in graph.scalars]
    lines += [f"{axis.symbol} = {'reduced_axis' if axis.reduced else 'axis'}({axis.size})" for axis in graph.axes]
    names: dict[Node, str] = {}
    for node in graph.nodes:
        parts = [node.operand.name] if node.operand else []
        parts += [repr(node.constant.value)] if node.constant else []
        parts += [] if node.index is None else [str(node.index)]
        parts += [names[node.address]] if node.address else []
        parts += [repr(node.combine)] if node.combine else []
        parts += [names[arg] for arg in node.args]
        parts += [f"mask={names[node.mask]}"] if node.mask else []
        call = f"{node.op}({', '.join(parts)})"
        if node.op != "store":
            names[node] = f"v{len(names)}"
            call = f"{names[node]}: {node.dtype} = {call}"
        lines.append(call)
    return "\n".join(lines)


def topology_hash(graph: Graph) -> str:
    return hashlib.sha256(to_text(graph).encode()).hexdigest()[:32]
