"""A modelled timeline in little memory."""

from __future__ import annotations

import itertools
import operator
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence


class PackedTimeline:
    """Gives back the events or the waits of a `Profile`, in a small fraction of the memory that lists take.

    Kernels repeat themselves, so the differences between neighbouring events do too, and compress well.
    """

    def __init__(self, events: Iterable[Sequence[int]]) -> None:
        differences = (map(operator.sub, column, (0, *column)) for column in zip(*events, strict=True))
        self._columns = [zlib.compress(array("q", column)) for column in differences]

    def __iter__(self) -> Iterator[Sequence[int]]:
        columns = (itertools.accumulate(array("q", zlib.decompress(column))) for column in self._columns)
        return zip(*columns, strict=True)
