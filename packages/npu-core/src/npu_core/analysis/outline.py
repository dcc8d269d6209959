"""A kernel's statements as a tree of steps, each with the memory that it uses. Analyses start from this."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from npu_core import ir, ops
from npu_core.analysis.inequalities import Facts, is_definition
from npu_core.chips import Pipe
from npu_core.ir.ranges import Spans, overlap

_ANYWHERE = ((0, 1 << 62),)


@dataclass(eq=False)
class Use:
    """One memory operand of one instruction."""

    step: Step
    argument: ops.Argument
    window: ir.Window
    spans: Spans
    """The bytes that a tile may touch. A view has no address yet, and so has none."""
    # `trace_reads` fills in the rest.
    source: Use | None = None
    """For a read: the one write that it sees, if that is certain and has the very same window."""
    container: Use | None = None
    """For a read of a fixed part of a tile: the one write that it sees, if that is certain and of the whole tile."""
    only_seen: Use | None = None
    """For a read: the write that it may see, if there is just one, and not from an earlier iteration too."""
    outermost_seen: tuple[Use, ...] = ()
    """For a read: the first and the last in the text of the writes that it may see, if there are any."""
    sees_poison: bool = False
    seen_by: list[Use] = field(default_factory=list)
    """For a write: each read that may see no other write, and one of those that may also see others.

    A list of them all would grow with the square of the number of branches that use one tile.
    """

    @property
    def is_broadcast(self) -> bool:
        return isinstance(self.argument.value, ir.Broadcast)

    @property
    def is_addressed(self) -> bool:
        return self.argument.port.footprint is ops.Footprint.ADDRESSED

    @property
    def pipe(self) -> Pipe:
        assert self.step.bound is not None
        return self.step.bound.pipe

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
    ranges: ir.Ranges
    changed_at: dict[ir.Var | ir.Array, list[int]]
    """For each variable, the positions of the siblings that change it."""
    bound: ops.Bound | None = None
    uses: list[Use] = field(default_factory=list)
    blocks: list[list[Step]] = field(default_factory=list)
    # The rest also covers the statements inside.
    writes: list[Use] = field(default_factory=list)
    changes: set[ir.Var | ir.Array] = field(default_factory=set)
    meets_other_cores: bool = False

    @property
    def op(self) -> str | None:
        return None if self.bound is None else self.bound.call.op

    @property
    def meaning(self) -> ops.Lanes | ops.Fold | ops.Copy | ops.Native | None:
        return None if self.bound is None else self.bound.instruction.meaning

    def enclosing(self) -> list[Step]:
        """The steps around this one, innermost first."""
        return [] if self.parent is None else [self.parent, *self.parent.enclosing()]

    def loops(self) -> list[Step]:
        """The loops around this step, innermost first."""
        return [outer for outer in self.enclosing() if isinstance(outer.statement, ir.For | ir.While)]

    def ancestor_in(self, block: list[Step]) -> Step | None:
        """The step of a block that is this one, or holds it."""
        return next((step for step in (self, *self.enclosing()) if step.siblings is block), None)

    def last_inside(self) -> Step:
        """The last step in the text that is this one, or inside it."""
        return next((block[-1].last_inside() for block in reversed(self.blocks) if block), self)

    def last_change(self, inputs: Iterable[ir.Var | ir.Array]) -> int:
        """The position of the last sibling before this step that changes any of `inputs`, or -1."""
        changes = (self.changed_at.get(changed, ()) for changed in inputs)
        return max((at[count - 1] for at in changes if (count := bisect.bisect_left(at, self.position))), default=-1)

    def facts(self) -> Facts:
        """What the assignments before this step, in its own block, say of indices when it runs."""
        return Facts(self.ranges, _Definitions(self))


@dataclass(frozen=True)
class _Definitions(Mapping[ir.Var, ir.Expr]):
    """The definitions that hold at a step. A proof needs few of them, so each is looked up when it is asked for."""

    step: Step

    def __getitem__(self, var: ir.Var) -> ir.Expr:
        if (position := self.step.last_change([var])) >= 0:
            match self.step.siblings[position].statement:
                case ir.Assign(value=value) as assignment if is_definition(assignment):
                    if self.step.last_change(inputs_of(value)) < position:
                        return value
        raise KeyError(var)

    def __iter__(self) -> Iterator[ir.Var]:
        return (var for var in self.step.changed_at if isinstance(var, ir.Var) and var in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def flatten(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in step.blocks:
            yield from flatten(block)


def outline(kernel: ir.Kernel, ranges: ir.Ranges) -> list[Step]:
    """The kernel's body as steps, with their uses of memory."""
    return _steps(kernel.body, None, ranges)


def inputs_of(node: ir.Node | tuple[ir.Node, ...]) -> set[ir.Var | ir.Array]:
    return {found for found in ir.find(node, ir.Node) if isinstance(found, ir.Var | ir.Array)}


def _steps(block: ir.Block, parent: Step | None, ranges: ir.Ranges) -> list[Step]:
    steps: list[Step] = []
    changed_at: dict[ir.Var | ir.Array, list[int]] = {}
    for position, statement in enumerate(block):
        steps.append(step := Step(statement, parent, steps, position, ranges, changed_at))
        match statement:
            case ir.Assign(target=changed) | ir.For(var=changed) | ir.Call(result=ir.Var() as changed):
                step.changes.add(changed)
            case ir.Store(base=ir.Array() as array):
                step.changes.add(array)
        if isinstance(statement, ir.Call):
            step.bound = ops.bind(statement)
            step.meets_other_cores = step.bound.instruction.ordering is ops.Ordering.CORES
            for argument, window in step.bound.memory():
                step.uses.append(use := Use(step, argument, window, ()))
                if isinstance(window, ir.Tile):
                    use.spans = _ANYWHERE if use.is_addressed else ranges.spans(window)
            # No later read may count on what a scratch operand holds.
            step.writes = [
                use for use in step.uses if use.argument.writes and use.argument.access != ops.Access.SCRATCH
            ]
        step.blocks = [_steps(inner, step, ranges) for inner in ir.blocks_of(statement)]
        for child in (child for children in step.blocks for child in children):
            step.writes += child.writes
            step.changes |= child.changes
            step.meets_other_cores |= child.meets_other_cores
        for variable in step.changes:
            changed_at.setdefault(variable, []).append(position)
    return steps
