"""Plans fast mode: which copies to skip, and which neighbouring instructions share one loop."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from npu_core import ir, ops
from npu_core.analysis.dataflow import same_window, trace_reads
from npu_core.analysis.outline import Step, Use, flatten, inputs_of
from npu_core.chips import Space
from npu_core.targets.sim.deferring import deferrable_copies
from npu_core.targets.sim.short_axes import (
    WIDEST_VECTOR,
    can_run_along_long_axis,
    is_transposition,
    long_then_short,
    short_axis,
)

_FACTOR_SPACES = Space.L0A, Space.L0B
TRACED_SPACES = Space.UB, *_FACTOR_SPACES
_SHORT_STEPS = range(2, 9)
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
    skipped: set[Step] = field(default_factory=set)
    """Copies whose readers read the source instead."""
    deferred: set[Step] = field(default_factory=set)
    """Copies into a cube core's memory that the runtime makes only if more than a `matmul` looks at the result."""
    needs_distinct_arguments: bool = False

    def is_forwarded(self, read: Use) -> bool:
        return read.source is not None and read.source.step in self.skipped

    def window_reached(self, use: Use) -> ir.Window:
        """Where the elements of an operand really are."""
        return use.source.step.uses[1].window if use.source and self.is_forwarded(use) else use.window


def plan_steps(steps: list[Step]) -> Plan:
    """Each instruction by itself, with every tile written."""
    plan = Plan()
    for step in flatten(steps):
        if step.bound is not None and isinstance(step.meaning, ops.Lanes | ops.Fold):
            plan.groups[step] = Group([step], *_domain(step), plan, keeps_all=True)
    return plan


def plan_fast(steps: list[Step], skip_copies: bool) -> Plan:
    trace_reads(steps, TRACED_SPACES)
    plan = Plan()
    everything = list(flatten(steps))
    if skip_copies:
        written = {use.window.name for step in steps for use in step.writes if use.window.space is Space.GM}
        plan.skipped = {step for step in everything if _can_skip(step, written)}
        plan.deferred = deferrable_copies(everything, written)
    for block in (steps, *(block for step in everything for block in step.blocks)):
        for run in _runs(block, plan, skip_copies):
            if _gains_from_short_rows(run):
                _add_groups(run, plan, has_short_rows=True)
                continue
            for domain, stretch in itertools.groupby(
                run, lambda step: None if is_transposition(step) else _domain(step)
            ):
                if domain is not None:
                    _add_groups(list(stretch), plan, has_short_rows=False)
    fused_gm = any(use.window.space is Space.GM for step in plan.groups for use in step.uses)
    plan.needs_distinct_arguments = bool(plan.skipped or plan.deferred) or fused_gm
    plan.skipped |= set(filter(_only_feeds_products, everything))
    return plan


def is_contiguous(window: ir.Window, transposed: bool) -> bool:
    """Whether the elements of a row (or, transposed, of a column) are surely neighbours."""
    if window.dtype.bits < 8:
        return False
    if isinstance(window, ir.Tile):
        return window.type.layout is (ir.Layout.DN if transposed else ir.Layout.ND)
    if window.layout is ir.Layout.NZ:
        return False
    dim = 0 if transposed else 1
    return window.shape[dim] == ir.ONE or (isinstance(window.base, ir.Tensor) and window.is_dense(dim))


def step_along(window: ir.Window, dim: int) -> int | None:
    """The elements from one row (for 0) or column (for 1) to the next, if they are known and always the same."""
    if isinstance(window, ir.Tile):
        if window.type.layout not in (ir.Layout.ND, ir.Layout.DN):
            return None
        pitch = window.type.pitch if window.pitch is None else ir.static(window.pitch)
        return 1 if is_contiguous(window, transposed=dim == 0) else pitch
    along = window.dims[dim]
    if along.axis is None or not isinstance(window.base, ir.Tensor) or window.layout is not ir.Layout.ND:
        return None
    return ir.static(along.step * window.base.strides[along.axis])


def has_short_step(window: ir.Window, transposed: bool) -> bool:
    """Whether a vector of a GM window can be picked out of a few whole ones."""
    step = step_along(window, 0 if transposed else 1)
    return isinstance(window, ir.View) and 8 <= window.dtype.bits <= 32 and step in _SHORT_STEPS


def _domain(step: Step) -> tuple[tuple[ir.Expr, ...], bool]:
    """A step's shape, and whether its own loop would run down the columns."""
    assert step.bound is not None
    window = step.bound.window(step.bound.instruction.domain)
    by_columns = isinstance(window, ir.Tile) and window.type.layout is ir.Layout.DN
    return window.shape, by_columns and not isinstance(step.meaning, ops.Fold)


def _is_plain_copy(step: Step) -> bool:
    """Whether a step copies contiguous runs between GM and UB, or within UB."""
    if step.bound is None or not isinstance(meaning := step.meaning, ops.Copy):
        return False
    if meaning.transposed or meaning.unless(step.bound) is not None:
        return False
    transposed = _domain(step)[1]
    return all(use.window.space in (Space.GM, Space.UB) and is_contiguous(use.window, transposed) for use in step.uses)


def _is_load_with_short_step(step: Step) -> bool:
    if step.op != "load" or len(step.uses) != 2 or step.uses[0].window.space is not Space.UB:
        return False
    return has_short_step(step.uses[1].window, _domain(step)[1])


def _can_skip(step: Step, written: set[str]) -> bool:
    if not _is_plain_copy(step) and not _is_load_with_short_step(step):
        return False
    tile, source = step.uses
    if source.window.space is not Space.GM or source.window.name in written:
        return False
    # A native meaning may count on the layout of a tile. The others take any window.
    return all(
        read.source is tile
        and read.argument.access is ops.Access.READ
        and not isinstance(read.step.meaning, ops.Native)
        for read in tile.seen_by
    )


def _only_feeds_products(step: Step) -> bool:
    """Whether a step moves a factor out of L1, and each `matmul` that takes it can still find it there."""
    if step.op != "move" or step.uses[0].window.space not in _FACTOR_SPACES:
        return False
    tile, source = step.uses
    for read in tile.seen_by:
        last = read.step.ancestor_in(step.siblings)
        if read.source is not tile or read.step.op != "matmul" or last is None:
            return False
        between = step.siblings[step.position : last.position + 1]
        if any(write.overlaps(source) for other in between for write in other.writes):
            return False
    return True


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
        elif step in plan.skipped or bound.instruction.ordering is ops.Ordering.PIPES:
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
    return isinstance(step.meaning, ops.Lanes | ops.Fold) or (_is_plain_copy(step) and (skip_copies or is_in_ub))


def _gains_from_short_rows(run: list[Step]) -> bool:
    def wastes_lanes(step: Step) -> bool:
        shape, by_columns = _domain(step)
        along = 0 if by_columns else 1
        is_whole_vector = ir.static(shape[along]) == WIDEST_VECTOR and not isinstance(step.meaning, ops.Fold)
        return is_transposition(step) or (short_axis(step) == along and not is_whole_vector)

    is_short = all(short_axis(step) is not None for step in run)
    return is_short and any(map(wastes_lanes, run)) and can_run_along_long_axis(run)


def _add_groups(run: list[Step], plan: Plan, has_short_rows: bool) -> None:
    shape, transposed = (long_then_short(run[0]), False) if has_short_rows else _domain(run[0])
    start = 0
    while start < len(run):
        members = run[start : start + _MAX_MEMBERS]
        group = _shortened(Group(members, shape, transposed, plan, has_short_rows=has_short_rows))
        start += len(group.members)
        if len(group.members) > 1 or not _is_plain_copy(group.members[0]):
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
                elif use.source is None and any(write.overlaps(use) for write in written):
                    return index
                elif not group.plan.is_forwarded(use):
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
