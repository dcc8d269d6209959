"""Finds the scratch memory that some PTO instructions need beside their operands."""

from __future__ import annotations

import functools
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
        uses = [use for use in self._uses if use.window.space is space]
        address = self._gap(uses, size, space, taken)
        if address is None and space is Space.UB:
            at = self._order[step]
            busy = [use for use in uses if use.step is step or use.pipe is not Pipe.V]
            live = [use for use, (first, last) in self._live_ranges.items() if first <= at <= last]
            address = self._gap([*busy, *live], size, space, taken)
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

    def _gap(self, uses: Iterable[Use], size: int, space: Space, taken: Spans) -> int | None:
        """The highest address at which the bytes are free."""
        end = self._chip.memory[space]
        for first, last in sorted({*taken, *(span for use in uses for span in use.spans)}, key=lambda span: -span[1]):
            if ir.round_up(last, ir.BLOCK_BYTES) <= end - size:
                break
            end = min(end, first // ir.BLOCK_BYTES * ir.BLOCK_BYTES)
        return end - size if end >= size else None

    @functools.cached_property
    def _live_ranges(self) -> dict[Use, tuple[int, int]]:
        """For each read of UB, the steps during which what it will see must be kept."""
        return {use: self._live_range(use) for use in self._uses if use.argument.reads and use.window.space is Space.UB}

    def _live_range(self, read: Use) -> tuple[int, int]:
        steps = [read.step, *(write.step for write in read.sees)]
        loops = {loop for step in steps for loop in step.loops()}
        if len(read.sees) == 1 and not read.sees_poison:
            loops -= set(steps[1].loops())
        positions = [self._order[step] for step in (*steps, *flatten(list(loops)))]
        return min(positions), max(positions)
