"""The marks of a kernel: those that its front end has left, or else ones that are derived from its locations."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from npu_core import ir
from npu_core.diagnostics import Location
from npu_core.ops.breakpoints import BREAKPOINT, MarkKind, is_mark, kind_of
from npu_debug.debugger.keeping import keep, written_windows


@dataclass(frozen=True)
class KeptTile:
    """A value of `ir.Scopes` for a tile that the debugger keeps: it is shown as it was last written under its name."""

    name: str
    type: ir.TileType

    @property
    def key(self) -> str:
        return f"{self.name} {self.type}"


def has_marks(kernel: ir.Kernel | None) -> bool:
    return kernel is not None and any(map(is_mark, ir.walk(kernel.body)))


def has_names(kernel: ir.Kernel | None) -> bool:
    """Whether the marks have the user's names. Those that come from IR text do not."""
    return kernel is not None and any(call.scopes for call in ir.calls(kernel.body))


def lines_of(statement: ir.Statement) -> range:
    """The lines of the user's statement that a mark stands for. For any other statement, its own line."""
    if statement.location is None:
        return range(0)
    last_line = int(dict(statement.attributes).get("last_line", 0)) if is_mark(statement) else 0
    return range(statement.location.line, max(statement.location.line, last_line) + 1)


def with_derived_marks(kernel: ir.Kernel) -> ir.Kernel:
    """Mark each run of a lowered kernel's statements that has one line. The names are those of the IR."""
    scopes = ir.Scopes((dict(_names_in(kernel)),))

    def mark(kind: MarkKind, location: Location | None) -> ir.Call:
        return replace(ir.call(BREAKPOINT, location=location, kind=kind.value), scopes=scopes)

    def marked(block: ir.Block) -> ir.Block:
        statements: list[ir.Statement] = []
        for place, run in itertools.groupby(block, _line_of):
            inner = [part for statement in run for part in with_inner_marks(statement)]
            location = inner[0].location
            statements += [mark(MarkKind.BEFORE, location), *inner, mark(MarkKind.AFTER, location)] if place else inner
        return tuple(statements)

    def with_inner_marks(statement: ir.Statement) -> Iterator[ir.Statement]:
        if is_mark(statement):
            yield mark(kind_of(statement), statement.location)
            return
        yield ir.map_blocks(statement, marked)
        for tile in written_windows(statement) if isinstance(statement, ir.Call) else ():
            if isinstance(tile, ir.Tile):
                width = ir.Const(tile.type.cols)
                yield keep(
                    KeptTile(tile.name, tile.type).key, tile, tile.row * width + tile.col, [width, ir.ONE], statement
                )

    return replace(kernel, body=marked(kernel.body))


def _line_of(statement: ir.Statement) -> tuple[object, ...]:
    place = statement.location
    return () if place is None else (place.file, place.line, place.caller)


def _names_in(kernel: ir.Kernel) -> Iterator[tuple[str, object]]:
    """A name that has several types of tile keeps its first, since a scalar's access sees a tile as another type."""
    yield from ((var.name, var) for var in (*kernel.scalar_params, *ir.find(kernel.body, ir.Var)))
    yield from ((pointer.name, ir.Address(pointer)) for pointer in kernel.pointers)
    yield from ((buffer.name, ir.View.of(buffer)) for buffer in dict.fromkeys(ir.find(kernel.body, ir.Buffer)))
    tiles = [tile for call in ir.calls(kernel.body) for tile in written_windows(call) if isinstance(tile, ir.Tile)]
    yield from ((tile.name, KeptTile(tile.name, tile.type)) for tile in reversed(tiles))
