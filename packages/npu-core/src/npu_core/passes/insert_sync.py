"""Orders the pipes of a core wherever two of them may touch the same bytes.

Most hazards get a flag that is set and awaited just before the later instruction, which is balanced on
every path. That would stall a pipelined loop, so there each slot is handed back by a flag of its own.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from npu_core import ir, ops
from npu_core.analysis.outline import Step, Use, flatten, outline
from npu_core.analysis.overlaps import Overlaps, sets_by, union
from npu_core.chips import FLAG_IDS, FREE_FLAG_IDS, Chip, Pipe
from npu_core.diagnostics import Location
from npu_core.passes.double_buffer import stage_of

Pending = dict[tuple[Pipe, Pipe], int]
"""For a pair of pipes, the uses on the first that the second is not yet ordered after, a bit each."""


def insert_sync(kernel: ir.Kernel, chip: Chip) -> ir.Kernel:
    ranges = ir.Ranges(kernel)
    steps = outline(kernel, ranges)
    taken = taken_flags(steps, ranges)
    inserter = _Inserter(steps, chip, kernel.user_sync or ir.UserSync(()), taken)
    # The first id that the kernel leaves serves the plain hazards. Loops get the rest, unless it has flags of its own.
    body, _ = inserter.block(steps, {}, [], FREE_FLAG_IDS if taken else 1)
    return replace(kernel, level=ir.Level.PLACED, body=_joined(body), user_sync=None)


def taken_flags(steps: list[Step], ranges: ir.Ranges) -> dict[tuple[Pipe, Pipe], set[int]]:
    """The ids that the kernel's own flags may have, for each pair of pipes."""
    taken: dict[tuple[Pipe, Pipe], set[int]] = defaultdict(set)
    for bound in (step.bound for step in flatten(steps)):
        if bound is not None and bound.call.op == "set_flag" and isinstance(flag := bound.get("id"), ir.Expr):
            pipes = Pipe(str(bound.attributes["src"])), Pipe(str(bound.attributes["dst"]))
            taken[pipes] |= ranges.values(flag) or set(range(FREE_FLAG_IDS))
    return dict(taken)


def _unit(use: Use) -> ir.Unit | None:
    return next((step.statement.unit for step in use.step.enclosing() if isinstance(step.statement, ir.Section)), None)


def _joined(parts: list[ir.Block]) -> ir.Block:
    return tuple(itertools.chain.from_iterable(parts))


def _merge(*states: Pending) -> Pending:
    merged: Pending = defaultdict(int)
    for state in states:
        for pair, uses in state.items():
            merged[pair] |= uses
    return {pair: uses for pair, uses in merged.items() if uses}


def flag_call(op: str, pipes: tuple[Pipe, Pipe], flag: ir.ExprLike, location: Location | None) -> ir.Call:
    return ir.call(op, flag, src=pipes[0].value, dst=pipes[1].value, location=location)


def _conflicts(numbers: Mapping[Use, int], user: ir.UserSync) -> dict[Use, int]:
    """For each use, those that this pass must order it against."""
    overlaps, writes = Overlaps(numbers), sets_by(numbers, lambda use: use.argument.writes)[True]
    on_unit, on_pipe = sets_by(numbers, _unit), sets_by(numbers, lambda use: use.pipe)
    on_line, named = sets_by(numbers, _line), sets_by(numbers, lambda use: use.window.name)
    groups: dict[str, int] = {}
    for group in user.groups:
        groups |= dict.fromkeys(group, union(named[name] for name in group))
    conflicts = {}
    for use in numbers:
        found = overlaps.of(use) if use.argument.writes else overlaps.of(use) & writes
        # Flags order the pipes of one core. They cannot order what the other kind of core does.
        if (unit := _unit(use)) is not None:
            found &= on_unit[unit] | on_unit[None]
        if in_group := groups.get(use.window.name):
            ordered = union(uses for pipe, uses in on_pipe.items() if _user_orders(user, pipe, use.pipe))
            # The author cannot order the instructions that one line expands to.
            expansion = on_line[_line(use)] & ~union(1 << numbers[own] for own in use.step.uses)
            found &= ~(in_group & ordered & ~expansion)
        conflicts[use] = found
    return conflicts


def _line(use: Use) -> Location | None:
    return use.step.statement.location


def _user_orders(user: ir.UserSync, first: Pipe, second: Pipe) -> bool:
    """Whether the author orders two uses in one group, on these pipes."""
    if first is second:
        return first in user.within_pipes
    pipes = {first, second}
    return user.scalar_flags or Pipe.S not in pipes or pipes.isdisjoint((Pipe.V, Pipe.MTE2, Pipe.MTE3))


@dataclass
class _HandOver:
    """The slots that one pipe gives back to another, and the statements of the loop's body that use them."""

    first: int
    last: int
    uses: int = 0


class _Inserter:
    def __init__(
        self, steps: list[Step], chip: Chip, user: ir.UserSync, taken: Mapping[tuple[Pipe, Pipe], set[int]]
    ) -> None:
        self._taken = taken
        uses = [use for step in flatten(steps) for use in step.uses]
        self._bit = {use: 1 << index for index, use in enumerate(uses)}
        self._conflicts = _conflicts({use: index for index, use in enumerate(uses)}, user)
        self._pipes = list(dict.fromkeys(use.pipe for use in uses))
        self._in_order = chip.in_order_pipes

    def block(
        self, steps: list[Step], state: Pending, jumps: list[Pending], free_id: int
    ) -> tuple[list[ir.Block], Pending]:
        """Each step with the sync before it, and what is pending afterwards.

        `jumps` collects what is pending at the `break`s and `continue`s of the innermost loop.
        """
        parts = []
        for step in steps:
            statement = step.statement
            if step.bound is not None:
                part, state = self._call(step, step.bound, state)
            elif isinstance(statement, ir.For | ir.While):
                part, state = self._loop(step, statement, state, free_id)
            else:
                if isinstance(statement, ir.Break | ir.Continue):
                    jumps.append(state)
                inner = [self.block(block, state, jumps, free_id) for block in step.blocks]
                part = (ir.with_blocks(statement, [_joined(body) for body, _ in inner]),)
                state = _merge(*(after for _, after in inner), state if len(inner) < 2 else {})
            parts.append(part)
        return parts, state

    def _call(self, step: Step, bound: ops.Bound, state: Pending) -> tuple[ir.Block, Pending]:
        call = bound.call
        if (call.op, *bound.attributes.values()) in (("sync_all", "all"), ("barrier", Pipe.ALL)):
            return (call,), {}
        if not step.uses:
            return (call,), state
        state, pipe = defaultdict(int, state), bound.pipe
        conflicts = 0
        for use in step.uses:
            conflicts |= self._conflicts[use]
        before = []
        for other in sorted(self._pipes, key=lambda other: other is pipe):
            if not state[other, pipe] & conflicts or (other is pipe and pipe in self._in_order):
                continue
            if other is pipe:
                before.append(ir.call("barrier", pipe=pipe.value, location=call.location))
            else:
                flag = min(set(range(FLAG_IDS)) - self._taken.get((other, pipe), set()), default=FLAG_IDS - 1)
                before += [flag_call(op, (other, pipe), flag, call.location) for op in ("set_flag", "wait_flag")]
                for third in self._pipes:
                    state[third, pipe] &= state[third, other]
            state[other, pipe] = 0
        for other in self._pipes:
            state[pipe, other] |= sum(self._bit[use] for use in step.uses)
        return (*before, call), state

    def _loop(self, step: Step, loop: ir.For | ir.While, state: Pending, free_id: int) -> tuple[ir.Block, Pending]:
        slot, stages = _slot(loop, free_id)
        hand_overs = {} if slot is None else self._hand_overs(step.blocks[0], slot)
        entry = _merge(state)
        while True:
            jumps: list[Pending] = []
            parts, end = self.block(step.blocks[0], entry, jumps, free_id + stages)
            end = _merge(end, *jumps)
            if slot is None and _runs_once(loop):  # No iteration follows, so nothing is carried to one.
                return (replace(loop, body=_joined(parts)),), end
            carried = defaultdict(int, end)
            for (giver, taker), hand_over in hand_overs.items():
                # The flag that hands a slot back also orders all that the giving pipe had waited for.
                for pipe in self._pipes:
                    settled = hand_over.uses if pipe is giver else hand_over.uses & ~end.get((pipe, giver), 0)
                    carried[pipe, taker] &= ~settled
            if (widened := _merge(entry, carried)) == entry:
                break
            entry = widened

        before: list[ir.Statement] = []
        after: list[ir.Statement] = []
        for pipes, hand_over in hand_overs.items():
            assert slot is not None
            before += [flag_call("set_flag", pipes, free_id + i, loop.location) for i in range(stages)]
            parts[hand_over.first] = (
                flag_call("wait_flag", pipes, slot + free_id, loop.location),
                *parts[hand_over.first],
            )
            parts[hand_over.last] += (flag_call("set_flag", pipes, slot + free_id, loop.location),)
            after += [flag_call("wait_flag", pipes, free_id + i, loop.location) for i in range(stages)]
        return (*before, replace(loop, body=_joined(parts)), *after), entry

    def _hand_overs(self, body: list[Step], slot: ir.Var) -> dict[tuple[Pipe, Pipe], _HandOver]:
        slotted: dict[str, list[tuple[int, Use]]] = defaultdict(list)
        for top in body:
            for use in (use for step in flatten([top]) for use in step.uses):
                if isinstance(use.window, ir.Tile) and slot in ir.find(use.window.address, ir.Var):
                    slotted[use.window.name].append((top.position, use))
        found: dict[tuple[Pipe, Pipe], _HandOver] = {}
        for uses in slotted.values():
            (first, opening), last = uses[0], uses[-1][0]
            # A load may come first too, if a branch skips the instruction that pads its tile.
            takers = dict.fromkeys([opening.pipe, *(use.pipe for _, use in uses if use.step.op == "load")])
            pairs = itertools.product(dict.fromkeys(use.pipe for _, use in uses), takers)
            for pipes in (pipes for pipes in pairs if pipes[0] is not pipes[1]):
                hand_over = found.setdefault(pipes, _HandOver(first, last))
                hand_over.first, hand_over.last = min(hand_over.first, first), max(hand_over.last, last)
                hand_over.uses |= sum(self._bit[use] for _, use in uses)
        return found


def _runs_once(loop: ir.For | ir.While) -> bool:
    return isinstance(loop, ir.For) and [*map(ir.static, (loop.start, loop.stop, loop.step))] == [0, 1, 1]


def _slot(loop: ir.For | ir.While, free_id: int) -> tuple[ir.Var | None, int]:
    """The variable that picks a loop's slots and how many there are, if flags are left for them."""
    if isinstance(loop, ir.For) and loop.stages > 1 and free_id + loop.stages <= FREE_FLAG_IDS:
        match loop.body:
            case (ir.Assign(slot, value), *_) if value == stage_of(loop):
                return slot, loop.stages
    return None, 0
