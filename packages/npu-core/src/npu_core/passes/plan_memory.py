"""Gives each logical buffer an address. Buffers that are never live together share bytes."""

from __future__ import annotations

import bisect
import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

from npu_core import ir
from npu_core.analysis.liveness import live_range, uses_by_buffer
from npu_core.analysis.outline import flatten, outline
from npu_core.chips import Chip, Space
from npu_core.diagnostics import Location
from npu_core.errors import MemoryOverflowError, attach_location
from npu_core.passes.placement import Placement


@dataclass(frozen=True, eq=False)
class _Need:
    buffer: ir.Buffer
    bytes: int
    first: int
    last: int
    location: Location | None


class _Sharing(enum.Enum):
    """Which buffers may share bytes, if they are never live together."""

    NONE = enum.auto()
    ALIKE = enum.auto()
    ALL = enum.auto()


@dataclass(eq=False)
class _Slot:
    """Bytes that buffers of one kind have been given."""

    start: int
    end: int
    kind: int
    live: int = 0
    """The steps at which one of the buffers is live, a bit each."""


def plan_memory(kernel: ir.Kernel, chip: Chip) -> ir.Kernel:
    steps = outline(kernel, ir.Ranges(kernel))
    order = {step: position for position, step in enumerate(flatten(steps))}
    uses = uses_by_buffer(steps)
    placements = {buffer: Placement(buffer, chip) for buffer in dict.fromkeys(ir.find(kernel.body, ir.Buffer))}
    sizes: dict[ir.Buffer, int] = {}
    for buffer, placement in placements.items():
        sizes[buffer.owner] = max(sizes.get(buffer.owner, 0), placement.bytes)
    needs = []
    for buffer, found in uses.items():
        # An author who gives addresses may pass data from one buffer to another by them.
        live = live_range(found, order) if buffer.at is None else (0, len(order))
        needs.append(_Need(buffer, sizes[buffer], *live, found[0].step.statement.location))
    addresses: dict[ir.Buffer, int] = {}
    share = kernel.user_sync is None
    for space in dict.fromkeys(buffer.space for buffer in uses):
        addresses |= _plan([need for need in needs if need.buffer.space is space], space, chip, share)

    def place(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.View) and isinstance(node.base, ir.Buffer):
            return placements[node.base].tile(node, addresses[node.base.owner])
        return node

    def place_operands(call: ir.Call) -> ir.Block:
        with attach_location(call.location):
            return (ir.rewrite(call, place),)

    return replace(kernel, body=ir.replace_statements(kernel.body, ir.Call, place_operands))


def _plan(needs: list[_Need], space: Space, chip: Chip, share: bool) -> dict[ir.Buffer, int]:
    # Where there is room, only like buffers share bytes: they overlap exactly, which needs the least sync.
    rules = [_Sharing.ALIKE, _Sharing.ALL]
    # The flags that sharing needs would hide those that an author has left out.
    for sharing in rules if share else [_Sharing.NONE, *rules]:
        addresses = {}
        for need, address in _first_fit(needs, sharing, chip.alignment(space)):
            addresses[need] = address
            # Only the last attempt goes on past the end of the memory, to say how much is needed.
            if address + need.bytes > chip.memory[space] and sharing is not _Sharing.ALL:
                break
        needed = max(address + need.bytes for need, address in addresses.items())
        if needed <= chip.memory[space]:
            return {need.buffer: address for need, address in addresses.items()}
    largest = sorted(needs, key=lambda need: -need.bytes)[:3]
    raise MemoryOverflowError(
        f"the kernel needs {needed} bytes of {space.name}, and the {chip.name} has {chip.memory[space]}",
        needed=needed,
        available=chip.memory[space],
        hint="use smaller tiles; the largest are " + ", ".join(f"`{n.buffer.name}` ({n.bytes} bytes)" for n in largest),
        location=largest[0].location,
    )


def _first_fit(needs: list[_Need], sharing: _Sharing, alignment: int) -> Iterator[tuple[_Need, int]]:
    """Each buffer with the lowest address that is free for it. Those with an address come first, then the largest."""
    kinds: dict[object, int] = {}
    slots: dict[tuple[int, int, int], _Slot] = {}
    by_address: list[_Slot] = []
    for need in sorted(needs, key=lambda need: (not isinstance(need.buffer.at, int), -need.bytes, need.first)):
        buffer = need.buffer
        kind = kinds.setdefault((buffer.shape, buffer.dtype), len(kinds)) if sharing is _Sharing.ALIKE else 0
        live = 1 if sharing is _Sharing.NONE else (2 << need.last) - (1 << need.first)
        address = buffer.at if isinstance(buffer.at, int) else _lowest_gap(by_address, need.bytes, kind, live)
        place = address, ir.round_up(address + need.bytes, alignment), kind
        if place not in slots:
            slots[place] = _Slot(*place)
            bisect.insort(by_address, slots[place], key=lambda slot: slot.start)
        slots[place].live |= live
        yield need, address


def _lowest_gap(slots: list[_Slot], size: int, kind: int, live: int) -> int:
    address = 0
    for slot in slots:
        if address + size <= slot.start:
            break
        if slot.end > address and (slot.kind != kind or slot.live & live):
            address = slot.end
    return address
