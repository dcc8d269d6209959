"""Gives each buffer a life and an address, by the rules of the vendor's pass `hivm-plan-memory`."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field

from npu_core.diagnostics import Location
from npu_core.ir import BLOCK_BYTES
from npu_triton.capacity.graph import Node, Region

_SMALL = 64
"""A buffer of less than this share of UB is one that the search finds some gap for."""
_ALIASES = ("window", "chosen")
"""These name the buffers of their operands, and have none of their own."""


@dataclass(eq=False)
class Storage:
    """A range of UB, and the nodes that follow each other in it."""

    size: int
    start: int
    end: int
    nodes: list[Node]
    is_scratch: bool = False
    is_reserved: bool = False
    """What a loop carries is not written over by anything else."""


@dataclass(frozen=True)
class Holder:
    node: Node
    size: int
    is_scratch: bool


@dataclass(frozen=True)
class Plan:
    needed: int
    """In bytes, with the gaps that are left between buffers."""
    peak: Location | None = None
    """The line at which the most is live."""
    holders: list[Holder] = field(default_factory=list)
    margin: int = 0
    """The part of `needed` that only allows for the model's errors."""


class _Timeline:
    """The nodes in the order of the text. A region has a time of its own, at its end."""

    def __init__(self, root: Region) -> None:
        self.times: dict[Node | Region, int] = {}
        self.places: dict[Node, Region] = {}
        self._number(root)
        self.ends = {node: self.times[node] for node in self.places}
        """When each node's buffer is last needed."""
        for node in reversed(self.places):
            for operand in node.operands:
                if operand in self.places:
                    self._use(operand, node)

    def _number(self, region: Region) -> None:
        for item in region.items:
            if isinstance(item, Region):
                self._number(item)
            else:
                self.times[item], self.places[item] = len(self.times), region
        self.times[region] = len(self.times)

    def _use(self, node: Node, user: Node) -> None:
        """A buffer is freed only in the region that made it, so one that is read in a loop outlives the loop."""
        end, region = self.ends[user] if user.op in _ALIASES else self.times[user], self.places[user]
        while region.parent and not self._holds(region, node):
            end, region = max(end, self.times[region]), region.parent
        self.ends[node] = max(self.ends[node], end)

    def _holds(self, region: Region, node: Node) -> bool:
        place: Region | None = self.places[node]
        while place is not None and place is not region:
            place = place.parent
        return place is not None


def plan(root: Region, sizes: dict[Node, int], capacity: int) -> Plan:
    """A kernel whose buffers fit side by side gets no closer look."""
    if (total := sum(size + _aligned(node.scratch) for node, size in sizes.items())) <= capacity:
        return Plan(total)
    timeline = _Timeline(root)
    found = _plan_of(_storages(timeline, sizes, prefers_last=False), timeline, capacity)
    if found.needed <= capacity:
        return found
    # The compiler tries again with other choices of the operands that results overwrite.
    other = _plan_of(_storages(timeline, sizes, prefers_last=True), timeline, capacity)
    return min(found, other, key=lambda one: one.needed)


def is_large(size: int, capacity: int) -> bool:
    return _SMALL * size > capacity


def _plan_of(storages: list[Storage], timeline: _Timeline, capacity: int) -> Plan:
    changes: dict[int, int] = defaultdict(int)
    for storage in storages:
        changes[storage.start] += storage.size
        changes[storage.end + 1] -= storage.size
    moments = sorted(changes)
    most, moment = max(
        zip(itertools.accumulate(changes[at] for at in moments), moments, strict=True), key=lambda pair: pair[0]
    )
    holders = [
        Holder(_node_at(storage, moment, timeline), storage.size, storage.is_scratch)
        for storage in storages
        if storage.start <= moment <= storage.end
    ]
    peak = next(node.location for node in timeline.places if timeline.times[node] == moment)
    is_close = capacity // 2 < most <= capacity
    return Plan(_highest_address(storages, capacity) if is_close else most, peak, holders)


def _node_at(storage: Storage, moment: int, timeline: _Timeline) -> Node:
    past = [node for node in storage.nodes if timeline.times[node] <= moment] or storage.nodes
    return past[0] if storage.is_reserved else past[-1]


def _storages(timeline: _Timeline, sizes: dict[Node, int], prefers_last: bool) -> list[Storage]:
    held: dict[Node, Storage] = {}
    storages: list[Storage] = []
    yields = {node.operands[0]: node for node in timeline.places if node.op == "yield"}
    for node in timeline.places:
        time, end = timeline.times[node], timeline.ends[node]
        if not sizes.get(node):
            continue
        storage = _carried_storage(node, yields.get(node), timeline, held)
        if storage is None and node.is_in_place:
            freed = _freed_storages(node, timeline, sizes, held)
            storage = min(reversed(freed) if prefers_last else freed, key=lambda one: one.size, default=None)
        if storage is None:
            storages.append(storage := Storage(sizes[node], time, end, []))
        storage.nodes.append(node)
        storage.end, held[node] = max(storage.end, end), storage
        storage.is_reserved |= node.op == "carried"
        if node.scratch:
            storages.append(Storage(_aligned(node.scratch), time, time, [node], is_scratch=True))
    return storages


def _carried_storage(node: Node, passed: Node | None, timeline: _Timeline, held: dict[Node, Storage]) -> Storage | None:
    """The next value of what a loop carries is written straight over the old one, unless that is read later."""
    if (
        node.op in ("insert", "carried")
        and (first := held.get(_behind_windows(node.operands[0])))
        and first.is_reserved
    ):
        is_last = all(
            timeline.times[user] <= timeline.times[node]
            for user in node.operands[0].users
            if user.op not in ("yield", "window")
        )
        is_in_its_loop = node.operands[0].region is timeline.places[node]
        return first if is_last and is_in_its_loop else None
    if passed is None or timeline.places[node] is not timeline.places[passed]:
        return None
    carried = passed.operands[1]
    reads = (timeline.times[user] for user in carried.users if user.op != "yield")
    is_read_later = any(timeline.times[node] < time < timeline.times[passed] for time in reads)
    return None if is_read_later else held.get(carried)


def _behind_windows(node: Node) -> Node:
    while node.op == "window":
        node = node.operands[0]
    return node


def _freed_storages(
    node: Node, timeline: _Timeline, sizes: dict[Node, int], held: dict[Node, Storage]
) -> list[Storage]:
    """Those of the operands that are read for the last time, and that the result fits in."""
    return [
        storage
        for operand in (node.operands[:1] if node.op in ("insert", "carried") else node.operands)
        if (storage := held.get(operand)) and storage.end == timeline.times[node] and not storage.is_reserved
        if sizes[operand] >= sizes[node] and math.prod(operand.shape) == math.prod(node.shape)
        if operand.bits == node.bits or not node.needs_equal_size
    ]


def _highest_address(storages: list[Storage], capacity: int) -> int:
    """The compiler first keeps buffers apart, so that pipes overlap. When UB is full, it takes back more and more."""
    ordered = sorted(storages, key=_turn)
    large = [storage for storage in ordered if is_large(storage.size, capacity)]
    large_first = [*large, *(storage for storage in ordered if not is_large(storage.size, capacity))]
    ends = itertools.accumulate(storage.size for storage in large)
    least = _first_fit(ordered, 0)
    for apart in range(sum(end <= capacity for end in ends) + 1):
        if least > capacity:
            least = min(least, _first_fit(large_first, apart))
    return least


def _first_fit(storages: list[Storage], apart: int) -> int:
    """The first `apart` storages lie side by side, and each other takes the lowest address that is free in its life."""
    placed: list[tuple[int, Storage]] = []
    for storage in storages:
        shares = len(placed) >= apart
        taken = [
            (at, one.size)
            for at, one in placed
            if not shares or (one.start <= storage.end and storage.start <= one.end)
        ]
        address = 0
        for start, size in sorted(taken):
            if start - address >= storage.size:
                break
            address = max(address, start + size)
        placed.append((address, storage))
    return max(address + storage.size for address, storage in placed)


def _turn(storage: Storage) -> int:
    """What a transfer touches is placed first, and what the scalar unit touches is placed last."""
    for node in () if storage.is_scratch else reversed(storage.nodes):
        users = [one for user in node.users for one in (user.users if user.op in _ALIASES else (user,))]
        if (node.op == "load" and not node.is_scalar_loop) or any(user.op == "store" for user in users):
            return 0
        if node.is_scalar_loop or any(user.is_scalar_loop or user.op in ("read", "load") for user in users):
            return 2
    return 1


def _aligned(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES
