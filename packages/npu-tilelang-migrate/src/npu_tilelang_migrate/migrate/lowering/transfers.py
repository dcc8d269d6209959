"""Moves elements between a tile and a tensor, or a part of a buffer. Every copy stops at the edges."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.lowering.emitter import Emitter, in_range
from npu_tilelang_migrate.migrate.lowering.spans import Bounds, Span
from npu_tilelang_migrate.migrate.lowering.steps import Frame, Held
from npu_tilelang_migrate.migrate.passes import nodes
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.algebra import polynomial, simplified
from npu_tilelang_migrate.migrate.symbolic.meta import Counter


def swept(load: m.Load, frame: Frame) -> dict[int, Counter]:
    """For each axis that a copy can run along, the lane that steps through it."""
    found: dict[int, Counter] = {}
    for lane in reversed(frame.lanes):
        own = [axis for axis, index in enumerate(load.starts) if nodes.mentions(index, lane)]
        if len(own) == 1 and own[0] not in found:
            slope, rest = polynomial(load.starts[own[0]]).split(lane)
            if slope == 1 and not nodes.mentions(rest.atoms, lane):
                found[own[0]] = lane
    return dict(sorted(found.items()))


def _stored_frame(load: m.Load, frame: Frame) -> Frame:
    """A frame's lanes in the order in which memory has them."""
    lanes = list(swept(load, frame).values())
    return frame.turned() if len(lanes) == 2 and lanes[0] is frame.col else frame


def as_tile(out: Emitter, load: m.Load) -> Held | None:
    """The buffer itself, if the indices sweep exactly all of it."""
    placed = out.placed(load)
    if nodes.is_global(placed) or placed.buffer.rank > 2:
        return None
    lanes: list[Any] = [index if nodes.is_lane(index) else None for index in placed.starts]
    for lane, size in zip(lanes, placed.buffer.shape, strict=True):
        if not algebra.equal(1 if lane is None else lane.extent, size):
            return None
    if len(lanes) == 2 and lanes[0] is not None and lanes[0] is lanes[1]:
        return None
    return Held(placed.buffer, Frame(*[None, *lanes][-2:]))


def oriented(out: Emitter, tile: Held, frame: Frame) -> Held:
    """The tile with its lanes where `frame` has them."""
    wanted = frame.only(tile.frame.lanes)
    if tile.frame.matches(wanted):
        return tile
    turned = out.temporary(tile.buffer.name and f"{tile.buffer.name}_t", tile.dtype, wanted)
    out.step("transpose", tile.buffer, turned.buffer, [1, 0], out=1)
    return turned


def fetch(
    out: Emitter,
    load: m.Load,
    frame: Frame,
    needed: Sequence[m.Scalar],
    only: Sequence[m.Scalar] = (),
    pad: m.Scalar = 0,
) -> Held:
    """Elements as a tile, of which those matter where `needed` holds. It is `pad` outside `only` and past an edge."""
    frame = frame.only(nodes.lanes_in([load, only]))
    tile = None if only else as_tile(out, load)
    if tile is not None:
        return oriented(out, tile, frame)
    tests = [*only, *in_range(load)]
    bounds, wanted = Bounds(frame.lanes, tests), Bounds(frame.lanes, needed)
    pads = not bounds.covers(wanted)
    load = out.placed(load)
    key = load.key(), tuple(map(id, frame)), tuple(map(m.expressions.key_of, tests)), pads and m.expressions.key_of(pad)
    is_stable = not any(map(out.is_changing, m.find([load, tests], m.Load)))
    if is_stable and (tile := out.recall(key)) is not None:
        return tile
    name = load.buffer.name
    tile = out.temporary(
        f"{name.lower()}_ub" if nodes.is_global(load) else (name and f"{name}_part"),
        load.dtype,
        _stored_frame(load, frame),
    )
    out.step("", tile.buffer)
    if pads:
        with out.when(_shortfalls(out, bounds), "logical_or"):
            out.fill(tile, pad, whole=False)
    for near, far, guards in _pieces(out, tile, load, tests):
        with out.when(guards):
            _copy(out, far, near)
    tile = oriented(out, tile, frame)
    if is_stable:
        out.remember(key, tile)
    return tile


def _shortfalls(out: Emitter, bounds: Bounds) -> list[m.Scalar]:
    """Tests of which one holds whenever a tile is not filled. None if that is not simple to say."""
    if bounds.guards or bounds.rest or any(m.static(span.low) != 0 for span in bounds.spans):
        return []
    tests = []
    for span in bounds.spans:
        live = Span.live(span.lane)
        if not span.covers(live):
            tests.append(m.apply("lt", count(out, span), count(out, live)))
    return tests


def put(
    out: Emitter, tile: Held, target: m.Load, tests: Sequence[m.Scalar], atomic: bool = False, singly: bool = False
) -> None:
    """Write the elements of a tile where the tests hold. If `singly`, one by one, so that any test will do."""
    tests, target = [*tests, *in_range(target)], out.placed(target)
    tile = tile if singly else oriented(out, tile, _stored_frame(target, tile.frame))
    for near, far, guards in _pieces(out, tile, target, tests, singly):
        with out.when(guards):
            if atomic and nodes.is_global(target):
                (a, b), options = _operands(out, near, far)
                out.step("atomic_add", b, a, out=0, whole=False, **options)
            elif atomic:
                out.emit(m.Store(far.corner(out), far.corner(out) + near.corner(out)))
            else:
                _copy(out, near, far)


def can_copy(target: m.Load, frame: Frame, tests: Sequence[m.Scalar]) -> bool:
    """Whether the sizes of copies, and branches around them, are enough to honour the tests."""
    return not Bounds(list(swept(target, frame).values()), tests).rest


def count(out: Emitter, span: Span, hint: str = "") -> m.Scalar:
    """Where a span ends, by name."""
    hint = hint or ("count" if out.is_flat else "rows" if nodes.among(span.lane, out.rows) else "cols")
    return span.high if len(span.highs) == 1 and span.high is span.lane.extent else out.name(span.high, hint)


@dataclass(frozen=True)
class _Side:
    buffer: m.Buffer
    starts: list[m.Scalar]
    sizes: dict[int, m.Scalar]
    """Along the axes that the copy runs along."""

    def corner(self, out: Emitter) -> m.Load:
        return m.Load(self.buffer, tuple(map(out.scalar, self.starts)))

    @property
    def shape(self) -> list[m.Scalar]:
        return [self.sizes.get(axis, 1) for axis in range(self.buffer.rank)]

    @property
    def is_whole(self) -> bool:
        return not nodes.is_global(self.buffer) and all(map(algebra.equal, self.shape, self.buffer.shape))


def _pieces(
    out: Emitter, tile: Held, load: m.Load, tests: Sequence[m.Scalar], singly: bool = False
) -> Iterator[tuple[_Side, _Side, list[m.Scalar]]]:
    """Yields once, inside loops over the lanes that no copy can run along: both sides, and what must hold."""
    frame = tile.frame
    along = {} if singly else swept(load, frame)
    own = tile.element
    with contextlib.ExitStack() as loops:
        for lane in (lane for lane in frame.lanes if not nodes.among(lane, along.values())):
            alone = [test for test in tests if all(one is lane for one in nodes.lanes_in(test))]
            (span,) = Bounds([lane], alone).spans
            end = count(out, span)
            counter = Counter("i" if lane is frame.row else "j", m.INT32, m.Role.LOOP, extent=end)
            loops.enter_context(out.loop(counter))
            ends = [test for test in alone if nodes.lanes_in(test) and _only_ends(lane, test)]
            kept = [test for test in tests if not nodes.among(test, ends)]
            load, own, tests = nodes.substituted((load, own, kept), {lane: counter})
            if not along:
                out.slow[out.location] = load.buffer.name
        bounds = Bounds(list(along.values()), map(simplified, tests))
        assert not bounds.rest
        guards, firsts, sizes = list(bounds.guards), {}, {}
        for span in bounds.spans:
            firsts[span.lane] = low = span.low if m.static(span.low) == 0 else out.name(span.low, "first")
            high = count(out, span)
            sizes[id(span.lane)] = high if m.static(low) == 0 else m.apply("sub", high, low)
            guards += [] if span.has_elements else [m.apply("gt", high, low)]
        near = {axis: sizes[id(index)] for axis, index in enumerate(own.starts) if id(index) in sizes}
        far = {axis: sizes[id(lane)] for axis, lane in along.items()}
        starts = [[simplified(index) for index in nodes.substituted(side.starts, firsts)] for side in (own, load)]
        yield _Side(own.buffer, starts[0], near), _Side(load.buffer, starts[1], far), guards


def _only_ends(lane: Counter, test: m.Scalar) -> bool:
    bounds = Bounds([lane], [test])
    return not bounds.rest and m.static(bounds.spans[0].low) == 0


def _copy(out: Emitter, source: _Side, target: _Side) -> None:
    if not source.sizes and not nodes.is_global(target.buffer) and not target.is_whole:
        out.emit(m.Store(target.corner(out), source.corner(out)))
    else:
        operands, options = _operands(out, source, target)
        out.step("copy", *operands, whole=False, **options)


def _operands(out: Emitter, *sides: _Side) -> tuple[list[Any], dict[str, Any]]:
    """Corners and `size=`, where the axes that count are the last ones of both sides. Otherwise slices."""
    shapes = [side.shape for side in sides]
    common = min(map(len, shapes))
    outer = [size for shape in shapes for size in shape[:-common]]
    tails = [shape[-common:] for shape in shapes]
    if all(m.static(size) == 1 for size in outer) and all(map(m.same, *tails)):
        at_start = [
            not nodes.is_global(side.buffer) and all(m.static(start) == 0 for start in side.starts) for side in sides
        ]
        corners = [side.buffer if is_bare else side.corner(out) for side, is_bare in zip(sides, at_start, strict=True)]
        return corners, {"size": [out.scalar(size) for size in tails[0]]}
    regions = []
    for side in sides:
        sliced = tuple(axis in side.sizes or not side.sizes for axis in range(side.buffer.rank))
        regions.append(m.Region(side.buffer, side.corner(out).starts, tuple(map(out.scalar, side.shape)), sliced))
    return regions, {}
