"""Cuts a row of a gather into runs that one instruction each can fetch.

`table[(start + j) % half]` steps by one until it wraps, `weight[(start + j) // size]` stays the same for `size`
elements, and an index that a bound on `j` chooses is plain on either side of that bound.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.bounds import Bounds, LaneSpan
from npu_tilelang_migrate.migrate.emit.emitter import Emitter
from npu_tilelang_migrate.migrate.emit.instructions import ALIGNMENT, TileFrame, TileValue
from npu_tilelang_migrate.migrate.emit.pieces import contiguous_axes, count
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.algebra import polynomial, simplified
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, is_static
from npu_tilelang_migrate.migrate.transform import nodes

_REPEATED = 1024
"""How many copies of an element are made at once."""

Part = tuple[m.Load, list[m.Scalar]]
"""A load, and the tests under which it gives the elements of the gather."""


def sides_of_choice(load: m.Load, frame: TileFrame, tests: Sequence[m.Scalar]) -> list[Part] | None:
    """The parts of a load whose index is chosen by bounds on the column, if copies can fetch them all."""
    if _can_be_copied(load, frame, tests):
        return [(load, list(tests))]
    choices = (op for op in m.find(load.starts, m.Op) if op.op in algebra.SELECTS)
    choice = next((op for op in choices if any(lane is frame.col for lane in nodes.lanes_in(op.args[0]))), None)
    if choice is None:
        return None
    test, *arms = choice.args
    found: list[Part] = []
    for holds, arm in zip((test, algebra.negated(test)), arms, strict=True):
        side, kept = _with(load, tests, {choice: arm})
        if (parts := sides_of_choice(side, frame, [*kept, simplified(holds)])) is None:
            return None
        found += parts
    return found


@dataclass(frozen=True)
class Runs:
    """A row in which `(first + j) // length` numbers the runs."""

    lane: Counter
    first: m.Scalar
    length: m.Scalar
    divisions: list[m.Op]

    @classmethod
    def find(cls, load: m.Load, frame: TileFrame, tests: Sequence[m.Scalar]) -> Runs | None:
        if (lane := frame.col) is None:
            return None
        divisions = [op for op in m.find(load.starts, m.Op) if _divides_count(op, lane)]
        if not divisions or not all(all(map(m.same, op.args, divisions[0].args)) for op in divisions):
            return None
        top, length = divisions[0].args
        runs = cls(lane, polynomial(top).split(lane)[1].expression(), length, divisions)
        if any(test is True for test in runs.misalignment_tests(load.dtype)):
            return None
        part, kept = runs.part(load, tests, Counter("", m.INT32, m.Role.LOOP, extent=lane.extent), 0)
        is_constant = not nodes.mentions(part, lane) and load.dtype.bits > 8
        bounds = Bounds([lane], kept)
        is_plain = not bounds.rest and m.static(bounds.spans[0].low) == 0
        return runs if is_plain and (is_constant or _can_be_copied(part, frame, kept)) else None

    def misalignment_tests(self, dtype: m.DType) -> list[m.Scalar]:
        """Tests of which one holds if a run would start inside a 32-byte block on the chip."""
        rests = (m.apply("mod", size, ALIGNMENT // dtype.bytes) for size in (self.length, self.first))
        return [test for rest in rests if (test := simplified(m.apply("ne", rest, 0))) is not False]

    def part(self, load: m.Load, tests: Sequence[m.Scalar], number: Counter, start: m.Scalar) -> Part:
        """The load in the run with that number, which begins at the column `start`."""
        quotient = simplified(m.apply("floordiv", self.first, self.length) + number)
        return _with(load, tests, {op: self.lane - start if op.op == "mod" else quotient for op in self.divisions})

    def counter(self, out: Emitter) -> Counter:
        covered = simplified(m.apply("mod", self.first, self.length) + count(out, LaneSpan.live(self.lane)))
        return Counter("run", m.INT32, m.Role.LOOP, extent=m.apply("ceildiv", covered, self.length))

    def in_loop(self, out: Emitter, load: m.Load, tests: Sequence[m.Scalar], number: Counter) -> Part:
        """The load in one turn of the loop over `counter`, with the bounds of its run among the tests."""
        start = out.name(simplified(number * self.length - m.apply("mod", self.first, self.length)), "run_start")
        part, kept = self.part(load, tests, number, start)
        return part, [*kept, self.lane >= start, self.lane < m.apply("add", start, self.length)]


def fill_run(out: Emitter, tile: TileValue, load: m.Load, tests: Sequence[m.Scalar], row: m.Scalar = 0) -> None:
    """Broadcast an element of a tensor to the columns for which the tests hold."""
    assert tile.frame.col is not None
    if (lane := tile.frame.row) is not None and nodes.mentions(load, lane):
        counter = Counter("i", m.INT32, m.Role.LOOP, extent=count(out, LaneSpan.live(lane)))
        with out.loop(counter):
            fill_run(out, tile, *_with(load, tests, {lane: counter}), counter)
        return
    bounds = Bounds([tile.frame.col], tests)
    (span,) = bounds.spans
    first, end = out.name(span.low, "first"), count(out, span, "end")
    with out.when([*bounds.guards, m.apply("gt", end, first)]):
        element = m.Load(load.buffer, tuple(map(out.scalar, load.starts)))
        value = m.Var("element", load.dtype, m.Role.LET, element)
        out.emit(m.Let(value, element))
        # In Developer mode `T.vbrc` fills all of a buffer, even if it is given a slice.
        repeated = m.Buffer("repeated", (1, _REPEATED)[out.is_flat :], load.dtype, "shared")
        out.call("vbrc", value, repeated)
        piece = Counter("piece", m.INT32, m.Role.LOOP, extent=m.apply("ceildiv", m.apply("sub", end, first), _REPEATED))
        with out.loop(piece):
            place = out.name(piece * _REPEATED + first, "place")
            size = [1, m.apply("min", m.apply("sub", end, place), _REPEATED)][out.is_flat :]
            out.call("copy", repeated, m.Load(tile.buffer, (row, place)[out.is_flat :]), overwrites=False, size=size)


def _divides_count(op: m.Op, lane: Counter) -> bool:
    """Whether it divides the lane, plus what all rows share, by a positive size."""
    if op.op not in ("floordiv", "mod") or not is_static(op.args[1]) or not algebra.is_index(op.args[0]):
        return False
    slope, rest = polynomial(op.args[0]).split(lane)
    return slope == 1 and not nodes.lanes_in(rest.atoms) and algebra.is_natural(rest)


def _can_be_copied(load: m.Load, frame: TileFrame, tests: Sequence[m.Scalar]) -> bool:
    along = list(contiguous_axes(load, frame).values())
    return bool(along) and along[-1] is frame.col and not Bounds(along, tests).rest


def _with(load: m.Load, tests: Sequence[m.Scalar], values: dict[m.Expr, m.Scalar]) -> Part:
    parts = [load, *tests]
    for old, new in values.items():
        parts = nodes.replaced(parts, old, new)
    made, *kept = map(simplified, parts)
    assert isinstance(made, m.Load)
    return made, [test for test in kept if test is not True]
