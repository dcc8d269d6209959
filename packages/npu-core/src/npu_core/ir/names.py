"""Unique names."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Self

from npu_core.ir.expr import Node, Var
from npu_core.ir.memory import Array, Buffer, Pointer, Tile
from npu_core.ir.traversal import find


class Names:
    """Hands out names that stay as close as they can to the ones asked for."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._last_suffix: dict[str, int] = {}

    @classmethod
    def beside(cls, tree: Node) -> Self:
        """Names that differ from all in `tree`."""
        return cls(node.name for node in find(tree, Node) if isinstance(node, Var | Pointer | Buffer | Array | Tile))

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._last_suffix[wanted] = self._last_suffix.get(wanted, 0) + 1
            name = f"{wanted}_{self._last_suffix[wanted]}"
        self._taken.add(name)
        return name
