"""Finds the instructions that fast mode skips, because their readers can read what they read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from npu_core import ir, ops
from npu_core.analysis.outline import Step, Use
from npu_core.chips import Space
from npu_core.targets.sim.access import domain_of, has_short_step, is_plain_copy

FACTOR_SPACES = Space.L0A, Space.L0B


@dataclass
class Forwarding:
    skipped: set[Step] = field(default_factory=set)
    """Each has a destination and then a source."""
    origins: dict[Use, Step] = field(default_factory=dict)
    """For each read of a skipped step's destination, or of a part of it: that step."""

    def skip_loads(self, steps: Iterable[Step], written: set[str]) -> None:
        """Skip loads from tensors that are not `written`, and casts that only widen what those loaded."""
        for step in steps:
            if _is_skippable_load(step, written) or self._is_skippable_cast(step):
                self._skip(step)

    def skip_moves(self, steps: Iterable[Step]) -> None:
        for step in filter(_only_feeds_products, steps):
            self._skip(step)

    def window_reached(self, use: Use) -> ir.Window:
        """The window, or one around it, in which the elements of an operand really are."""
        return self.window_reached(self.origins[use].uses[1]) if use in self.origins else use.window

    def _skip(self, step: Step) -> None:
        self.skipped.add(step)
        self.origins.update(dict.fromkeys(step.uses[0].seen_by, step))

    def _is_skippable_cast(self, step: Step) -> bool:
        """Widening again at each read costs less than a tile of twice the size does in the host's cache."""
        if step.op != "cast" or len(step.uses) != 2:
            return False
        wide, narrow = step.uses
        is_exact = wide.window.dtype is ir.DType.F32 and narrow.window.dtype in (ir.DType.F16, ir.DType.BF16)
        if not is_exact or narrow not in self.origins or narrow.is_broadcast:
            return False
        return all(
            _reads_only(read, wide) and isinstance(read.step.meaning, ops.Lanes | ops.Fold) for read in wide.seen_by
        )


def _reads_only(read: Use, write: Use) -> bool:
    return write in (read.source, read.container) and read.argument.access is ops.Access.READ


def _is_skippable_load(step: Step, written: set[str]) -> bool:
    if not is_plain_copy(step) and not _is_load_with_short_step(step):
        return False
    tile, source = step.uses
    if source.window.space is not Space.GM or source.window.name in written:
        return False
    # A native meaning may count on the layout of a tile. The others take any window.
    return all(_reads_only(read, tile) and not isinstance(read.step.meaning, ops.Native) for read in tile.seen_by)


def _is_load_with_short_step(step: Step) -> bool:
    if step.op != "load" or len(step.uses) != 2 or step.uses[0].window.space is not Space.UB:
        return False
    return has_short_step(step.uses[1].window, domain_of(step)[1])


def _only_feeds_products(step: Step) -> bool:
    """Whether a step moves a factor out of L1, and each `matmul` that takes it can still find it there."""
    if step.op != "move" or step.uses[0].window.space not in FACTOR_SPACES:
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
