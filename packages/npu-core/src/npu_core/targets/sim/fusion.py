"""Plans fast mode: which copies to skip, and which neighbouring instructions share one loop."""

from __future__ import annotations

from dataclasses import dataclass, field

from npu_core import ir, ops
from npu_core.analysis.dataflow import same_window, trace_reads
from npu_core.analysis.outline import Step, Use, flatten, inputs_of
from npu_core.chips import Space

_FACTOR_SPACES = Space.L0A, Space.L0B
TRACED_SPACES = Space.UB, *_FACTOR_SPACES


@dataclass(eq=False)
class Group:
    """Instructions that run as one loop, at the place of the last."""

    members: list[Step]
    shape: tuple[ir.Expr, ...]
    transposed: bool
    """Whether the vectors run down the columns."""
    plan: Plan
    keeps_all: bool = False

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
    needs_distinct_arguments: bool = False

    def is_forwarded(self, read: Use) -> bool:
        return read.source is not None and read.source.step in self.skipped


def plan_steps(steps: list[Step]) -> Plan:
    """Each instruction by itself, with every tile written."""
    plan = Plan()
    for step in flatten(steps):
        if step.bound is not None and isinstance(step.meaning, ops.Lanes | ops.Fold):
            plan.groups[step] = Group([step], *_domain(step.bound), plan, keeps_all=True)
    return plan


def plan_fast(steps: list[Step], skip_copies: bool) -> Plan:
    trace_reads(steps, TRACED_SPACES)
    plan = Plan()
    everything = list(flatten(steps))
    if skip_copies:
        written = {use.window.name for step in steps for use in step.writes if use.window.space is Space.GM}
        plan.skipped = {step for step in everything if _can_skip(step, written)}
    for block in (steps, *(block for step in everything for block in step.blocks)):
        for run in _runs(block, plan, skip_copies):
            while run:
                group = _longest_group(run, plan)
                run = run[len(group.members) :]
                if len(group.members) > 1 or not isinstance(group.members[0].meaning, ops.Copy):
                    plan.groups.update(dict.fromkeys(group.members, group))
    fused_gm = any(use.window.space is Space.GM for step in plan.groups for use in step.uses)
    plan.needs_distinct_arguments = bool(plan.skipped) or fused_gm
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


def _domain(bound: ops.Bound) -> tuple[tuple[ir.Expr, ...], bool]:
    window = bound.window(bound.instruction.domain)
    by_columns = isinstance(window, ir.Tile) and window.type.layout is ir.Layout.DN
    return window.shape, by_columns and not isinstance(bound.instruction.meaning, ops.Fold)


def _is_plain_copy(step: Step) -> bool:
    """Whether a step copies contiguous runs between GM and UB, or within UB."""
    if step.bound is None or not isinstance(meaning := step.meaning, ops.Copy):
        return False
    if meaning.transposed or meaning.unless(step.bound) is not None:
        return False
    transposed = _domain(step.bound)[1]
    return all(use.window.space in (Space.GM, Space.UB) and is_contiguous(use.window, transposed) for use in step.uses)


def _can_skip(step: Step, written: set[str]) -> bool:
    if not _is_plain_copy(step):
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
    """Stretches of instructions over one shape, with nothing between them that touches a tile."""
    runs: list[list[Step]] = []
    domain = None
    for step in block:
        bound = step.bound
        if isinstance(step.statement, ir.Assign | ir.Store):
            if domain is not None and not step.changes.isdisjoint(inputs_of(domain[0])):
                domain = None
        elif bound is None:
            domain = None
        elif step in plan.skipped or bound.instruction.ordering is ops.Ordering.PIPES:
            continue
        elif isinstance(step.meaning, ops.Lanes | ops.Fold) or (
            _is_plain_copy(step) and (skip_copies or all(use.window.space is Space.UB for use in step.uses))
        ):
            if domain != (domain := _domain(bound)):
                runs.append([])
            runs[-1].append(step)
        else:
            domain = None
    return runs


def _longest_group(run: list[Step], plan: Plan) -> Group:
    assert run[0].bound is not None
    group = Group(run, *_domain(run[0].bound), plan)
    # A shorter group writes more of its tiles, which can bring new conflicts.
    while (conflict := _first_conflict(group)) is not None:
        group.members = group.members[:conflict]
    return group


def _first_conflict(group: Group) -> int | None:
    """The first member that would see or leave other bytes if it shared a loop with those before it."""
    touched: list[Use] = []
    for index, step in enumerate(group.members):
        earlier, mine = group.members[:index], []
        for use in step.uses:
            if use.argument.access is ops.Access.SCRATCH:
                continue
            if use.argument.reads:
                if use.source is not None and group.in_registers(use):
                    if use.is_broadcast or isinstance(use.source.step.meaning, ops.Fold):
                        return index
                elif any(write.step in earlier for write in use.sees):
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
    between = first.step.siblings[first.step.position : second.step.position]
    inputs = inputs_of(first.window)
    return not same_window(first.window, second.window) or any(not inputs.isdisjoint(step.changes) for step in between)
