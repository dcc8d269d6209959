"""The size of each buffer: its padding, and its share when two vector cores split the work."""

from __future__ import annotations

import math
from collections.abc import Callable

from npu_core.ir import BLOCK_BYTES
from npu_triton.capacity.graph import Node, Region, nodes_in

_BLOCK_BITS = 8 * BLOCK_BYTES
_WORDS_IN_A_BLOCK = 8


def sizes_of(root: Region, pads: bool) -> dict[Node, int]:
    nodes = list(nodes_in(root))
    by_elements = _sharing_a_layout(nodes, lambda node: pads and node.pads_elements)
    by_rows = _sharing_a_layout(
        nodes, lambda node: pads and node.pads_rows and len(node.shape + _operand_shape(node)) > 2
    )
    # The Ascend950 often keeps whole products, and stages factors for L1 besides. No sharing is the safe guess there.
    halved = split_nodes(nodes) if pads else set()
    sizes: dict[Node, int] = {}
    for node in nodes:
        count, bits = math.prod(node.shape), node.bits
        if node in by_elements and bits:
            bits = _BLOCK_BITS
        elif node in by_rows and len(node.shape) > 1 and (bits > 1 or node.shape[-1] % _WORDS_IN_A_BLOCK):
            count, bits = count // node.shape[-1], _rounded(node.shape[-1] * bits)
        node.is_padded = count * bits > math.prod(node.shape) * node.bits
        if node.is_padded and node.op.startswith(("cast", "narrow")):
            node.is_in_place = False  # Only a cast of one unbroken run can work in place.
        if node in by_elements and len(node.shape) > 1 and node.is_elementwise:
            node.is_in_place = False  # Rows of padded elements become a scalar loop, which writes a new block.
        if node.is_reduction and not by_elements.isdisjoint(node.operands):
            node.scratch = sizes[node.operands[0]]
        if node in halved and (len(node.shape) > 1 or len(_operand_shape(node)) > 1):
            count, node.scratch = -(-count // 2), node.scratch // 2
        sizes[node] = _rounded(count * bits) // 8
    return sizes


def split_nodes(nodes: list[Node]) -> set[Node]:
    """In a kernel with a product, each of two vector cores takes half of the rows, if the compiler sees how."""
    if not any(node.op == "product" for node in nodes) or _has_obstacle(nodes):
        return set()
    # Blocks that are reduced to one number have no axis to share.
    whole: set[Node] = set()
    pending = [node.operands[0] for node in nodes if node.op.startswith("partial")]
    while pending:
        if (node := pending.pop()) not in whole and node.shape:
            whole.add(node)
            pending += (*node.operands, *node.users) if node.op not in ("fill", "arange") else ()
    return set(nodes) - whole


def _has_obstacle(nodes: list[Node]) -> bool:
    """A tensor that is both read and written, a gather, a transpose, or a masked vector that is a row and a column."""
    written = {tensor for node in nodes if node.op == "store" for tensor in node.tensors}
    return any(node.is_indivisible for node in nodes) or any(
        written & load.tensors or load.is_scalar_loop or (load.is_masked and len(load.views) > 1)
        for load in nodes
        if load.op == "load"
    )


def _operand_shape(node: Node) -> tuple[int, ...]:
    return max((operand.shape for operand in node.operands), key=len, default=())


def _sharing_a_layout(nodes: list[Node], needs: Callable[[Node], bool]) -> set[Node]:
    """Padding spreads from the instructions that need it, through all that work element by element."""
    found: set[Node] = set()
    pending = [one for node in nodes if needs(node) for one in (node, *node.operands)]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            operands = node.operands if _keeps_layout(node) else ()
            pending += (one for one in (*operands, *filter(_keeps_layout, node.users)) if one.shape == node.shape)
    return found


def _keeps_layout(node: Node) -> bool:
    return node.is_elementwise or node.op in ("carried", "window", "chosen")


def _rounded(bits: int) -> int:
    return -(-bits // _BLOCK_BITS) * _BLOCK_BITS
