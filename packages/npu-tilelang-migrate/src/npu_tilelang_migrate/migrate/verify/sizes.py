"""Varies the arguments with which a kernel has been built, so that its cases are quick and check all of a port."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from npu_tilelang_migrate.migrate.verify.builds import Builder, Built, NotBuilt
from npu_tilelang_migrate.migrate.verify.plan import VARIABLES

_SMALL_ELEMENTS = 1 << 17
_MAX_ELEMENTS = 1 << 23
_ENOUGH_ELEMENTS = 1 << 16
_LONGEST_RAGGED = 300
_RAGGED_VECTOR = 40_000
"""The only length of a kernel may be this long, so that whole blocks come before the ragged one."""
_LONG_ROWS = (24_577, 24_576)
"""As float32 they alone take all the UB that a port may use. The second is for a kernel that wants whole blocks."""
_FEW_ROWS = 5
_FIXED_LENGTH = 509
"""What a file's own variable is cut down to. It is a prime, since such a kernel gets no other ragged case."""


def resized(builder: Builder, built: Built, known: Collection[str]) -> Built:
    """With tensors that fill several blocks and still run quickly. Only lengths that are not `known` grow."""
    built = _scaled_down(builder, built)
    if built.signature.elements > _MAX_ELEMENTS:
        variables = {name: _FIXED_LENGTH for name, size in builder.fixed_lengths().items() if size > _FIXED_LENGTH}
        built = builder.changed(built, {VARIABLES: variables}) or built
    if built.signature.elements > _MAX_ELEMENTS:
        raise NotBuilt(f"its tensors have {built.signature.elements:,} elements, and no argument makes them fewer")
    return _scaled_up(builder, built, known)


def _scaled_down(builder: Builder, built: Built) -> Built:
    """Halves the longest size that can be halved, until the tensors are small."""
    fixed: set[str] = set()
    while built.signature.elements > _SMALL_ELEMENTS:
        lengths = {name: size for name, size in builder.lengths(built).items() if size > 8 and name not in fixed}
        if not lengths:
            break
        longest = max(lengths, key=lambda name: lengths[name])
        smaller = builder.changed(built, {longest: min(lengths[longest] // 2, 1024)}) or built
        if smaller.signature.elements < built.signature.elements:
            built = smaller
        else:
            fixed.add(longest)
    return built


def _scaled_up(builder: Builder, built: Built, known: Collection[str]) -> Built:
    """Grows the first length that only adds blocks. One block would not show how a port finds its tile."""
    room = _ENOUGH_ELEMENTS // max(built.signature.elements, 1)
    guessed = {*builder.guesses(built), *built.signature.symbols} - {*known}
    for name, size in builder.lengths(built).items() if room > 1 else ():
        larger = builder.changed(built, {name: size << room.bit_length() - 1}) if name in guessed else None
        if larger is not None and _only_adds_blocks(built, larger) and larger.signature.elements <= _ENOUGH_ELEMENTS:
            return larger
    return built


def _only_adds_blocks(built: Built, larger: Built) -> bool:
    before, after = built.signature, larger.signature
    return after.blocks > before.blocks and after.elements_on_chip <= before.elements_on_chip


def ragged(builder: Builder, even: Built) -> list[Built]:
    """With sizes that no block divides: all of them, then one at a time for kernels that assert some."""
    lengths = builder.lengths(even)
    longest = _RAGGED_VECTOR if len(lengths) == 1 else _LONGEST_RAGGED
    odd = {name: (min(size, longest) - 2 * n - 2) | 1 for n, (name, size) in enumerate(lengths.items()) if size > 16}
    symbols = {name: size for name, size in odd.items() if name in even.signature.symbols}
    changes = [odd, symbols, *({name: size} for name, size in odd.items())]
    return _variations(builder, even, [change for n, change in enumerate(changes) if change not in changes[:n]], 3)


def long_rows(builder: Builder, even: Built) -> list[Built]:
    """With a few rows that are too long for UB. A row is a length that adds no blocks."""
    lengths = builder.lengths(even)
    doubled = {name: builder.changed(even, {name: 2 * size}) for name, size in lengths.items()}
    blocks = {name: built.signature.blocks for name, built in doubled.items() if built is not None}
    few = {name: min(lengths[name], _FEW_ROWS) for name, count in blocks.items() if count > even.signature.blocks}
    rows = sorted(blocks.keys() - few.keys(), key=lambda name: (-lengths[name], name))
    changes = [few | {name: length} for name in rows[:2] for length in _LONG_ROWS]
    found = _variations(builder, even, changes, 2)
    return [built for built in found if built.signature.elements <= 16 * _SMALL_ELEMENTS]


def other_flags(builder: Builder, even: Built) -> list[Built]:
    """With the opposite of each flag that was guessed, and another of each word."""
    flags = {name: found for name, found in builder.guesses(even).items() if type(even.values[name]) in (bool, str)}
    others = {name: value for name, found in flags.items() for value in found[:2] if value != even.values[name]}
    return _variations(builder, even, [others, *({name: value} for name, value in others.items())], 1)


def _variations(builder: Builder, even: Built, changes: Sequence[dict[str, Any]], most: int) -> list[Built]:
    found: list[Built] = []
    for change in filter(None, changes):
        if len(found) < most and (built := builder.changed(even, change)) is not None:
            found.append(built)
    return found
