"""Says whether the vendor's compiler could place a kernel's blocks in UB, and if not, what holds the bytes."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from npu_core import ir
from npu_core.chips import Arch, Chip, Space
from npu_core.diagnostics import Location, Related
from npu_core.errors import NpuError
from npu_triton.capacity.fusion import fuse
from npu_triton.capacity.layout import sizes_of
from npu_triton.capacity.planning import Holder, Plan, is_large, plan
from npu_triton.capacity.reading import graph_of
from npu_triton.errors import OutOfResources
from npu_triton.settings import CHECK_UB

_MANY_BLOCKS, _MARGIN_PERCENT = 16, 3
"""With more large blocks than that, the vendor's order and placement are a guess, so a share of UB is kept free."""
_LINES_SHOWN = 6
_LIKE_A_BLOCK_SIZE = re.compile(r"(?i:block|tile|chunk)|^B[A-Z]$")

Retrace = Callable[[str, int], ir.Block]
"""Gives the kernel's outline with another value of one `tl.constexpr` argument."""


def plan_for(outline: ir.Block, chip: Chip) -> Plan:
    """The vendor's last attempt, which has no multibuffering. It makes that one whenever the others overflow."""
    graph, has_registers = graph_of(outline, chip.arch), chip.arch is Arch.A5
    if has_registers:
        fuse(graph)
    sizes, available = sizes_of(graph, pads=not has_registers), chip.memory[Space.UB]
    is_intricate = sum(is_large(size, available) for size in sizes.values()) > _MANY_BLOCKS
    margin = available * _MARGIN_PERCENT // 100 if is_intricate else 0
    found = plan(graph, sizes, available - margin)
    return replace(found, needed=found.needed + margin, margin=margin)


def require_fit(name: str, outline: ir.Block, chip: Chip, sizes: Mapping[str, int], retrace: Retrace) -> None:
    """Raise `OutOfResources` unless a kernel fits. `sizes` has its integer `tl.constexpr` arguments."""
    found, available = plan_for(outline, chip), chip.memory[Space.UB]
    if found.needed <= available:
        return
    live = sum(holder.size for holder in found.holders)
    message = f"`{name}` needs {found.needed:,} bytes of UB at this line, and the {chip.name} has {available:,}"
    if found.margin:
        message += f". That includes a margin of {found.margin:,}, since the model is not exact for so many blocks"
    if found.needed - found.margin > live:
        message += f". Its blocks hold {live:,}, and the rest are gaps between them"

    def advice() -> str:
        smaller = _size_that_fits(found.needed, chip, sizes, retrace)
        change = f"it fits with {smaller[0]}={smaller[1]}" if smaller else "use smaller blocks"
        return (
            f"{change}. Where one block covers a whole row, loop over its parts. This is a model of the vendor's"
            f" compiler: if yours takes the kernel, set {CHECK_UB.variable}=0"
        )

    raise OutOfResources(
        message,
        needed=found.needed,
        available=available,
        hint=advice,
        location=found.peak,
        related=_by_line(found.holders),
    )


def _size_that_fits(needed: int, chip: Chip, sizes: Mapping[str, int], retrace: Retrace) -> tuple[str, int] | None:
    """An argument, and the greatest smaller power of two with which the kernel has been found to fit."""
    for name in sorted(sizes, key=lambda one: (not _LIKE_A_BLOCK_SIZE.search(one), -sizes[one])):
        previous = needed
        for exponent in reversed(range((sizes[name] - 1).bit_length())):
            try:
                now = plan_for(retrace(name, 1 << exponent), chip).needed
            except NpuError:
                break  # Other arguments depend on this one.
            if now <= chip.memory[Space.UB]:
                return name, 1 << exponent
            if now >= previous:
                break
            previous = now
    return None


def _by_line(holders: list[Holder]) -> list[Related]:
    """The lines that hold the most, in that order."""
    lines: dict[tuple[str, int], tuple[Location, Counter[str]]] = {}
    for holder in holders:
        if (place := holder.node.location) is not None:
            lines.setdefault((place.file, place.line), (place, Counter()))[1][_in_words(holder)] += holder.size
    largest = sorted(lines.values(), key=lambda line: -line[1].total())
    return [
        Related(", ".join(f"{size:,} bytes for {what}" for what, size in held.most_common()), place)
        for place, held in itertools.islice(largest, _LINES_SHOWN)
    ]


def _in_words(holder: Holder) -> str:
    node = holder.node
    if holder.is_scratch:
        return "the compiler's scratch"
    what = f"`{node.name}`" if node.name else "what is loaded" if node.op == "load" else "temporaries"
    return f"{what} (padded)" if node.is_padded else what
