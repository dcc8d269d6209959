"""Matrix products."""

from __future__ import annotations

from dataclasses import replace

from npu_triton.capacity.blocks import Blocks
from npu_triton.capacity.graph import Node
from npu_triton.capacity.rules.table import rule
from npu_triton.capacity.vector import Block, bits_of, long_sizes
from npu_triton.values import Step


@rule("dot")
def _dot(blocks: Blocks, step: Step) -> Block:
    """The cube core cannot reach UB. What it takes from the vector cores and what it gives them pass through GM."""
    graph, shape, dtype = blocks.graph, step.results[0].shape, step.dtype
    for factor in (blocks.of(step.arguments[name]) for name in ("input", "other") if name in step.arguments):
        if not (factor.in_gm or factor.product or factor.is_scalar):
            # The cube core also transposes what the vector cores have stored.
            node = factor.node.operands[0] if factor.node.op == "transpose" else factor.node
            store = Node("store", graph.region, (node,), node.shape, has_effect=True)
            store.is_indivisible = node is not factor.node
            graph.add_after(node, store)
    product = graph.add(Node("product", graph.region, has_effect=True))
    loaded = graph.add(Node("load", graph.region, (product,), long_sizes(shape), bits_of(dtype)))
    result = Block(loaded, shape, dtype, product=product)
    if step.arguments.get("acc") is None:
        return result
    total = blocks.of(step.arguments["acc"])
    return accumulated(blocks.unit.arithmetic("add", result, total), result, total)


def accumulated(total: Block, product: Block, other: Block) -> Block:
    """The cube core adds a product to what L0C holds: zeros, another product, or a sum that a loop carries."""
    if other.is_scalar and other.node.region.parent is None:
        return product
    if other.node.op == "carried" or other.sum_of is not None:
        return replace(total, sum_of=other.sum_of or other.node)
    return product if other.product is not None else total
