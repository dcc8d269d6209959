"""Finds, for each read of a tile, the writes that it can see."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import replace

from npu_core import ir, ops
from npu_core.analysis.outline import Step, Use, flatten, inputs_of
from npu_core.analysis.overlaps import Overlaps, sets_by, union
from npu_core.chips import Space


def trace_reads(steps: list[Step], spaces: Container[Space] = (Space.UB,)) -> None:
    """Fill in what each read of these memories sees."""
    tracer = _Tracer(steps)
    for step in flatten(steps):
        for use in step.uses:
            if use.argument.reads and isinstance(use.window, ir.Tile) and use.window.space in spaces:
                tracer.trace(use)


def same_window(first: ir.Window, second: ir.Window) -> bool:
    """Whether two tiles are written alike, whatever their names."""
    if not isinstance(first, ir.Tile) or not isinstance(second, ir.Tile):
        return False
    return first.pitch is None and replace(first, name=second.name) == second


class _Tracer:
    """Numbers the steps and their writes in the order of the text, and holds sets of them as bits.

    So the cost of a read does not depend on how many steps lie between it and the write that covers it.
    """

    def __init__(self, steps: list[Step]) -> None:
        self._starts: dict[Step, int] = {}
        """The number of each step. Those of its own writes follow it."""
        self._writes: dict[int, Use] = {}
        self._changing: defaultdict[ir.Var | ir.Array, int] = defaultdict(int)
        self._meeting = 0
        for step in flatten(steps):
            start = self._starts[step] = len(self._starts) + len(self._writes)
            if step.bound is not None:
                self._writes.update(enumerate(step.writes, start + 1))
                self._meeting |= step.meets_other_cores << start
            if isinstance(step.statement, ir.For):
                self._changing[step.statement.var] |= 1 << start
            for changed in () if step.blocks else step.changes:
                self._changing[changed] |= 1 << start
        numbers = {write: number for number, write in self._writes.items()}
        self._overlaps = Overlaps(numbers)
        covering = {write: number for write, number in numbers.items() if _can_cover(write)}
        self._in_block = sets_by(covering, lambda write: id(write.step.siblings))
        self._with_window = sets_by(covering, lambda write: _window_key(write.window))
        self._whole = sets_by(covering, lambda write: _is_whole(write.window))[True]
        self._seen_among_others = 0

    def trace(self, read: Use) -> None:
        """Go backwards from a read, a block at a time, until a write that surely covers it."""
        touching = self._overlaps.of(read)
        changing = union(self._changing[changed] for changed in inputs_of(read.window))
        passed = repeated = 0
        for step in (read.step, *read.step.enclosing()):
            if step is not read.step and isinstance(step.statement, ir.For | ir.While):
                repeated = passed
                passed |= _between(self._starts[step], self._end(step))
            start = self._starts[step]
            earlier = _between(self._starts[step.siblings[0]], start)
            # The window may have moved since the writes before the last change of its variables.
            last_change = start if passed & changing else (earlier & changing).bit_length() - 1
            cover = self._cover(read, touching & earlier & self._in_block[id(step.siblings)], last_change)
            passed |= earlier if cover is None else _between(self._starts[cover], start)
            if cover is not None:
                break
        else:
            read.sees_poison = True
        self._record(read, passed & touching, is_repeated=bool(repeated & touching))
        write = read.only_seen
        if write is None or read.sees_poison or passed & (changing | self._meeting):
            return
        if same_window(write.window, read.window):
            read.source = write
        elif _is_fixed_part(read.window, write.window):
            read.container = write

    def _cover(self, read: Use, writes: int, last_change: int) -> Step | None:
        """The step of the last of these writes that covers a read."""
        if read.is_addressed:
            return None
        alike = self._with_window[_window_key(read.window)] & (-1 << last_change + 1)
        for number in _descending(writes & (alike | self._whole)):
            write = self._writes[number]
            if _covers(write, read, moved=self._starts[write.step] <= last_change):
                return write.step
        return None

    def _record(self, read: Use, seen: int, is_repeated: bool) -> None:
        if not seen:
            return
        first, last = (self._writes[bits.bit_length() - 1] for bits in (seen & -seen, seen))
        read.outermost_seen = first, last
        if first is last and not is_repeated:
            read.only_seen = first
            first.seen_by.append(read)
            return
        for number in _descending(seen & ~self._seen_among_others):
            self._writes[number].seen_by.append(read)
        self._seen_among_others |= seen

    def _end(self, step: Step) -> int:
        last = step.last_inside()
        return self._starts[last] + 1 + len(last.writes)


def _between(start: int, stop: int) -> int:
    return (1 << stop) - (1 << start)


def _descending(bits: int) -> Iterator[int]:
    while bits:
        yield (number := bits.bit_length() - 1)
        bits ^= 1 << number


def _can_cover(write: Use) -> bool:
    tile = write.window
    is_plain = write.argument.access is ops.Access.WRITE and not write.is_addressed
    return is_plain and isinstance(tile, ir.Tile) and tile.subblock is None


def _is_whole(tile: ir.Window) -> bool:
    """Whether a window has every byte of its tile."""
    assert isinstance(tile, ir.Tile)
    kind = tile.type
    has_padding = kind.rows * kind.cols * kind.dtype.bits != kind.bytes * 8
    return not has_padding and tile == ir.Tile.whole(tile.name, kind, tile.address)


def _is_fixed_part(part: ir.Window, whole: ir.Window) -> bool:
    assert isinstance(part, ir.Tile)
    if not _is_whole(whole) or not same_window(ir.Tile.whole(part.name, part.type, part.address), whole):
        return False
    row, col, rows, cols = map(ir.static, (part.row, part.col, *part.shape))
    if row is None or col is None or not rows or not cols or part.pitch is not None or part.subblock is not None:
        return False
    return 0 <= row < row + rows <= part.type.rows and 0 <= col < col + cols <= part.type.cols


def _covers(write: Use, read: Use, moved: bool) -> bool:
    tile, other = write.window, read.window
    assert isinstance(tile, ir.Tile)
    assert isinstance(other, ir.Tile)
    if not moved and same_window(_by_rows(tile), _by_rows(other)):
        return True
    if not _is_whole(tile):
        return False
    if len(write.spans) == 1 and write.spans[0][1] - write.spans[0][0] == tile.type.bytes:
        return all(write.spans[0][0] <= begin and end <= write.spans[0][1] for begin, end in read.spans)
    return not moved and (other.address, other.type, other.pitch) == (tile.address, tile.type, None)


def _window_key(window: ir.Window) -> object:
    """What tiles have in common if they are the same window, by rows or by columns."""
    tile = _by_rows(window)
    assert isinstance(tile, ir.Tile)
    return tile.address, tile.row, tile.col, tile.rows, tile.cols


def _by_rows(window: ir.Window) -> ir.Window:
    """The same bytes, as a row-major tile if it is column-major."""
    return window.transposed() if isinstance(window, ir.Tile) and window.type.layout is ir.Layout.DN else window
