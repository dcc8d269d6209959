"""A small picture of where in a tensor the errors lie. Tails, single cores and lost tiles each have their look."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_ROWS, _MOST_COLUMNS = 16, 64


class ErrorMap:
    """Counts bad elements in a grid of cells. The last axis runs across, and all the others down."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._rank = len(shape)
        self._extents = math.prod(shape[:-1]), shape[-1] if shape else 1
        # Tiles mostly have sizes that are powers of two, so such cells keep their edges sharp.
        self._cell = _power_of_two(self._extents[0] / _MOST_ROWS), _power_of_two(self._extents[1] / _MOST_COLUMNS)
        self._counts = np.zeros([-(-size // cell) for size, cell in zip(self._extents, self._cell, strict=True)], int)

    def add(self, flat_indices: NDArray[Any]) -> None:
        rows, columns = np.divmod(flat_indices, self._extents[1])
        np.add.at(self._counts, (rows // self._cell[0], columns // self._cell[1]), 1)

    def draw(self) -> list[str]:
        (rows, columns), (height, width) = self._extents, self._cell
        flattened = f", as [{rows}, {columns}]" if self._rank > 2 else ""
        lines = [f"Where the errors lie{flattened}. A cell is {height} x {width} elements: . none, + some, # all"]
        for row, counts in zip(range(0, rows, height), self._counts, strict=True):
            sizes = (min(height, rows - row) * min(width, columns - column) for column in range(0, columns, width))
            cells = ("#" if bad == size else "+" if bad else "." for bad, size in zip(counts, sizes, strict=True))
            lines.append(f"{row:>{len(str(rows)) + 2}} {''.join(cells)}")
        return lines


def _power_of_two(at_least: float) -> int:
    return 1 << max(math.ceil(at_least) - 1, 0).bit_length()
