"""Proves that it does not matter whether a reduction to the greatest or least value passes over NaN.

In a softmax the NaN also enters the sum, which makes the whole row NaN on the GPU too. The proof takes one element of
one row to be NaN, and follows that row from the reduction to the end of the kernel.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, is_static, number
from npu_tilelang_migrate.migrate.transform import axes, nodes
from npu_tilelang_migrate.migrate.transform.nodes import For, Map

_KEEP_NAN = ("add", "sub", "mul", "div", "neg", "abs", "fma", "recip", "exp", "exp2", "log", "log2", "sqrt", "rsqrt")


class _MayDiffer(Exception):
    """A result of the port may be NaN where the GPU's is not."""


@dataclass(frozen=True)
class _Row:
    """What is known of the row that has the NaN."""

    differing: frozenset[m.Buffer]
    """The buffers that may hold other values in the port than on the GPU."""
    spoilt: frozenset[m.Buffer]
    """The buffers that hold nothing but NaN, in both."""
    nans: frozenset[m.Expr]
    """The expressions that are NaN at the one element."""
    tests: frozenset[m.Scalar]
    """The conditions that hold at that element."""

    def merged(self, other: _Row) -> _Row:
        """What is known where two paths meet."""
        return _Row(
            self.differing | other.differing,
            self.spoilt & other.spoilt,
            self.nans & other.nans,
            self.tests & other.tests,
        )

    def without(self, counter: Counter) -> _Row:
        """What is still known once a loop's counter has moved on."""
        nans = frozenset(one for one in self.nans if not nodes.mentions(nodes.written_out(one), counter))
        tests = frozenset(one for one in self.tests if not nodes.mentions(nodes.written_out(one), counter))
        return replace(self, nans=nans, tests=tests)


def spoils_results_anyway(body: m.Block, reduction: Map) -> bool:
    """Whether each result that the reduction reaches is NaN on the GPU if one of the reduced values is."""
    rows = nodes.lanes_in(reduction.target)
    if not axes.covers_buffer(reduction.target) or not all(axes.is_regular(body, lane) for lane in rows):
        return False
    try:
        _Follower(reduction, rows).after_reduction(body)
    except _MayDiffer:
        return False
    return True


class _Follower:
    def __init__(self, reduction: Map, rows: list[Counter]) -> None:
        self._reduction, self._rows, self._columns = reduction, rows, reduction.joined

    def after_reduction(self, block: m.Block) -> _Row:
        """The row at the end of a block that holds the reduction."""
        position = next(n for n, step in enumerate(block) if nodes.among(self._reduction, nodes.maps(step)))
        holder = block[position]
        if isinstance(holder, For):
            row = self._loop(holder, self.after_reduction(holder.body).without(holder.counter))
        elif isinstance(holder, m.If):
            is_taken = nodes.among(self._reduction, nodes.maps(holder.body))
            row = self.after_reduction(holder.body if is_taken else holder.otherwise)
        else:
            row = self._start()
        return self._block(block[position + 1 :], row)

    def _start(self) -> _Row:
        value, tests, nans = self._reduction.value, [*self._reduction.mask], set()
        while isinstance(value, m.Expr):
            nans.add(value)
            if isinstance(value, m.Op) and value.op in algebra.SELECTS and number(value.args[2]) is not None:
                tests += algebra.conjuncts(value.args[0])
                value = value.args[1]
            elif isinstance(value, m.Op) and value.op in ("cast", "abs", "neg"):
                value = value.args[0]
            else:
                break
        lasting = frozenset(test for test in tests if not m.contains(test, m.Load))
        return _Row(frozenset([self._reduction.target.buffer]), frozenset(), frozenset(nans), lasting)

    def _block(self, block: m.Block, row: _Row) -> _Row:
        for step in block:
            if isinstance(step, Map):
                row = self._map(step, row)
            elif isinstance(step, For):
                row = self._loop(step, row)
            elif row.differing & nodes.read_in(m.head(step)):
                raise _MayDiffer
            elif isinstance(step, m.If):
                row = self._block(step.body, row).merged(self._block(step.otherwise, row))
        return row

    def _loop(self, loop: For, row: _Row) -> _Row:
        if row.differing & nodes.read_in(loop.counter.extent):
            raise _MayDiffer
        while (after := row.merged(self._block(loop.body, row).without(loop.counter))) != row:
            row = after
        return row

    def _map(self, step: Map, row: _Row) -> _Row:
        target, buffer = step.target, step.target.buffer
        differs = bool(row.differing & nodes.read_in(step.value))
        stays_in_row = all(nodes.mentions(target, lane) for lane in self._rows) and not step.colliding
        if row.differing & nodes.read_in((step.mask, target.starts)) or (differs and not stays_in_row):
            raise _MayDiffer
        adds, has_element = step.op in ("sum", "gemm"), row.tests.issuperset(step.mask)
        keeps_nan = stays_in_row and (adds or not step.op)
        at_element = keeps_nan and has_element and _is_nan(step.value, row)
        is_summed = at_element and adds and all(nodes.among(lane, step.joined) for lane in self._columns)
        is_nan = is_summed or (keeps_nan and _is_nan(step.value, replace(row, nans=frozenset())) and not adds)
        if nodes.is_global(target) and differs and not is_nan:
            raise _MayDiffer
        others = [lane for lane in nodes.lanes_in(target) if not nodes.among(lane, self._rows)]
        fills = axes.covers_buffer(target) and has_element and not any(nodes.mentions(step.mask, one) for one in others)
        spoilt = (is_nan and fills) or (buffer in row.spoilt and (is_nan or (adds and step.clear is False)))
        remains = buffer in row.differing and not (step.overwrites and axes.covers_buffer(target))
        nans = {one for one in row.nans if buffer not in nodes.read_in(one)}
        if at_element and not step.op and not step.colliding:
            nans.add(target)
        on_chip = frozenset(() if nodes.is_global(target) else [buffer])
        return _Row(
            row.differing | on_chip
            if not spoilt and (remains or (differs and not is_nan))
            else row.differing - on_chip,
            row.spoilt | on_chip if spoilt else row.spoilt - on_chip,
            frozenset(nans),
            row.tests,
        )


def _is_nan(value: m.Scalar, row: _Row) -> bool:
    if not m.dtype_of(value).is_float or is_static(value):
        return False
    if value in row.nans or (isinstance(value, m.Load) and value.buffer in row.spoilt):
        return True
    if not isinstance(value, m.Op):
        return False
    if value.op in algebra.SELECTS:
        test, first, second = value.args
        is_taken = bool(row.nans) and row.tests.issuperset(algebra.conjuncts(test))
        return _is_nan(first, row) and (is_taken or _is_nan(second, row))
    return value.op in (*_KEEP_NAN, "cast") and any(_is_nan(arg, row) for arg in value.args)
