"""The sizes of the pieces in which a port goes through buffers that it cannot cut into tiles.

All follow from one number, the most elements in a piece. The factory takes the largest with which the port fits UB.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Meta
from npu_tilelang_migrate.migrate.symbolic.printer import python
from npu_tilelang_migrate.migrate.transform import nodes

N = TypeVar("N")

CHOICES = (4096, 2048, 1024, 512, 256, 128, 64)
"""The least still starts each piece of a row at a multiple of 32 bytes, even with 4-bit elements."""
_SHORTEST_ROW = 8
"""The chip pads a row to 32 bytes, so a shorter one of float32 takes as much room."""


class PieceSizes:
    def __init__(self, fresh: Callable[[str], str]) -> None:
        self._fresh = fresh
        self._formulas: dict[Meta, m.Scalar] = {}

    @functools.cached_property
    def most(self) -> Meta:
        """The most elements in a piece."""
        return Meta(self._fresh("piece"), least=CHOICES[-1], has_known_dtype=True, multiple=CHOICES[-1])

    def columns(self, length: m.Scalar) -> m.Scalar:
        """How many elements of a row a piece has."""
        is_short = algebra.at_most(length, CHOICES[-1])
        return length if is_short else self._named("piece_cols", m.apply("min", length, self.most))

    def rows(self, count: m.Scalar, widths: list[m.Scalar]) -> m.Scalar:
        """How many of `count` rows a piece has, if they may have any of these widths."""
        if m.static(count) == 1:
            return count
        widest = algebra.simplified(m.chained("max", *dict.fromkeys(widths), _SHORTEST_ROW))
        room = m.apply("max", m.apply("floordiv", self.most, widest), 1)
        return self._named("piece_rows", m.apply("min", count, room))

    def _named(self, stem: str, formula: m.Scalar) -> Meta:
        """Equal sizes get one name, so that their buffers can be shared. No later pass takes a name apart."""
        known = next((name for name, other in self._formulas.items() if m.same(formula, other)), None)
        if known is None:
            self._formulas[known := Meta(self._fresh(stem), least=1, has_known_dtype=True)] = formula
        return known

    def __contains__(self, size: object) -> bool:
        return isinstance(size, Meta) and size in self._formulas

    def occur_in(self, tree: object) -> bool:
        return bool(self) and any(meta in self or meta is self.most for meta in m.find(tree, Meta))

    def __bool__(self) -> bool:
        return bool(self._formulas)

    def given(self, tree: N, most: int) -> N:
        """A tree without the names of the sizes, as it is for one of the `CHOICES`."""

        def written_out(node: Any) -> Any:
            return self.given(self._formulas[node], most) if node in self else most if node is self.most else node

        return nodes.rewrite(tree, written_out) if self else tree

    def statements(self, fits: str) -> Iterator[str]:
        """The loop with which a factory finds the sizes. If none pass the test, it is left with the least."""
        if self:
            sizes = "".join(f"    {name} = {python(formula)}\n" for name, formula in self._formulas.items())
            yield f"for {self.most} in {CHOICES}:\n{sizes}    if {fits}:\n        break"
