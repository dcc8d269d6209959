"""Which lanes are one axis of the kernel's tiles, and what may be done with such an axis."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.algebra import polynomial
from npu_tilelang_migrate.migrate.symbolic.meta import Counter
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.nodes import For, Map, MapProgram


def all_lanes(block: object) -> list[Counter]:
    return nodes.unique(lane for step in nodes.maps(block) for lane in step.lanes)


def unify(program: MapProgram) -> None:
    """Make one lane of those that sweep the same axis of a buffer, or the same part of a tensor."""
    first: dict[object, Counter] = {}
    groups = {id(lane): [lane] for lane in all_lanes(program.body)}
    together = [{id(lane) for lane in step.lanes} for step in nodes.maps(program.body)]
    for key, lane in _roles(program):
        ours, theirs = groups[id(lane)], groups[id(first.setdefault(key, lane))]
        members = {id(member) for member in (*ours, *theirs)}
        if ours is not theirs and algebra.equal(ours[0].extent, theirs[0].extent):  # noqa: SIM102
            if all(len(members & lanes) < 2 for lanes in together):
                theirs += ours
                groups.update({id(member): theirs for member in ours})
    program.body = nodes.substituted(program.body, {lane: groups[id(lane)][0] for lane in all_lanes(program.body)})


def _roles(program: MapProgram) -> Iterator[tuple[object, Counter]]:
    for load in sorted(nodes.accesses(program.body), key=nodes.is_global):
        for axis, index in enumerate(load.starts):
            if not nodes.is_global(load):
                if isinstance(index, Counter) and nodes.is_lane(index):
                    yield (load.buffer, axis), index
                continue
            value = polynomial(index)
            for lane in (lane for lane in nodes.lanes_in(index) if value.split(lane)[0] == 1):
                extent = polynomial(lane.extent)
                yield (load.buffer, axis, value.split(lane)[1], extent), lane
                yield from ((id(block), lane) for block in program.grid if value.split(block)[0] == extent)


def dimensions(block: object, lane: Counter) -> set[tuple[m.Buffer, int]]:
    """The axes of buffers on the chip that a lane indexes as it is."""
    loads = (load for load in nodes.accesses(block) if not nodes.is_global(load))
    return {(load.buffer, axis) for load in loads for axis, index in enumerate(load.starts) if index is lane}


def covers_buffer(element: m.Load) -> bool:
    """Whether an element stands for all of its buffer, as the lanes go through their values."""
    lanes = nodes.unique(filter(nodes.is_lane, element.starts))
    sizes = element.buffer.shape
    return len(lanes) == len(sizes) and all(map(algebra.equal, (lane.extent for lane in lanes), sizes))


def is_regular(block: m.Block, lane: Counter) -> bool:
    """Whether on the chip it sweeps only whole axes, which nothing else indexes. Then its extent can change."""
    swept = dimensions(block, lane)
    stores = (step.target for step in nodes.maps(block) if not nodes.is_global(step.target))
    if any(index is not lane and nodes.mentions(index, lane) for target in stores for index in target.starts):
        return False
    for load in (load for load in nodes.accesses(block) if not nodes.is_global(load)):
        for axis, index in enumerate(load.starts):
            is_direct = any(atom is lane for atom in _outside_loads(index))
            if (is_direct or (load.buffer, axis) in swept) and index is not lane:
                return False
        if sum(index is lane for index in load.starts) > 1:
            return False
    return all(algebra.equal(buffer.shape[axis], lane.extent) for buffer, axis in swept)


def _outside_loads(value: m.Scalar) -> Iterator[m.Scalar]:
    yield from (leaf for arg in value.args for leaf in _outside_loads(arg)) if isinstance(value, m.Op) else [value]


def tensors_agree(block: m.Block, lane: Counter) -> bool:
    """Whether the elements of a lane never meet in a tensor, so that its parts may run in any order."""
    for tensor in filter(nodes.is_global, nodes.written_in(block)):
        uses = [load for load in nodes.accesses(block) if load.buffer is tensor]
        writes = [step for step in nodes.maps(block) if step.target.buffer is tensor]
        if all(step.op == "atomic" for step in writes) and len(uses) == len(writes):
            continue
        if any(nodes.mentions(use, lane) for use in uses) and not all(
            _never_cross(a, b, lane) for a, b in itertools.combinations(uses, 2)
        ):
            return False
    return True


def _never_cross(a: m.Load, b: m.Load, lane: Counter) -> bool:
    for first, second in zip(a.starts, b.starts, strict=True):
        gap = polynomial(first) - polynomial(second)
        if gap == 0 and any(atom is lane for atom in _outside_loads(first)):
            return True
        own = nodes.unique(m.find([first, second], Counter))
        for low, high in ((first, second), (second, first)):
            others = {one: Counter("", extent=one.extent) for one in own if one.role is not m.Role.BLOCK}
            if algebra.is_natural(polynomial(nodes.substituted(high, others)) - polynomial(low) - 1):
                return True
    return False


def is_free(block: m.Block, lane: Counter) -> bool:
    """Whether its parts can go to different blocks."""
    steps = nodes.maps(block)
    if any(nodes.among(lane, step.joined) for step in steps):
        return False
    stores = [step for step in steps if nodes.is_global(step.target)]
    return (
        all(nodes.mentions(step.target, lane) for step in stores)
        and is_regular(block, lane)
        and tensors_agree(block, lane)
        and not any(_may_repeat(step, lane) for step in stores)
    )


def _may_repeat(store: Map, lane: Counter) -> bool:
    """Whether a store at a computed index may name an element twice. In two blocks, that would be a race of cores."""
    atoms = (atom for index in store.target.starts for atom in polynomial(index).atoms)
    return not store.op and not nodes.among(lane, atoms) and nodes.among(lane, store.colliding)


def renumbered(block: Any, lane: Counter, value: m.Scalar) -> Any:
    """With `value` for a regular lane wherever it does not just sweep a buffer on the chip."""
    spare = Counter("", m.INT32, m.Role.THREAD)

    def hidden(node: Any) -> Any:
        if isinstance(node, m.Load) and not nodes.is_global(node):
            return m.Load(node.buffer, tuple(spare if index is lane else index for index in node.starts))
        if isinstance(node, Map):
            return dataclasses.replace(node, lanes=tuple(spare if one is lane else one for one in node.lanes))
        return node

    return nodes.substituted(nodes.substituted(nodes.rewrite(block, hidden), {lane: value}), {spare: lane})


def resize(block: m.Block, lane: Counter, extent: m.Scalar) -> None:
    lane.extent = extent
    for buffer, axis in dimensions(block, lane):
        buffer.shape = (*buffer.shape[:axis], extent, *buffer.shape[axis + 1 :])


def uses(block: m.Block, counter: Counter) -> bool:
    return nodes.mentions([block, [loop.counter.extent for loop in m.find(block, For)]], counter)


def counting_on(outer: Counter, lane: Counter, block: m.Block) -> m.Block | None:
    """`block` with `lane` counting on through `outer`, if only `outer * extent + lane` was used."""
    extent, swept = lane.extent, dimensions(block, lane)
    lane.extent = algebra.simplified(outer.extent * extent)
    block = nodes.normalised(renumbered(block, lane, lane - outer * extent))
    if uses(block, outer):
        lane.extent = extent
        return None
    for buffer, axis in swept:
        buffer.shape = (*buffer.shape[:axis], lane.extent, *buffer.shape[axis + 1 :])
    return block


def past(step: Map, lane: Counter, length: m.Scalar) -> Map:
    """A map for any element of a lane from `length` on."""
    return nodes.substituted(step, {lane: length + Counter("", extent=m.Unknown("any"))})


def is_dead(step: Map, edges: bool = True) -> bool:
    """Whether its mask never holds or, with `edges`, its target is sure to lie past the end of a tensor."""
    pairs = zip(step.target.starts, step.target.buffer.shape, strict=True) if edges else ()
    return any(algebra.at_most(size, index) for index, size in pairs) or any(
        algebra.simplified(test) is False for test in step.mask
    )


def row_and_column(step: Map) -> list[Counter]:
    """The lanes of a map, outermost first."""
    if step.op == "gemm":
        return list(step.lanes[:2])
    loads = sorted([step.target, *nodes.reads(step)], key=nodes.is_global)
    for load in loads if len(step.lanes) > 1 else ():
        if all(nodes.mentions(load, lane) for lane in step.lanes):

            def place(lane: Counter, load: m.Load = load) -> tuple[int, bool]:
                axis = max(axis for axis, index in enumerate(load.starts) if nodes.mentions(index, lane))
                return axis, polynomial(load.starts[axis]).split(lane)[0] == 1

            return sorted(step.lanes, key=place)
    return list(step.lanes)


def row_lanes(block: m.Block) -> list[Counter]:
    """The lanes that run down the rows of tiles. A vector along one of them is a column."""
    orders = [row_and_column(step) for step in nodes.maps(block) if len(step.lanes) > 1]
    across = [lane for step in nodes.maps(block) if step.op == "gemm" for lane in step.lanes[1:]]
    return nodes.unique(lane for order in orders for lane in order[:-1] if not nodes.among(lane, across))
