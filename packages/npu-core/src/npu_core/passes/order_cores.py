"""Orders what the cube core and the vector cores pass each other through GM."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from npu_core import ir, ops
from npu_core.analysis.units import unit_of, units_in
from npu_core.chips import Pipe
from npu_core.passes.core_shares import share_of

_LAST_PIPE = {ir.Unit.CUBE: Pipe.FIX, ir.Unit.VECTOR: Pipe.MTE3}


@dataclass(frozen=True)
class _Access:
    unit: ir.Unit
    tensor: str
    writes: bool


@dataclass(frozen=True)
class _VectorAccess:
    """A scalar that steers the program is read by both vector cores, even if only the first of them works."""

    tensor: str
    writes: bool
    is_by_both: bool

    def conflicts_with(self, other: _VectorAccess) -> bool:
        return self.tensor == other.tensor and (self.writes or other.writes) and self.is_by_both != other.is_by_both


_Accesses = set[_Access | _VectorAccess]


def order_cores(block: ir.Block, is_ours: Callable[[str], bool], event: int) -> ir.Block:
    """Add events, so that the two kinds of core use the tensors that `is_ours` picks in the order of the text."""

    written = {base for statement in ir.walk(block) for base, writes in _memory_used(statement) if writes}

    def accesses(statement: ir.Statement, unit: ir.Unit | None = None) -> _Accesses:
        unit = unit or unit_of(statement)
        found = {access for inner in ir.blocks_of(statement) for part in inner for access in accesses(part, unit)}
        used = _memory_used(statement)
        if isinstance(statement, ir.Call) and statement.op == "atomic":
            # It may take or open a lock, which can guard any argument, for all three cores of the block.
            used += [(base, True) for base in written]
        tensors = [(base.name, writes) for base, writes in used if isinstance(base, ir.Tensor) and is_ours(base.name)]
        found |= {_VectorAccess(*use, is_by_both=unit is None) for use in tensors if unit is not ir.Unit.CUBE}
        return found | {_Access(who, *use) for use in tensors for who in ([unit] if unit else ir.Unit)}

    @functools.cache
    def scalar_reads(unit: ir.Unit) -> set[ir.Call]:
        return {call for call in ir.calls(share_of(block, unit)) if call.op == "getval"}

    def concerns_both(statement: ir.Statement) -> bool:
        """Whether both kinds of core work in a statement, or one writes there a scalar that steers the other."""
        units = units_in((statement,))
        if len(units) != 1 or unit_of(statement) is not None:
            return len(units) > 1
        (unit,) = units
        changed = {base for inner in ir.walk((statement,)) for base, writes in _memory_used(inner) if writes}
        reads = [call for call in ir.calls((statement,)) if call.op == "getval" and unit_of(call) is None]
        ours = {base for base in changed if isinstance(base, ir.Tensor) and is_ours(base.name)}
        stale = [call for call in reads if any(base in ours for base, _ in _memory_used(call))]
        return any(call in scalar_reads(unit.other) for call in stale)

    def visit(statements: ir.Block, pending: _Accesses) -> ir.Block:
        """`pending` is what the other kind of core has not yet waited for. It is updated."""
        ordered: list[ir.Statement] = []
        for statement in statements:
            mine = accesses(statement)
            is_mixed, is_loop = concerns_both(statement), isinstance(statement, ir.For | ir.While)
            # What came before a loop is handed over once, before it. An event in each turn, with none that answers it,
            # could overflow its counter.
            if is_loop or not is_mixed:
                for sender in _senders(mine, pending):
                    ordered += hand_over(sender, event, statement)
            if is_mixed:
                entry = pending | mine if is_loop else set(pending)
                ordered.append(ir.map_blocks(statement, lambda inner, entry=entry: visit(inner, set(entry))))  # type: ignore[misc]
            else:
                ordered.append(statement)
            pending |= mine
        return tuple(ordered)

    return visit(block, set())


def _memory_used(statement: ir.Statement) -> list[tuple[ir.Node, bool]]:
    """What a statement itself touches, each with whether it writes it."""
    used: list[tuple[ir.Node, bool]] = [(e.base, False) for e in ir.find(ir.without_blocks(statement), ir.Element)]
    if isinstance(statement, ir.Store | ir.Reduce):
        used.append((statement.base, True))
    elif isinstance(statement, ir.Call):
        used += [(w.base, a.writes) for a, w in ops.bind(statement).memory() if isinstance(w, ir.View)]
    return used


def _senders(mine: _Accesses, pending: _Accesses) -> list[ir.Unit]:
    """Who must hand over before the accesses `mine`. What that settles is taken out of `pending`."""
    earlier = [access for access in pending if isinstance(access, _VectorAccess)]
    if any(isinstance(access, _VectorAccess) and any(map(access.conflicts_with, earlier)) for access in mine):
        # The two vector cores meet by way of the cube core.
        pending.clear()
        return [ir.Unit.VECTOR, ir.Unit.CUBE]
    senders = []
    for sender in ir.Unit:
        theirs = {access for access in pending if isinstance(access, _Access) and access.unit is sender}
        others = [access for access in mine if isinstance(access, _Access) and access.unit is not sender]
        if any(a.tensor == b.tensor and (a.writes or b.writes) for a in others for b in theirs):
            senders.append(sender)
            pending -= theirs
    return senders


def hand_over(sender: ir.Unit, event: int, before: ir.Statement) -> list[ir.Statement]:
    """What the sender runs, and what the other kind of core runs."""
    at = before.location
    send = (
        ir.call("barrier", pipe="ALL", location=at),
        ir.call("set_cross_core", event, pipe=_LAST_PIPE[sender].value, location=at),
    )
    wait = ir.call("wait_cross_core", event, pipe="S", location=at)
    return [ir.Section(sender, send, location=at), ir.Section(sender.other, (wait,), location=at)]
