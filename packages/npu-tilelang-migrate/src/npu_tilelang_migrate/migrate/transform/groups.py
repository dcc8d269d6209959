"""Has a map with one scale for each group of elements, as in `x[i, j] * scale[i, j // 128]`, go group by group.

Inside a group the scale is the same, so it is broadcast and not gathered one element at a time. The buffers of such a
map cannot be cut into tiles, so its pieces also bound the temporaries, of which a conversion to fp8 needs several.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.read.values import Fork
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, Meta, is_python
from npu_tilelang_migrate.migrate.symbolic.printer import python
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.nodes import For, Map, MapProgram
from npu_tilelang_migrate.migrate.transform.piece_sizes import PieceSizes

_SHORTEST_GROUP = 16


def split_into_groups(program: MapProgram, decided: Collection[str], sizes: PieceSizes) -> None:
    """`decided` are the conditions whose outcome is fixed in this variant."""
    steps = list(filter(_can_split, nodes.maps(program.body)))
    grouped = [step for step in steps if any(_group_size(step, lane) is not None for lane in step.lanes)]
    if not grouped:
        return
    _fork_if_arms_differ(program.body, grouped, decided)
    program.changes.append("work with one scale for each group of elements goes group by group")
    program.body = nodes.normalised(
        nodes.each_statement(program.body, lambda step: _in_pieces(step, sizes) if nodes.among(step, grouped) else step)
    )


def _fork_if_arms_differ(body: m.Block, grouped: list[Map], decided: Collection[str]) -> None:
    """A port has the buffers of both arms of a branch. Those of the other arm may be sized by groups of one."""
    for branch in m.find(body, m.If):
        arms, flag = (branch.body, branch.otherwise), branch.condition
        has_groups = all(any(nodes.among(step, grouped) for step in nodes.maps(arm)) for arm in arms)
        if has_groups and isinstance(flag, Meta) and flag.text not in decided:
            raise Fork(flag.text)


def _group_size(step: Map, lane: Counter) -> m.Scalar | None:
    """What the lane is divided by where it indexes a buffer on the chip. Of several sizes, the first counts."""
    indices = (index for load in nodes.reads(step) if not nodes.is_global(load) for index in load.starts)
    quotients = (index for index in indices if isinstance(index, m.Op) and index.op == "floordiv")
    sizes = (index.args[1] for index in quotients if index.args[0] is lane and is_python(index.args[1]))
    return next((size for size in sizes if (m.static(size) or _SHORTEST_GROUP) >= _SHORTEST_GROUP), None)


def _can_split(step: Map) -> bool:
    """Pieces run one after the other, so none may read what another writes."""
    own = [load for load in nodes.reads(step) if load.buffer is step.target.buffer]
    accumulates = step.op in nodes.REDUCTIONS and step.clear is False
    is_plain = accumulates or not (step.op or step.joined or step.colliding)
    is_plain = is_plain and all(m.same(load, step.target) for load in own)
    return is_plain and len(step.lanes) <= 2 and all(is_python(lane.extent) for lane in step.lanes)


def _in_pieces(step: Any, sizes: PieceSizes) -> m.Statement:
    widths: list[m.Scalar] = []
    loops: list[Counter] = []
    for lane in reversed(axes.row_and_column(step)):
        size = _group_size(step, lane)
        span = lane.extent if size is None else _named(m.apply("min", size, lane.extent))
        piece = nodes.lane(lane.name, sizes.rows(span, widths) if widths else sizes.columns(span))
        stride = piece.extent if widths or piece.extent is span else sizes.most
        group, part = _counter("group", lane.extent, span), _counter("part", span, stride)
        inner: Any = part * stride + piece
        place = algebra.simplified(group * span + inner)
        if size is not None:
            step = nodes.replaced(step, m.apply("floordiv", lane, size), group)
        lanes = tuple(piece if one is lane else one for one in step.lanes)
        step = nodes.substituted(step, {lane: place})
        step = dataclasses.replace(step, lanes=lanes, mask=(*step.mask, inner < span, place < lane.extent))
        widths.append(piece.extent)
        loops += [counter for counter in (part, group) if isinstance(counter, Counter)]
    made: m.Statement = step
    for counter in loops:
        made = For(counter, (made,), location=step.location)
    return made


def _named(size: m.Scalar) -> m.Scalar:
    """One name for a size, so that no later pass takes it apart or cuts it again."""
    size = algebra.simplified(size)
    return size if not isinstance(size, m.Op) else Meta(python(size), least=1, has_known_dtype=True)


def _counter(name: str, length: m.Scalar, step: m.Scalar) -> Any:
    count = 1 if algebra.equal(length, step) else algebra.simplified(m.apply("ceildiv", length, step))
    return 0 if m.static(count) == 1 else Counter(name, m.INT32, m.Role.LOOP, extent=count)
