"""Moves elements between a tile and a tensor, or a part of a buffer. Every copy stops at the edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit import runs
from npu_tilelang_migrate.migrate.emit.bounds import Bounds, LaneSpan
from npu_tilelang_migrate.migrate.emit.emitter import Emitter, in_range
from npu_tilelang_migrate.migrate.emit.instructions import TileFrame, TileValue
from npu_tilelang_migrate.migrate.emit.pieces import Side, contiguous_axes, count, operands, pieces, pieces_in_loops
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter
from npu_tilelang_migrate.migrate.transform import nodes


def _frame_in_memory_order(load: m.Load, frame: TileFrame) -> TileFrame:
    """A frame's lanes in the order in which memory has them."""
    lanes = list(contiguous_axes(load, frame).values())
    return frame.turned() if len(lanes) == 2 and lanes[0] is frame.col else frame


def as_tile(out: Emitter, load: m.Load) -> TileValue | None:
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
    return TileValue(placed.buffer, TileFrame(*[None, *lanes][-2:]))


def oriented(out: Emitter, tile: TileValue, frame: TileFrame) -> TileValue:
    """The tile with its lanes where `frame` has them. Developer mode has no `T.transpose` that works."""
    wanted = frame.only(tile.frame.lanes)
    if tile.frame.matches(wanted):
        return tile
    turned = out.temporary(f"{tile.buffer.name}_t" if tile.buffer.name else "turned", tile.dtype, wanted)
    if len(wanted.lanes) == 1:
        out.call("reshape", tile.buffer, turned.buffer)
    else:
        out.call("", turned.buffer)
        put(out, tile, turned.element, (), singly=True)
    return turned


def fetch(
    out: Emitter,
    load: m.Load,
    frame: TileFrame,
    needed: Sequence[m.Scalar],
    only: Sequence[m.Scalar] = (),
    pad: m.Scalar = 0,
) -> TileValue:
    """Elements as a tile, of which those matter where `needed` holds. It is `pad` outside `only` and past an edge."""
    frame = frame.only(nodes.lanes_in([load, only]))
    tile = None if only else as_tile(out, load)
    if tile is not None:
        return oriented(out, tile, frame)
    tests = [*only, *in_range(load, any(not nodes.lanes_in(test) for test in needed) and m.contains(load, Counter))]
    bounds, wanted = Bounds(frame.lanes, tests), Bounds(frame.lanes, needed)
    pads = not bounds.covers(wanted)
    load = out.placed(load)
    key: tuple[object, ...] = (
        load.key(),
        tuple(map(id, frame)),
        tuple(map(m.expressions.key_of, tests)),
        pads and m.expressions.key_of(pad),
    )
    loads = list(m.find([load, tests], m.Load))
    is_stable = not any(nodes.is_global(one) and out.is_changing(one) for one in loads)  # Another block may write it.
    key += (out.version(loads),)
    if is_stable and (tile := out.recall(key)) is not None:
        return tile
    name = load.buffer.name
    tile = out.temporary(
        f"{name.lower()}_ub" if nodes.is_global(load) else (name and f"{name}_part"),
        load.dtype,
        _frame_in_memory_order(load, frame),
    )
    out.call("", tile.buffer)
    is_short = _partial_fill_tests(out, bounds) if pads else []
    if is_short and _is_one_transfer(load, tile.frame) and not out.has_gemm:
        _load_whole_or_padded(out, tile, load, tests, is_short, pad)
    else:
        if pads:
            with out.when(is_short, "logical_or"):
                out.fill(tile, pad, overwrites=False)
        _load(out, tile, load, tests)
    tile = oriented(out, tile, frame)
    if is_stable:
        out.remember(key, tile)
    return tile


def _is_one_transfer(load: m.Load, frame: TileFrame) -> bool:
    return nodes.is_global(load) and len(contiguous_axes(load, frame)) == len(frame.lanes)


def _load(out: Emitter, tile: TileValue, load: m.Load, tests: Sequence[m.Scalar]) -> None:
    is_global = nodes.is_global(load)
    if is_global and (found := runs.Runs.find(load, tile.frame, tests)):
        _load_in_runs(out, tile, load, tests, found)
        return
    for side, own in (is_global and runs.sides_of_choice(load, tile.frame, tests)) or [(load, list(tests))]:
        for near, far in pieces(out, tile, side, own):
            _copy(out, far, near)


def _load_in_runs(out: Emitter, tile: TileValue, load: m.Load, tests: Sequence[m.Scalar], found: runs.Runs) -> None:
    with out.arm() as at_once, out.loop(number := found.counter(out)):
        part, own = found.in_loop(out, load, tests, number)
        if nodes.mentions(part, found.lane):
            for near, far in pieces_in_loops(out, tile, part, own, contiguous_axes(part, tile.frame)):
                _copy(out, far, near)
        else:
            runs.fill_run(out, tile, part, own)
    if not (misaligned := found.misalignment_tests(load.dtype)):
        out.extend(at_once)
        return
    condition = out.scalar(m.chained("logical_or", *misaligned))
    with out.arm() as by_element:
        for near, far in pieces_in_loops(out, tile, load, tests, {}):
            _copy(out, far, near)
    out.emit(m.If(condition, tuple(by_element), tuple(at_once)))


def _load_whole_or_padded(
    out: Emitter, tile: TileValue, load: m.Load, tests: Sequence[m.Scalar], is_short: Sequence[m.Scalar], pad: m.Scalar
) -> None:
    """A load after a fill waits for the vector unit, even if a branch skips the fill. So a full tile gets its own."""
    condition = m.chained("logical_or", *map(out.scalar, is_short))
    with out.arm() as padded:
        out.fill(tile, pad, overwrites=False)
        if not all(span.covers(LaneSpan.live(span.lane)) for span in Bounds(tile.frame.lanes, tests).spans):
            _load(out, tile, load, tests)
    with out.arm() as whole:
        _load(out, tile, load, ())
    if isinstance(condition, m.Expr):
        out.emit(m.If(condition, tuple(padded), tuple(whole)))
    else:
        out.extend(padded if condition else whole)


def _partial_fill_tests(out: Emitter, bounds: Bounds) -> list[m.Scalar]:
    """Tests of which one holds whenever a tile is not filled. None if that is not simple to say."""
    if bounds.rest or any(m.static(span.low) != 0 for span in bounds.spans):
        return []
    tests = list(map(algebra.negated, bounds.guards))
    for span in bounds.spans:
        live = LaneSpan.live(span.lane)
        if not span.covers(live):
            tests.append(m.apply("lt", count(out, span), count(out, live)))
    return tests


def put(
    out: Emitter, tile: TileValue, target: m.Load, tests: Sequence[m.Scalar], op: str = "", singly: bool = False
) -> None:
    """Write the elements of a tile where the tests hold. If `singly`, one by one, so that any test will do.

    `op` joins each with what the target holds: `atomic` in a tensor, and a reduction on the chip, one by one.
    """
    singly = singly or op in nodes.REDUCTIONS
    tests, target = [*tests, *in_range(target)], out.placed(target)
    tile = tile if singly else oriented(out, tile, _frame_in_memory_order(target, tile.frame))
    for near, far in pieces(out, tile, target, tests, singly):
        if not near.sizes and not near.is_whole and nodes.is_global(target):
            # A copy starts at an aligned address, which an element in the middle of a tile lacks.
            alone = out.temporary("element", tile.dtype, TileFrame())
            out.call("", alone.buffer)
            out.emit(m.Store(alone.element, near.corner(out)))
            near = Side(alone.buffer, list(alone.element.starts), {})
        if op == "atomic":
            (a, b), options = operands(out, near, far)
            out.call("atomic_add", b, a, overwrites=False, **options)
        elif op:
            out.emit(m.Store(far.corner(out), m.apply(nodes.REDUCTIONS[op], far.corner(out), near.corner(out))))
        else:
            _copy(out, near, far)


def can_copy(target: m.Load, frame: TileFrame, tests: Sequence[m.Scalar]) -> bool:
    """Whether the sizes of copies, and branches around them, are enough to honour the tests."""
    return not Bounds(list(contiguous_axes(target, frame).values()), tests).rest


def _copy(out: Emitter, source: Side, target: Side) -> None:
    is_inside = any(not nodes.is_global(side.buffer) and not side.is_whole for side in (source, target))
    if not source.sizes and is_inside:
        out.emit(m.Store(target.corner(out), source.corner(out)))
    else:
        ends, options = operands(out, source, target)
        out.call("copy", *ends, overwrites=False, **options)
