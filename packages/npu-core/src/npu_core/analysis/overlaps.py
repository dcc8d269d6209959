"""Finds all the uses that overlap a use, without comparing each pair. A set of uses is an integer, a bit each."""

from __future__ import annotations

import bisect
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from npu_core import ir
from npu_core.analysis.outline import Use
from npu_core.chips import Space

Key = TypeVar("Key", bound=Hashable)


def union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


def sets_by(numbers: Mapping[Use, int], key: Callable[[Use], Key]) -> defaultdict[Key, int]:
    """The set of the uses that have each key. `numbers` has the place of each use's bit."""
    found: defaultdict[Key, int] = defaultdict(int)
    for use, number in numbers.items():
        found[key(use)] |= 1 << number
    return found


class Overlaps:
    """An index of the uses of a placed kernel by the memory that they touch. It agrees with `Use.overlaps`."""

    def __init__(self, numbers: Mapping[Use, int]) -> None:
        places = sets_by(numbers, _place)
        self._found = {place: uses for place, uses in places.items() if isinstance(place[1], str)}
        tiles = [(space, span, uses) for (space, at), uses in places.items() if not isinstance(at, str) for span in at]
        # The ends of all spans cut the memories into pieces, and a use has either all of a piece or none of it.
        self._cuts = sorted({(space, end) for space, span, _ in tiles for end in span})
        self._users = [0] * len(self._cuts)
        for space, span, uses in tiles:
            for piece in self._pieces(space, span):
                self._users[piece] |= uses

    def of(self, use: Use) -> int:
        """The uses that overlap one, which need not be in the index."""
        space, at = place = _place(use)
        if place not in self._found:
            spans = () if isinstance(at, str) else at
            self._found[place] = union(self._users[piece] for span in spans for piece in self._pieces(space, span))
        return self._found[place]

    def _pieces(self, space: Space, span: tuple[int, int]) -> range:
        first = bisect.bisect_right(self._cuts, (space, span[0])) - 1
        return range(max(first, 0), bisect.bisect_left(self._cuts, (space, span[1])))


def _place(use: Use) -> tuple[Space, str | tuple[tuple[int, int], ...]]:
    """Views overlap by their names, and tiles by their bytes."""
    return use.window.space, use.window.name if isinstance(use.window, ir.View) else use.spans
