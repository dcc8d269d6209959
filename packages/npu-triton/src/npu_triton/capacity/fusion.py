"""The Ascend950 computes in vector registers, so a value that one fused loop makes and uses has no buffer."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from npu_triton.capacity.graph import Node, Region

_PASSIVE = ("load", "store", "read", "window", "yield", "carried")
"""These do not end a run of instructions that could share a loop."""


@dataclass(eq=False)
class _Loop:
    reduction: str = ""


def fuse(region: Region) -> None:
    """Remove the nodes that stay in registers. What used them reads their operands instead."""
    loop_of: dict[Node, _Loop] = {}
    fused: list[Node] = []
    current = _Loop()
    for item in reversed(region.items):
        if isinstance(item, Region):
            fuse(item)
            current = _Loop()
        elif item.is_elementwise:
            item.scratch, item.is_in_place = 0, True
            loops = {loop_of.get(user) for user in item.users}
            if len(loops) == 1 and (loop := loops.pop()) is not None:
                fused.append(item)
            else:
                loop = current
            loop_of[item] = loop
        elif item.is_reduction:
            # What follows needs the whole result, unless it is another reduction of the same kind.
            loop_of[item] = current = current if current.reduction == item.op else _Loop(item.op)
        elif item.op not in _PASSIVE:
            current = _Loop()
    for node in fused:
        for user in node.users:
            user.operands = (*_replaced(user.operands, node, node.operands),)
        for operand in node.operands:
            operand.users = _replaced(operand.users, node, node.users)
    gone = set(fused)
    region.items = [item for item in region.items if item not in gone]


def _replaced(nodes: Iterable[Node], old: Node, new: Iterable[Node]) -> list[Node]:
    return [*dict.fromkeys(one for node in nodes for one in (new if node is old else (node,)))]
