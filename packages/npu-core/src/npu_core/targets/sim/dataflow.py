"""Finds, for each read of UB, the writes that it can see. Fast mode leaves out what nothing sees."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from npu_core import ir, ops
from npu_core.chips import Space
from npu_core.ir.ranges import Spans, overlap


@dataclass(eq=False)
class Use:
    """One memory operand of one instruction."""

    step: Step
    argument: ops.Argument
    window: ir.Window
    spans: Spans
    """Empty in GM."""
    source: Use | None = None
    """For a read: the one write that it sees, if that is certain and has the very same window."""
    sees: list[Use] = field(default_factory=list)
    """For a read: every write that it may see."""
    sees_poison: bool = False
    seen_by: list[Use] = field(default_factory=list)

    @property
    def is_broadcast(self) -> bool:
        return isinstance(self.argument.value, ir.Broadcast)

    def overlaps(self, other: Use) -> bool:
        if isinstance(self.window, ir.View) or isinstance(other.window, ir.View):
            return self.window.space is other.window.space and self.window.name == other.window.name
        return self.window.space is other.window.space and overlap(self.spans, other.spans)


@dataclass(eq=False)
class Step:
    """A statement at its place in the kernel."""

    statement: ir.Statement
    parent: Step | None
    siblings: list[Step]
    position: int
    bound: ops.Bound | None = None
    uses: list[Use] = field(default_factory=list)
    blocks: list[list[Step]] = field(default_factory=list)
    # The rest also covers the statements inside.
    writes: list[Use] = field(default_factory=list)
    changes: set[ir.Var | ir.Array] = field(default_factory=set)
    meets_other_cores: bool = False


def flatten(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in step.blocks:
            yield from flatten(block)


def outline(kernel: ir.Kernel, ranges: ir.Ranges) -> list[Step]:
    """The kernel's body as steps, with their uses of memory."""
    return _steps(kernel.body, None, ranges)


def trace_reads(steps: list[Step]) -> None:
    """Fill in what each read of UB sees."""
    for step in flatten(steps):
        for use in step.uses:
            if use.argument.reads and isinstance(use.window, ir.Tile) and use.window.space is Space.UB:
                _trace(use, use.window)
                for write in use.sees:
                    write.seen_by.append(use)


def inputs_of(node: ir.Node | tuple[ir.Node, ...]) -> set[ir.Var | ir.Array]:
    return {found for found in ir.find(node, ir.Node) if isinstance(found, ir.Var | ir.Array)}


def same_window(first: ir.Window, second: ir.Window) -> bool:
    """Whether two tiles are spelled alike, whatever their names."""
    if not isinstance(first, ir.Tile) or not isinstance(second, ir.Tile):
        return False
    return first.pitch is None and replace(first, name=second.name) == second


def _steps(block: ir.Block, parent: Step | None, ranges: ir.Ranges) -> list[Step]:
    steps: list[Step] = []
    for position, statement in enumerate(block):
        steps.append(step := Step(statement, parent, steps, position))
        match statement:
            case ir.Assign(target=changed) | ir.For(var=changed) | ir.Call(result=ir.Var() as changed):
                step.changes.add(changed)
            case ir.Store(base=ir.Array() as array):
                step.changes.add(array)
        if isinstance(statement, ir.Call):
            step.bound = ops.bind(statement)
            step.meets_other_cores = step.bound.instruction.ordering is ops.Ordering.CORES
            for argument, window in step.bound.memory():
                step.uses.append(
                    Use(step, argument, window, ranges.spans(window) if isinstance(window, ir.Tile) else ())
                )
            # The simulator leaves scratch operands as they are.
            step.writes = [
                use for use in step.uses if use.argument.writes and use.argument.access != ops.Access.SCRATCH
            ]
        step.blocks = [_steps(inner, step, ranges) for inner in ir.blocks_of(statement)]
        for child in (child for children in step.blocks for child in children):
            step.writes += child.writes
            step.changes |= child.changes
            step.meets_other_cores |= child.meets_other_cores
    return steps


def _trace(read: Use, tile: ir.Tile) -> None:
    """Walk backwards from a read until a write that surely covers it."""
    inputs = inputs_of(tile)
    moved = shared = False
    step: Step | None = read.step
    while step is not None:
        for earlier in reversed(step.siblings[: step.position]):
            moved = moved or not inputs.isdisjoint(earlier.changes)
            shared = shared or earlier.meets_other_cores
            touching = [write for write in earlier.writes if write.overlaps(read)]
            read.sees += touching
            if earlier.bound is not None and any(_covers(write, read, moved) for write in touching):
                if len(read.sees) == 1 and not (moved or shared) and same_window(touching[0].window, tile):
                    read.source = touching[0]
                return
        step = step.parent
        if step is not None and isinstance(step.statement, ir.For | ir.While):
            read.sees += [write for write in step.writes if write.overlaps(read)]
            moved = moved or not inputs.isdisjoint(step.changes)
            shared = shared or step.meets_other_cores
    read.sees_poison = True


def _covers(write: Use, read: Use, moved: bool) -> bool:
    tile = write.window
    if write.argument.access is not ops.Access.WRITE or not isinstance(tile, ir.Tile) or tile.subblock is not None:
        return False
    if not moved and same_window(tile, read.window):
        return True
    kind = tile.type
    if (
        tile != ir.Tile.whole(tile.name, kind, tile.address)
        or kind.rows * kind.cols * kind.dtype.bits != kind.bytes * 8
    ):
        return False
    if len(write.spans) == 1 and write.spans[0][1] - write.spans[0][0] == kind.bytes:
        return all(write.spans[0][0] <= begin and end <= write.spans[0][1] for begin, end in read.spans)
    other = read.window
    return (
        not moved
        and isinstance(other, ir.Tile)
        and (other.address, other.type, other.pitch) == (tile.address, kind, None)
    )
