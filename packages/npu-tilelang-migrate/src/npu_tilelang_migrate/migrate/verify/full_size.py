"""Finds sizes at which a kernel has work for the whole chip. Those that it is verified at say little of its speed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from npu_tilelang_migrate.migrate.verify.builds import Builder, Built

FULL_ELEMENTS = 1 << 23
"""The tensors of a call at full size hold at least this many elements together: 2048 x 2048 in, and as many out."""
_SHORTEST_LENGTH = 64
"""A shorter size that adds no blocks is taken to be part of the algorithm, as the k of a top-k is."""


def at_full_size(builder: Builder, built: Built, known: Mapping[str, Any], fixed: Collection[str] = ()) -> Built:
    """Give back the `known` sizes that were cut down, and then double in turn those that are not `fixed`.

    The author has said that the run-time sizes vary, so the factory's arguments change only if those are not enough.
    """
    lengths = [name for name in builder.lengths(built) if name not in fixed]
    symbols = [name for name in lengths if name in built.signature.symbols]
    for name in (name for name in lengths if name not in symbols and type(known.get(name)) is int):
        larger = _grown(builder, built, name, known[name])
        built = larger if larger is not None and larger.signature.elements <= FULL_ELEMENTS else built
    for names in (symbols, lengths):
        while names and built.signature.elements < FULL_ELEMENTS:
            size = built.values[name := names.pop(0)]
            larger = _grown(builder, built, name, 2 * size)
            is_free = name in built.signature.symbols or size >= _SHORTEST_LENGTH
            if larger is not None and (is_free or larger.signature.blocks > built.signature.blocks):
                built = larger
                names.append(name)
    return built


def _grown(builder: Builder, built: Built, name: str, size: int) -> Built | None:
    """With that size, if the original takes it and its tensors become larger."""
    larger = (builder.changed(built, {name: size}) if size > built.values[name] else None) or built
    return larger if larger.signature.elements > built.signature.elements else None
