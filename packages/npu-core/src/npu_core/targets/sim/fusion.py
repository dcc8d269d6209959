"""Plans fast mode, and finds which neighbouring instructions share one loop."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from npu_core import ir, ops
from npu_core.analysis.dataflow import same_window, trace_reads
from npu_core.analysis.outline import Step, Use, flatten, inputs_of
from npu_core.chips import Space
from npu_core.targets.sim.access import domain_of, is_plain_copy
from npu_core.targets.sim.deferring import deferrable_copies
from npu_core.targets.sim.forwarding import FACTOR_SPACES, Forwarding
from npu_core.targets.sim.short_axes import (
    WIDEST_VECTOR,
    can_run_along_long_axis,
    is_transposition,
    long_then_short,
    short_axis,
)

TRACED_SPACES = Space.UB, *FACTOR_SPACES
_MAX_MEMBERS = 192
"""The C++ compiler's time grows with the square of a loop's length. A cut costs only a store of the live tiles."""


@dataclass(eq=False)
class Group:
    """Instructions that run as one loop, at the place of the last."""

    members: list[Step]
    shape: tuple[ir.Expr, ...]
    transposed: bool
    """Whether the vectors run down the columns."""
    plan: Plan
    keeps_all: bool = False
    fetches_ahead: list[Use] = field(default_factory=list)
    """Reads of GM by an earlier loop, whose windows for the next tile this loop fetches."""
    has_short_rows: bool = False
    """Whether the vectors run along each member's long axis, which `shape` then gives first."""

    def in_registers(self, read: Use) -> bool:
        return read.source is not None and read.source.step in self.members

    def reaches_memory(self, write: Use) -> bool:
        if self.keeps_all or write.window.space is not Space.UB:
            return True
        return not all(read.step in self.members and read.source is write for read in write.seen_by)


@dataclass
class Plan:
    groups: dict[Step, Group] = field(default_factory=dict)
    forwarding: Forwarding = field(default_factory=Forwarding)
    deferred: set[Step] = field(default_factory=set)
    """Copies into a cube core's memory that the runtime makes only if more than a `matmul` looks at the result."""
    needs_distinct_arguments: bool = False


def plan_steps(steps: list[Step]) -> Plan:
    """Each instruction by itself, with every tile written."""
    plan = Plan()
    for step in flatten(steps):
        if step.bound is not None and isinstance(step.meaning, ops.Lanes | ops.Fold):
            plan.groups[step] = Group([step], *domain_of(step), plan, keeps_all=True)
    return plan


def plan_fast(steps: list[Step], skip_copies: bool) -> Plan:
    trace_reads(steps, TRACED_SPACES)
    plan = Plan()
    everything = list(flatten(steps))
    if skip_copies:
        written = {use.window.name for step in steps for use in step.writes if use.window.space is Space.GM}
        plan.forwarding.skip_loads(everything, written)
        plan.deferred = deferrable_copies(everything, written)
    for block in (steps, *(block for step in everything for block in step.blocks)):
        for run in _runs(block, plan, skip_copies):
            if _gains_from_short_rows(run):
                _add_groups(run, plan, has_short_rows=True)
                continue
            for domain, stretch in itertools.groupby(run, _plain_domain):
                if domain is not None:
                    _add_groups(list(stretch), plan, has_short_rows=False)
        _overlap_fetches(block, plan)
    fused_gm = any(use.window.space is Space.GM for step in plan.groups for use in step.uses)
    plan.needs_distinct_arguments = bool(plan.forwarding.skipped or plan.deferred) or fused_gm
    plan.forwarding.skip_moves(everything)
    return plan


def _overlap_fetches(block: list[Step], plan: Plan) -> None:
    """A tile's first loop waits for GM and its later ones do not, so the second fetches for the next tile's first."""
    origins = plan.forwarding.origins
    first_reads: dict[object, dict[Step, Use]] = {}
    fetched: set[Step] = set()
    for group in dict.fromkeys(plan.groups[step] for step in block if step in plan.groups):
        if group.has_short_rows:
            continue
        uses = (use for step in group.members for use in step.uses if use in origins and not use.is_broadcast)
        reads = {origins[use]: use for use in uses if origins[use].siblings is block}
        earlier = first_reads.setdefault((group.shape, group.transposed), {})
        if reads.keys() <= earlier.keys():
            group.fetches_ahead = [earlier[load] for load in earlier if load not in fetched]
            fetched.update(earlier)
        else:
            earlier.update(reads)


def _plain_domain(step: Step) -> tuple[tuple[ir.Expr, ...], bool] | None:
    return None if is_transposition(step) else domain_of(step)


def _runs(block: list[Step], plan: Plan, skip_copies: bool) -> list[list[Step]]:
    """Stretches of instructions with nothing between them that touches a tile. Their shapes are equal, or short and
    equal once transposed.
    """
    runs: list[list[Step]] = []
    domain = None
    for step in block:
        bound = step.bound
        if isinstance(step.statement, ir.Assign | ir.Store):
            if domain is not None and not step.changes.isdisjoint(inputs_of(domain)):
                domain = None
        elif bound is None:
            domain = None
        elif step in plan.forwarding.skipped or bound.instruction.ordering is ops.Ordering.PIPES:
            continue
        elif _can_share_a_loop(step, skip_copies):
            if domain != (domain := long_then_short(step)):
                runs.append([])
            runs[-1].append(step)
        else:
            domain = None
    return runs


def _can_share_a_loop(step: Step, skip_copies: bool) -> bool:
    if is_transposition(step):
        return short_axis(step) is not None and not step.uses[0].overlaps(step.uses[1])
    is_in_ub = all(use.window.space is Space.UB for use in step.uses)
    return isinstance(step.meaning, ops.Lanes | ops.Fold) or (is_plain_copy(step) and (skip_copies or is_in_ub))


def _gains_from_short_rows(run: list[Step]) -> bool:
    def wastes_lanes(step: Step) -> bool:
        shape, by_columns = domain_of(step)
        along = 0 if by_columns else 1
        is_whole_vector = ir.static(shape[along]) in (WIDEST_VECTOR // 2, WIDEST_VECTOR) and not isinstance(
            step.meaning, ops.Fold
        )
        return is_transposition(step) or (short_axis(step) == along and not is_whole_vector)

    is_short = all(short_axis(step) is not None for step in run)
    return is_short and any(map(wastes_lanes, run)) and can_run_along_long_axis(run)


def _add_groups(run: list[Step], plan: Plan, has_short_rows: bool) -> None:
    shape, transposed = (long_then_short(run[0]), False) if has_short_rows else domain_of(run[0])
    start = 0
    while start < len(run):
        members = run[start : start + _MAX_MEMBERS]
        group = _shortened(Group(members, shape, transposed, plan, has_short_rows=has_short_rows))
        if has_short_rows and not _gains_from_short_rows(group.members):
            alike = next(itertools.groupby(group.members, domain_of))[1]
            group = _shortened(Group(list(alike), *domain_of(members[0]), plan))
        start += len(group.members)
        if len(group.members) > 1 or not is_plain_copy(group.members[0]):
            plan.groups.update(dict.fromkeys(group.members, group))


def _shortened(group: Group) -> Group:
    # A shorter group writes more of its tiles, which can bring new conflicts.
    while (conflict := _first_conflict(group)) is not None:
        group.members = group.members[:conflict]
    return group


def _first_conflict(group: Group) -> int | None:
    """The first member that would see or leave other bytes if it shared a loop with those before it."""
    touched: list[Use] = []
    written: list[Use] = []
    for index, step in enumerate(group.members):
        mine = []
        for use in step.uses:
            if use.argument.access is ops.Access.SCRATCH:
                continue
            if use.argument.reads:
                if use.source is not None and group.in_registers(use):
                    if use.is_broadcast or isinstance(use.source.step.meaning, ops.Fold):
                        return index
                elif use not in group.plan.forwarding.origins:
                    if use.source is None and any(write.overlaps(use) for write in written):
                        return index
                    mine.append(use)
            if use.argument.writes and group.reaches_memory(use):
                mine.append(use)
        if any(_conflict(before, use) for use in mine for before in touched):
            return index
        # If its operands overlap at an offset, an instruction depends on its own order of work, and is not fused.
        if len(group.members) > 1 and any(_conflict(a, b) for a in mine for b in mine if a is not b):
            return max(index, 1)
        touched += mine
        written += (write for write in step.writes if isinstance(write.window, ir.Tile))
    return None


def _spread_axis(use: Use) -> int | None:
    """The axis along which a window is broadcast or reduced. A column is read before its row, and written after."""
    if isinstance(use.argument.value, ir.Broadcast):
        return use.argument.value.axis
    bound = use.step.bound
    return (
        int(bound.attributes["axis"])
        if bound and use.argument.writes and isinstance(use.step.meaning, ops.Fold)
        else None
    )


def _conflict(first: Use, second: Use) -> bool:
    if not (first.argument.writes or second.argument.writes) or not first.overlaps(second):
        return False
    if _spread_axis(first) != _spread_axis(second) or _spread_axis(first) == 0:
        return True
    has_moved = second.step.last_change(inputs_of(first.window)) >= first.step.position
    return has_moved or not same_window(first.window, second.window)
