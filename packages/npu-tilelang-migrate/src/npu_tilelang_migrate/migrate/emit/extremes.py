"""The extremes that pass over NaN. `transform/nans.py` says what they mean."""

from __future__ import annotations

import math
from collections.abc import Sequence

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.bounds import Bounds
from npu_tilelang_migrate.migrate.emit.emitter import Emitter
from npu_tilelang_migrate.migrate.emit.instructions import TileFrame, TileValue
from npu_tilelang_migrate.migrate.emit.pieces import count
from npu_tilelang_migrate.migrate.symbolic.meta import Counter
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.nans import EXTREMES


def by_compare(op: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if op in ("fmax", "fmin"):
        b = ir.select(ir.apply("eq", b, b), b, a)
    return ir.select(ir.apply("gt" if EXTREMES[op] == "max" else "lt", a, b), a, b)


def sizing_tests(frame: TileFrame, tests: Sequence[m.Scalar]) -> list[m.Scalar]:
    """Those of the tests that `peak` can honour, with the size of a reduction."""

    def is_size(test: m.Scalar) -> bool:
        bounds = Bounds(frame.lanes, [test])
        is_plain = (
            m.static(one.low) == 0 and one.has_elements and not nodes.lanes_in(one.highs) for one in bounds.spans
        )
        return not bounds.rest and not bounds.guards and all(is_plain)

    return list(filter(is_size, tests))


def peak(out: Emitter, tile: TileValue, tests: Sequence[m.Scalar]) -> m.Scalar:
    """The greatest element for which the tests hold, as a scalar. It is NaN if any of them is."""
    for lane in reversed(tile.frame.lanes):
        ends = _ends(out, tile.frame, tests)
        left = out.temporary("peaks", tile.dtype, tile.frame.only([one for one in tile.frame.lanes if one is not lane]))
        size = [1 if one is None else ends[one] for one in tile.frame][out.is_flat :]
        out.call("reduce_max", tile.buffer, left.buffer, dim=int(lane is tile.frame.col) - out.is_flat, size=size)
        tile = left
    return out.name(tile.element, "peak")


def without_nans(out: Emitter, tile: TileValue, tests: Sequence[m.Scalar], instead: float) -> TileValue:
    """A copy of a tile of float32 with an infinity for each NaN, made without `T.vcmp`, which a GEMM rules out.

    No other instruction drops a NaN, so the scalar unit does, in the rare tile that has one.
    """
    lowest = out.name(m.Const(-math.inf, m.FLOAT32), "minus_inf")
    number = lowest if instead < 0 else out.name(m.Const(instead, m.FLOAT32), "inf")
    has_nan = out.name(m.apply("select", m.apply("ge", peak(out, tile, tests), lowest), 0, 1), "has_nan")
    own, ends = out.temporary(tile.buffer.name, tile.dtype, tile.frame), _ends(out, tile.frame, tests)
    out.call("copy", tile.buffer, own.buffer)

    def each(element: m.Load, lanes: Sequence[Counter]) -> None:
        if not lanes:
            out.emit(m.Store(element, m.apply("select", element >= lowest, element, number)))
            return
        counter = Counter("i" if lanes[0] is tile.frame.row else "j", m.INT32, m.Role.LOOP, extent=ends[lanes[0]])
        with out.loop(counter):
            each(nodes.substituted(element, {lanes[0]: counter}), lanes[1:])

    with out.when([m.apply("eq", has_nan, 1)]):
        each(own.element, tile.frame.lanes)
    return own


def _ends(out: Emitter, frame: TileFrame, tests: Sequence[m.Scalar]) -> dict[Counter, m.Scalar]:
    return {span.lane: count(out, span) for span in Bounds(frame.lanes, tests).spans}
