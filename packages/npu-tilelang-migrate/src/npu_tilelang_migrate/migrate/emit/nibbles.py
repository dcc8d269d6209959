"""Moves 4-bit elements. A tensor has two in each byte, the first in the low bits, and a tile one in each int8."""

from __future__ import annotations

from collections.abc import Sequence

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit import transfers
from npu_tilelang_migrate.migrate.emit.bounds import Bounds
from npu_tilelang_migrate.migrate.emit.conversions import converted
from npu_tilelang_migrate.migrate.emit.emitter import Emitter, in_range
from npu_tilelang_migrate.migrate.emit.instructions import TileFrame, TileValue
from npu_tilelang_migrate.migrate.emit.pieces import contiguous_axes
from npu_tilelang_migrate.migrate.emit.vectoriser import TileExpression
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Meta, is_static
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.storage import INT8, Nibbles


def _parity_tests(value: m.Scalar) -> list[m.Scalar] | None:
    """What the factory must assert for a value to be even, or None if that depends on the launch."""
    tests: list[m.Scalar] = []
    for factor, atoms in algebra.polynomial(nodes.written_out(value)):
        if factor % 2 == 0 or any(isinstance(atom, Meta) and atom.multiple % 2 == 0 for atom in atoms):
            continue
        if not (known := [atom for atom in atoms if is_static(atom)]):
            return None
        tests.append(m.apply("eq", m.apply("mod", m.chained("mul", *known), 2), 0))
    return tests


def _in_bytes(
    out: Emitter, load: m.Load, frame: TileFrame, tests: Sequence[m.Scalar]
) -> tuple[m.Load, TileFrame, list[m.Scalar]] | None:
    """The bytes that hold some elements, with their frame and their tests. None unless the rows take whole bytes."""
    assert isinstance(load.buffer, Nibbles)
    assert load.buffer.packed is not None
    lane = frame.col
    if lane is None or contiguous_axes(load, frame).get(load.buffer.rank - 1) is not lane:
        return None
    bounds = Bounds([lane], [test for test in tests if nodes.mentions(test, lane)])
    (span,), first = bounds.spans, algebra.simplified(nodes.substituted(load.starts[-1], {lane: 0}))
    # The tensor's rows are even, so an end that follows from their length is.
    ends = [
        nodes.replaced(nodes.written_out(end), load.buffer.shape[-1], 0)
        if not is_static(load.buffer.shape[-1])
        else end
        for end in span.highs
    ]
    needs = [_parity_tests(value) for value in (first, *ends)]
    if bounds.rest or nodes.lanes_in(span.highs) or m.static(span.low) != 0 or None in needs:
        return None
    out.assumptions += [test for some in needs for test in some or ()]
    pair = nodes.lane("pair", algebra.simplified(lane.extent // 2))
    pair.live = algebra.simplified(m.chained("min", *(end // 2 for end in span.highs)))
    starts = (*load.starts[:-1], algebra.simplified(first // 2 + pair))
    others = [test for test in tests if not nodes.mentions(test, lane)]
    if not span.has_elements:
        others.append(m.apply("gt", span.high, 0))
    return m.Load(load.buffer.packed, starts), TileFrame(frame.row, pair), others


def fetch(out: Emitter, load: m.Load, frame: TileFrame, needed: Sequence[m.Scalar]) -> TileValue | m.Expr:
    """The elements as a tile of float32, or else the expression that picks each out of its byte."""
    frame = frame.only(nodes.lanes_in(load))
    if (found := _in_bytes(out, load, frame, ())) is None:
        return _picked(load)
    packed, halved, _ = found
    tests = [test for test in needed if frame.col is None or not nodes.mentions(test, frame.col)]
    tile, expression = transfers.fetch(out, packed, halved, tests), TileExpression(out, halved)
    both = expression.tile(converted(out, tile, m.FLOAT32))
    high = expression.evaluate(ir.apply("floor", both * (1 / 16)), halved)
    low = expression.evaluate(both - ir.apply("floor", both * (1 / 16) + 0.5) * 16.0, halved)
    codes = out.temporary("codes", m.FLOAT32, frame)
    out.call("", codes.buffer)
    for half, place in zip((low, high), _halves(codes, halved), strict=True):
        transfers.put(out, half, place, (), singly=True)
    return codes


def _halves(codes: TileValue, halved: TileFrame) -> list[m.Load]:
    """The low and the high element of each byte. They move one by one, since Developer mode cannot interleave."""
    assert halved.col is not None
    return [m.Load(codes.buffer, (*codes.element.starts[:-1], halved.col * 2 + odd)) for odd in (0, 1)]


def _picked(load: m.Load) -> m.Expr:
    assert isinstance(load.buffer, Nibbles)
    assert load.buffer.packed is not None
    *outer, last = load.starts
    byte = m.cast(m.Load(load.buffer.packed, (*outer, algebra.simplified(last // 2))), m.INT32)
    return m.Op("shr", (m.Op("shl", (byte, algebra.simplified(28 - last % 2 * 4)), m.INT32), 28), m.INT32)


def put(out: Emitter, codes: TileValue, target: m.Load, tests: Sequence[m.Scalar]) -> None:
    if (found := _in_bytes(out, target, codes.frame, [*tests, *in_range(target)])) is None:
        raise Refusal(
            f"a port writes whole bytes, and this may write one half of a byte of `{target.buffer}`",
            hint="write runs of its last axis that start and end at even places",
        )
    packed, halved, tests = found
    low, high = (transfers.fetch(out, place, halved, ()) for place in _halves(codes, halved))
    expression = TileExpression(out, halved)
    borrowed = ir.apply("floor", expression.tile(low) * (1 / 16))
    both = expression.evaluate((expression.tile(high) - borrowed) * 16.0 + expression.tile(low), halved)
    transfers.put(out, converted(out, both, INT8, f"{target.buffer.name.lower()}_ub"), packed, tests)
