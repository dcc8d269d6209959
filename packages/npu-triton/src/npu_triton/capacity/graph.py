"""The vector unit's work in a kernel, as the vendor's compiler sees it. Each node writes one buffer."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from npu_core.diagnostics import Location


@dataclass(eq=False)
class Region:
    """The whole kernel, the body of a loop, or one arm of a branch."""

    parent: Region | None = None
    is_loop: bool = False
    items: list[Node | Region] = field(default_factory=list)
    is_open: bool = True


@dataclass(eq=False)
class Node:
    op: str
    """These are not the names of arithmetic:

    - `load` and `store` move a block between GM and UB. `read` is the scalar unit's use of buffers.
    - `product` is the cube core's work, and `scalar` is a number. Neither has a buffer.
    - `carried` is the buffer that a loop carries, and `yield` ends the body with its next value.
    - `window` is another name for its operand's buffer, and `chosen` for those that the arms of a branch give.
    """
    region: Region
    operands: tuple[Node, ...] = ()
    shape: tuple[int, ...] = ()
    bits: int = 0
    """Of one element. It is zero if the node has no buffer in UB, as a scalar or a store."""
    scratch: int = 0
    """The bytes of a second buffer, which only this instruction uses."""
    is_elementwise: bool = False
    is_reduction: bool = False
    is_in_place: bool = False
    """Whether it can write over an operand of its own shape that nothing reads later."""
    needs_equal_size: bool = False
    """Whether that operand must also have elements of its own width."""
    pads_rows: bool = False
    """Whether it works row by row. Each row of its operands and of its result then starts on a block."""
    pads_elements: bool = False
    """Whether it is a transfer that skips elements in GM. Each of them then takes a block of UB."""
    is_padded: bool = False
    is_masked: bool = False
    is_indivisible: bool = False
    """Whether two cores may be unable to share it: a load through transposed pointers, or a transposed factor."""
    is_scalar_loop: bool = False
    """Whether the scalar unit does it, element by element."""
    has_effect: bool = False
    tensors: frozenset[int] = frozenset()
    """The arguments that a load or a store reaches."""
    location: Location | None = None
    name: str = ""
    """The variable that the user assigned it to."""
    views: set[tuple[int, ...]] = field(default_factory=set)
    """The shapes that it is given by new axes of size 1."""
    users: list[Node] = field(default_factory=list)
    yields: list[Node] = field(default_factory=list)
    """For `carried`, the node that passes its next value on."""


class Graph:
    """Adds nodes in the way that Triton's passes leave them: equal ones are shared, and invariant ones leave loops."""

    def __init__(self) -> None:
        self.root = self.region = Region()
        self.location: Location | None = None
        self._shared: dict[Hashable, Node] = {}

    def add(self, node: Node) -> Node:
        node.location = node.location or self.location
        node.region.items.append(node)
        for operand in node.operands:
            operand.users.append(node)
        return node

    def add_after(self, earlier: Node, node: Node) -> None:
        """Add a node right behind one of its operands, if that is in view."""
        node.region = self.visible(earlier.region)
        items = self.add(node).region.items
        if earlier in items:
            items.insert(items.index(earlier) + 1, items.pop())

    def pure(self, node: Node) -> Node:
        """Add a node that depends on nothing but its operands."""
        key = node.op, node.operands, node.shape, node.bits
        if (found := self._shared.get(key)) is None or not found.region.is_open:
            homes = [self.visible(operand.region) for operand in node.operands]
            while node.region.is_loop and node.region not in homes:
                node.region = node.region.parent or self.root
            found = self._shared[key] = self.add(node)
        return found

    def first_of_all(self, node: Node) -> Node:
        """Add a constant. MLIR keeps those at the start of the function."""
        node.region, count = self.root, len(self.root.items)
        found = self.pure(node)
        if len(self.root.items) > count:
            self.root.items.insert(0, self.root.items.pop())
        return found

    def scalar(self, value: Hashable, region: Region) -> Node:
        """A node that stands for a scalar, which is constant within all loops inside `region`."""
        return self._shared.setdefault((value, region), Node("scalar", region))

    def visible(self, region: Region) -> Region:
        """Where a value of some region counts as defined, seen from the present point."""
        while not region.is_open:
            region = region.parent or self.root
        return region

    @contextlib.contextmanager
    def inside(self, is_loop: bool) -> Iterator[Region]:
        """A region joins its parent only once it is complete, so what leaves a loop comes before it."""
        outer = self.region
        self.region = inner = Region(outer, is_loop)
        yield inner
        self.region, inner.is_open = outer, False
        outer.items.append(inner)


def nodes_in(region: Region) -> Iterator[Node]:
    for item in region.items:
        yield from nodes_in(item) if isinstance(item, Region) else (item,)


def remove_dead_nodes(root: Region) -> None:
    """Most of what goes is index arithmetic that only addressed memory."""
    live: set[Node] = set()
    pending = [node for node in nodes_in(root) if node.has_effect]
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += *node.operands, *node.yields
    regions = [root]
    for region in regions:
        region.items = [item for item in region.items if isinstance(item, Region) or item in live]
        regions += [item for item in region.items if isinstance(item, Region)]
    for node in live:
        node.users = [user for user in node.users if user in live]
