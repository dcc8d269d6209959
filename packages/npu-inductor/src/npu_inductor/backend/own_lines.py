"""Gives each operation of a loop body the line of its own operator.

Inductor inlines the operators of many lines into one body, which does not say which FX node an operation came from.
So an operation is matched with a node by its name and, if that stands on several lines, by what it is computed from.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from torch._inductor.virtualized import V
from torch.fx import Node

from npu_inductor.ascir.builder import GraphBuilder
from npu_inductor.locations import location_of

_HANDLERS = {"div": "truediv"}
"""Inductor's handlers whose names are not those of their operators."""


class AtOwnLines:
    """Passes Inductor's calls on to a handler. A call that matches no single line keeps the builder's location."""

    def __init__(self, handler: object, builder: GraphBuilder, origins: Collection[Node]) -> None:
        self._handler, self._builder = handler, builder
        self._locations = {origin: location_of([origin]) for origin in origins}
        self._by_handler: defaultdict[str, list[Node]] = defaultdict(list)
        self._upstream: dict[str, set[str]] = {}
        """The names of the nodes that each origin is computed from."""
        self._sources: dict[int, tuple[object, set[str]]] = {}
        """The same for each result of the handler, as far as it is known. The result is kept so that its `id` lasts."""
        for origin in sorted(origins):
            name = getattr(origin.target, "_opname", "")
            self._by_handler[_HANDLERS.get(name, name)].append(origin)
            self._upstream[origin.name] = self._with_upstream([node.name for node in origin.all_input_nodes])

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self._call, name) if callable(found := getattr(self._handler, name)) else found

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        sources = {source for arg in args if id(arg) in self._sources for source in self._sources[id(arg)][1]}
        nodes, outer = self._candidates(name, sources), self._builder.location
        if len(places := {self._locations[node] for node in nodes}) == 1:
            self._builder.location = places.pop() or outer
        try:
            result = getattr(self._handler, name)(*args, **kwargs)
        finally:
            self._builder.location = outer
        met = _node_of_buffer(args[0]) if name == "load" else [node.name for node in nodes if len(nodes) == 1]
        self._sources[id(result)] = result, sources | self._with_upstream(met)
        return result

    def _candidates(self, name: str, sources: set[str]) -> list[Node]:
        """The first nodes of this name that follow from all the sources, or else all of this name."""
        nodes = self._by_handler.get(name, [])
        later = [node for node in nodes if node.name not in sources and sources <= self._upstream[node.name]]
        names = {node.name for node in later}
        return [node for node in later if names.isdisjoint(self._upstream[node.name])] or nodes

    def _with_upstream(self, names: Sequence[str]) -> set[str]:
        return set(names).union(*(self._upstream.get(name, ()) for name in names))


def _node_of_buffer(name: str) -> list[str]:
    """The name of the node whose value a buffer holds, if that is known."""
    if name in V.graph.graph_inputs:
        return [name]
    node = getattr(V.graph.name_to_buffer.get(name), "origin_node", None)
    return [] if node is None else [node.name]
