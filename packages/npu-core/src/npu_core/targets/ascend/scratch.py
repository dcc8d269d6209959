"""Finds the scratch memory that some PTO instructions need beside their operands."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping

from npu_core import ir
from npu_core.analysis.dataflow import trace_reads
from npu_core.analysis.outline import Step, Use, flatten
from npu_core.chips import Chip, Pipe, Space
from npu_core.errors import MemoryOverflowError
from npu_core.ir.ranges import Spans


class Scratch:
    """It takes bytes that no tile has or, in a full UB, bytes that only the vector pipe uses and that are dead."""

    def __init__(self, steps: list[Step], chip: Chip) -> None:
        self._chip = chip
        self._order = {step: position for position, step in enumerate(flatten(steps))}
        self._uses = [use for step in self._order for use in step.uses]
        self._unused: dict[tuple[int, Space, Spans], int | None] = {}
        trace_reads(steps)

    def lend(self, step: Step, needs: Mapping[str, ir.TileType]) -> list[ir.Tile]:
        """A row of bytes for each scratch tile of one instruction, named by its word."""
        tiles = []
        taken: list[tuple[int, int]] = []
        for word, kind in needs.items():
            address = self._find(step, kind.bytes, kind.space, tuple(taken))
            tiles.append(ir.Tile.whole(word, ir.TileType(kind.space, ir.DType.U8, 1, kind.bytes), address))
            taken.append((address, address + kind.bytes))
        return tiles

    def _find(self, step: Step, size: int, space: Space, taken: Spans) -> int:
        """The address of `size` bytes for one instruction, apart from those that it has `taken`."""
        if (size, space, taken) not in self._unused:
            spans = (span for use in self._uses if use.window.space is space for span in use.spans)
            self._unused[size, space, taken] = self._gap([*taken, *spans], size, space)
        address = self._unused[size, space, taken]
        if address is None and space is Space.UB:
            own = (span for use in step.uses if use.window.space is space for span in use.spans)
            now = 1 << self._order[step]
            address = self._gap([*taken, *own, *(span for span, at in self._kept.items() if at & now)], size, space)
        if address is None:
            available = self._chip.memory[space]
            raise MemoryOverflowError(
                f"on the {self._chip.name}, `{step.op}` needs {size} bytes of {space.name} as scratch,"
                " and the kernel's tiles leave no such room",
                needed=available + size,
                available=available,
                hint=f"make a tile smaller, so that {size} bytes in a row stay free",
                location=step.statement.location,
            )
        return address

    def _gap(self, spans: Iterable[tuple[int, int]], size: int, space: Space) -> int | None:
        """The highest address at which the bytes are free."""
        end = self._chip.memory[space]
        for first, last in sorted(set(spans), key=lambda span: -span[1]):
            if ir.round_up(last, ir.BLOCK_BYTES) <= end - size:
                break
            end = min(end, first // ir.BLOCK_BYTES * ir.BLOCK_BYTES)
        return end - size if end >= size else None

    @functools.cached_property
    def _kept(self) -> dict[tuple[int, int], int]:
        """For each span of UB, the steps to which it cannot be lent, a bit each."""
        kept: dict[tuple[int, int], int] = defaultdict(int)
        for use in (use for use in self._uses if use.window.space is Space.UB):
            first, last = self._live_range(use) if use.argument.reads else (0, -1)
            for span in use.spans:
                kept[span] |= (1 << last + 1) - (1 << first) if use.pipe is Pipe.V else -1
        return kept

    def _live_range(self, read: Use) -> tuple[int, int]:
        """The steps during which what a read will see must be kept."""
        steps = [read.step, *(write.step for write in read.outermost_seen)]
        loops = {loop for step in steps for loop in step.loops()}
        if read.only_seen is not None and not read.sees_poison:
            loops -= set(read.only_seen.step.loops())
        positions = [self._order[step] for step in (*steps, *loops, *(loop.last_inside() for loop in loops))]
        return min(positions), max(positions)
