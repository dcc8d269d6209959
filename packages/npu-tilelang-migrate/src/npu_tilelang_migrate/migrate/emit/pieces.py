"""Cuts a transfer into the copies that the chip can make."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.bounds import Bounds, LaneSpan
from npu_tilelang_migrate.migrate.emit.emitter import Emitter
from npu_tilelang_migrate.migrate.emit.instructions import ALIGNMENT, TileFrame, TileValue
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.algebra import polynomial, simplified
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, Meta
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.model.polynomials import Polynomial


def contiguous_axes(load: m.Load, frame: TileFrame) -> dict[int, Counter]:
    """For each axis that a copy can run along, the lane that steps through it."""
    found: dict[int, Counter] = {}
    for lane in reversed(frame.lanes):
        own = [axis for axis, index in enumerate(load.starts) if nodes.mentions(index, lane)]
        if len(own) == 1 and own[0] not in found:
            slope, rest = polynomial(load.starts[own[0]]).split(lane)
            if slope == 1 and not nodes.mentions(rest.atoms, lane):
                found[own[0]] = lane
    return dict(sorted(found.items()))


def count(out: Emitter, span: LaneSpan, hint: str = "") -> m.Scalar:
    """The end of a span, bound to a variable unless it is the whole extent of the lane."""
    hint = hint or ("count" if out.is_flat else "rows" if nodes.among(span.lane, out.rows) else "cols")
    return span.high if len(span.highs) == 1 and span.high is span.lane.extent else out.name(span.high, hint)


@dataclass(frozen=True)
class Side:
    """The source or the destination of one copy."""

    buffer: m.Buffer
    starts: list[m.Scalar]
    sizes: dict[int, m.Scalar]
    """The number of elements along each axis that the copy runs along."""

    def corner(self, out: Emitter) -> m.Load:
        return m.Load(self.buffer, tuple(map(out.scalar, self.starts)))

    @property
    def shape(self) -> list[m.Scalar]:
        return [self.sizes.get(axis, 1) for axis in range(self.buffer.rank)]

    @property
    def is_whole(self) -> bool:
        return not nodes.is_global(self.buffer) and all(map(algebra.equal, self.shape, self.buffer.shape))


def pieces(
    out: Emitter, tile: TileValue, load: m.Load, tests: Sequence[m.Scalar], singly: bool = False
) -> Iterator[tuple[Side, Side]]:
    """Yields a part of the tile and of the other side, inside the loops and branches that its copy needs.

    Lanes that no copy can run along are looped over. Where a copy would not be aligned, all of them are.
    """
    along = {} if singly else contiguous_axes(load, tile.frame)
    if tile.frame.col is not None and not nodes.among(tile.frame.col, along.values()):
        along = {}
    if len(along) == 2 and not nodes.is_global(load) and load.buffer.rank - 1 not in along:
        along = {axis: lane for axis, lane in along.items() if lane is tile.frame.col}  # Such rows would have gaps.
    misaligned = _misalignment_tests(tile, load, along, tests)
    if any(test is True for test in misaligned):
        along, misaligned = {}, []
    if not along and tile.frame.lanes:
        out.slow[out.location] = load.buffer.name
    if not misaligned:
        yield from pieces_in_loops(out, tile, load, tests, along)
        return
    condition = out.scalar(m.chained("logical_or", *misaligned))
    with out.arm() as by_element:
        yield from pieces_in_loops(out, tile, load, tests, {})
    with out.arm() as at_once:
        yield from pieces_in_loops(out, tile, load, tests, along)
    out.emit(m.If(condition, tuple(by_element), tuple(at_once)))


def _misalignment_tests(
    tile: TileValue, load: m.Load, along: dict[int, Counter], tests: Sequence[m.Scalar]
) -> list[m.Scalar]:
    """Tests of which one holds if a copy would start inside a 32-byte block on the chip.

    The list holds `True` if the copy may be misaligned and no test can tell.
    """
    lanes = list(along.values())
    lows = {span.lane: span.low for span in Bounds(lanes, tests).spans}
    sides = [side for side in (tile.element, load) if lanes and not nodes.is_global(side)]
    found: list[m.Scalar] = []
    for side in sides:
        start = simplified(nodes.substituted(side.starts[-1], lows))
        rest = _unaligned_terms(start, ALIGNMENT // side.dtype.bytes)
        # A lane that is looped over keeps the start aligned if its step is.
        steps, first = [], rest
        for lane in nodes.lanes_in(rest.atoms):
            step, first = first.split(lane)
            steps.append(step)
        parts = [part.expression() for part in (*steps, first) if part != 0] if steps else [start]
        if rest != 0 and (nodes.lanes_in(parts) or not nodes.lanes_in(side.starts[-1])):
            found.append(True)
        elif rest != 0:
            found += [m.apply("ne", m.apply("mod", part, ALIGNMENT // side.dtype.bytes), 0) for part in parts]
        found += _tests_for_columns(nodes.substituted(side, lows))
    return found


def _tests_for_columns(element: m.Load) -> Iterator[m.Scalar]:
    """Where a buffer's last axis turns out to have one element, its rows are not padded, but lie side by side."""
    unit, are_single = ALIGNMENT // element.dtype.bytes, list[m.Scalar]()
    for start, later in zip(element.starts[-2::-1], element.buffer.shape[::-1], strict=False):
        if (is_single := simplified(m.apply("eq", later, 1))) is False:
            return
        are_single.append(is_single)
        if _unaligned_terms(start := simplified(start), unit) != 0:
            is_off = True if nodes.lanes_in(start) else m.apply("ne", m.apply("mod", start, unit), 0)
            yield simplified(m.chained("logical_and", *are_single, is_off))


def _unaligned_terms(start: m.Scalar, unit: int) -> Polynomial:
    def multiple(atoms: Sequence[m.Expr]) -> int:
        return math.prod(atom.multiple for atom in atoms if isinstance(atom, Meta))

    return Polynomial((factor, atoms) for factor, atoms in polynomial(start) if factor * multiple(atoms) % unit)


def pieces_in_loops(
    out: Emitter, tile: TileValue, load: m.Load, tests: Sequence[m.Scalar], along: dict[int, Counter]
) -> Iterator[tuple[Side, Side]]:
    """As `pieces`, with copies that run `along` these axes, and are known to be aligned."""
    frame = tile.frame
    own = tile.element
    with contextlib.ExitStack() as loops:
        for lane in (lane for lane in frame.lanes if not nodes.among(lane, along.values())):
            alone = [test for test in tests if all(one is lane for one in nodes.lanes_in(test))]
            (span,) = Bounds([lane], alone).spans
            end = count(out, span)
            counter = Counter("i" if lane is frame.row else "j", m.INT32, m.Role.LOOP, extent=end)
            loops.enter_context(out.loop(counter))
            ends = [test for test in alone if nodes.lanes_in(test) and _is_upper_bound(lane, test)]
            kept = [test for test in tests if not nodes.among(test, ends)]
            load, own, tests = nodes.substituted((load, own, kept), {lane: counter})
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
        with out.when(guards):
            yield Side(own.buffer, starts[0], near), Side(load.buffer, starts[1], far)


def _is_upper_bound(lane: Counter, test: m.Scalar) -> bool:
    bounds = Bounds([lane], [test])
    return not bounds.rest and m.static(bounds.spans[0].low) == 0


def operands(out: Emitter, *sides: Side) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a copy: corners and `size=` if it runs along the last axes of both sides, and else slices."""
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
        regions.append(m.Slice(side.buffer, side.corner(out).starts, tuple(map(out.scalar, side.shape)), sliced))
    return regions, {}
