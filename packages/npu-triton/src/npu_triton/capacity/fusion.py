"""The Ascend950 computes in vector registers, so a value that one fused loop makes and uses has no buffer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from npu_triton.capacity.graph import Node, Region

_PASSIVE = ("load", "store", "read", "window", "yield", "carried")
"""These do not end a run of instructions that could share a loop."""


@dataclass(eq=False)
class _Loop:
    reduction: str = ""
    inputs: set[Node] = field(default_factory=set)
    """Its reductions, and all that they are computed from."""


def fuse(region: Region) -> None:
    """Remove the nodes that stay in registers. What used them reads their operands instead."""
    fused = _in_registers(region)
    for node in fused:
        for user in node.users:
            user.operands = (*_replaced(user.operands, node, node.operands),)
        for operand in node.operands:
            operand.users = _replaced(operand.users, node, node.users)
    gone = set(fused)
    region.items = [item for item in region.items if item not in gone]
    for item in region.items:
        if isinstance(item, Region):
            fuse(item)
        elif item.is_elementwise:
            item.scratch, item.is_in_place, item.needs_equal_size = 0, True, True
    for function in _functions(region):
        _hold_together(function)


def _in_registers(region: Region) -> list[Node]:
    """A value that goes into one result moves to it. One that goes into several must adjoin their one loop."""
    loop_of: dict[Node, _Loop] = {}
    result_of: dict[Node, Node] = {}
    fused: list[Node] = []
    current = _Loop()
    for item in reversed(region.items):
        if isinstance(item, Region):
            current = _Loop()
            continue
        if not current.inputs.isdisjoint(item.users):
            current.inputs.add(item)
        if item.is_elementwise:
            loops = {loop_of.get(user) for user in item.users}
            results = {result_of.get(user, user) for user in item.users}
            loop = loops.pop() if len(loops) == 1 else None
            if loop is not None and len(results) == 1:
                result_of[item] = results.pop()
            if item in result_of or loop is current:
                fused.append(item)
            loop_of[item] = loop if loop and item in result_of else current
        elif item.is_reduction:
            # What follows needs the whole result, unless it is an independent reduction of the same kind.
            if current.reduction != item.op or item in current.inputs:
                current = _Loop(item.op)
            loop_of[item] = current
            current.inputs.add(item)
            if not item.shape:
                current = _Loop()  # The scalar unit first writes the value that it starts from.
        elif item.op not in _PASSIVE or item.is_masked:
            current = _Loop()
    return fused


def _functions(region: Region) -> Iterator[list[Node]]:
    """Loops that follow each other become one vector function. Stores wait until it has returned."""
    run: list[Node] = []
    for item in region.items:
        if isinstance(item, Node) and not item.is_reduction and (not item.shape or item.op in ("window", "store")):
            continue
        if isinstance(item, Node) and (item.is_elementwise or item.is_reduction or item.op == "copy"):
            # A reduction to a scalar starts a function, and a copy ends the one that fills its buffer.
            if run and (not item.shape or run[-1].op == "copy"):
                yield run
                run = []
            run.append(item)
        elif run:
            yield run
            run = []
    if run:
        yield run


def _hold_together(function: list[Node]) -> None:
    """A function's buffers are planned as those of one instruction: all are live until it returns."""
    *others, last = function
    if others and any(node.is_reduction for node in function):
        for node in function:
            node.is_in_place = False
    last.operands = (*dict.fromkeys((*last.operands, *(one for node in others for one in (*node.operands, node)))),)


def _replaced(nodes: Iterable[Node], old: Node, new: Iterable[Node]) -> list[Node]:
    return [*dict.fromkeys(one for node in nodes for one in (new if node is old else (node,)))]
