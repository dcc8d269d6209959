"""Takes the whole turns out of angles that are too large for the short reduction in `functions.py`.

This is Payne and Hanek's method in float32. An angle is split into two halves of 12 bits, and 1 / (2 pi) into digits
of 12 bits. Each product is then exact, and so is the fraction of a turn that it leaves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.emitter import Emitter
from npu_tilelang_migrate.migrate.emit.extremes import peak
from npu_tilelang_migrate.migrate.emit.instructions import TileValue
from npu_tilelang_migrate.migrate.emit.vectoriser import TileExpression
from npu_tilelang_migrate.migrate.symbolic.meta import Counter

_DIGITS = (2607, 2435, 1764, 3652, 338, 2556, 629, 2001, 3923, 1245, 3085, 2914, 2393)
"""2**14 / (2 pi) in base 4096, as far as the largest float32 needs it."""
_SMALL = 8192.0
"""Below this, the products of the short reduction are exact."""
_MEDIUM, _MEDIUM_DIGITS = 2.0**24, 4
"""Below this angle, the later digits add up to less than 2**-26 of a turn."""


def reduced(out: Emitter, expression: TileExpression, angle: TileValue, tests: Sequence[m.Scalar]) -> TileValue:
    """A copy of a tile of angles, with the same sines and none above `_SMALL`. Most tiles need no work."""

    def assign(name: str, value: ir.Expr, target: TileValue | None = None) -> TileValue:
        result = expression.evaluate(value, angle.frame, name)
        if target is not None:
            out.call("copy", result.buffer, target.buffer)
        return result

    def fraction(value: ir.Expr) -> ir.Expr:
        return value - ir.apply("round", value)

    read = expression.tile
    largest = peak(out, assign("", ir.apply("abs", read(angle))), tests)
    needed = m.apply("select", largest < _MEDIUM, _MEDIUM_DIGITS, len(_DIGITS))
    digits = out.name(m.apply("select", largest < _SMALL, 0, needed), "digits")
    own = out.temporary("angle", m.FLOAT32, angle.frame)
    out.call("copy", angle.buffer, own.buffer)
    with out.when([m.apply("gt", digits, 0)]):
        scaled = read(assign("", read(own) * 2.0**-14))
        spread = read(assign("", scaled * 4097.0))  # Veltkamp's split.
        high = assign("high", spread - (spread - scaled))
        low = assign("low", scaled - read(high))
        turns = out.fill(out.temporary("turns", m.FLOAT32, angle.frame), 0.0)
        table = m.Buffer("turn_digits", (1, len(_DIGITS))[out.is_flat :], m.FLOAT32, "shared")
        out.call("", table)
        for position, digit in enumerate(_DIGITS):
            out.emit(m.Store(m.Load(table, (0, position)[out.is_flat :]), float(digit)))
        with out.loop(place := Counter("place", m.INT32, m.Role.LOOP, extent=digits)):
            factor = expression.scalar(out.name(m.Load(table, (0, place)[out.is_flat :]), "digit"), m.FLOAT32)
            for half in (high, low):
                assign("turns", fraction(read(turns) + fraction(read(half) * factor)), turns)
                assign(half.buffer.name, read(half) * 2.0**-12, half)
        assign("angle", read(turns) * math.tau, own)
    return own
