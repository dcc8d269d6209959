"""Finds where an element lies when it is named through a view or a layout, and what is read past a tensor's edge."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.layouts import placements
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.symbolic.algebra import equal, simplified
from npu_tilelang_migrate.migrate.transform import nodes


class Addressing:
    """A layout and a safe value hold for the whole launch, wherever they are named."""

    def __init__(self, launch: m.Launch) -> None:
        self._placements = placements(launch)
        annotations = (call for call in m.find(launch, m.Call) if call.name == "annotate_safe_value")
        self.safe_values: dict[m.Buffer, m.Scalar] = {
            buffer: value for call in annotations for buffer, value in call.arguments["safe_value_map"].items()
        }

    def in_storage(self, load: m.Load) -> m.Load:
        """The same element, in the buffer that owns the memory and with that buffer's own shape."""
        buffer, storage = load.buffer, load.buffer.storage
        if buffer in self._placements:
            placement = self._placements[buffer]
            offset = nodes.substituted(placement.offset, dict(zip(placement.indices, load.starts, strict=True)))
            return _at_offset(storage, offset)
        if buffer is storage:
            return load
        if storage in self._placements:
            raise Refusal(f"`{buffer}` is a view of a tensor that has a layout", hint="index the tensor itself")
        if storage.dtype != buffer.dtype:
            raise Refusal(
                f"npuir cannot see the {storage.dtype} of `{storage}` as the {buffer.dtype} of `{buffer}`",
                hint="index the buffer itself, or make the view on the host",
            )
        # Leading axes that both have keep their indices, so that a view which only splits rows is still read by rows.
        shape, pairs = _shape_of(buffer), zip(_shape_of(buffer)[:-1], _shape_of(storage)[:-1], strict=False)
        kept = len(list(itertools.takewhile(lambda pair: equal(*pair), pairs)))
        flat: Any = 0
        for size, index in zip(shape[kept:], load.starts[kept:], strict=True):
            flat = flat * size + index
        return _at_offset(storage, flat, load.starts[:kept])

    def edge_tests(self, load: m.Load, is_read: bool) -> list[m.Scalar]:
        """The tests of a tensor's edges that the clamps of a port's copies do not stand for.

        Those clamps keep to the edges of the storage, and give zero beyond them. An index past an inner edge of a view
        would name the next row of the storage instead.
        """
        buffer = load.buffer
        if buffer in self._placements or (is_read and buffer in self.safe_values):
            first = 0
        elif buffer.alias_of is not None:
            first = 1
        else:
            return []
        edges = list(zip(load.starts, _shape_of(buffer), strict=True))[first:] if nodes.is_global(buffer) else []
        tests = (test for index, size in edges for test in (m.apply("ge", index, 0), m.apply("lt", index, size)))
        return [test for test in map(simplified, tests) if test is not True]


def _shape_of(buffer: m.Buffer) -> Sequence[m.Scalar]:
    """A view's sizes may be variables of the kernel, which the port does not bind."""
    return nodes.written_out(buffer.shape)


def _at_offset(buffer: m.Buffer, offset: Any, outer: Sequence[m.Scalar] = ()) -> m.Load:
    """`offset` counts the elements of what the `outer` indices select."""
    inner: list[m.Scalar] = []
    for size in reversed(_shape_of(buffer)[len(outer) + 1 :]):
        offset, inner = offset // size, [offset % size, *inner]
    return m.Load(buffer, (*outer, offset, *inner))
