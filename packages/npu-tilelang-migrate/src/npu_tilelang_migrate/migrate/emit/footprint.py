"""How much on-chip memory a port takes, and the code with which its factory finds tiles that fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeGuard

from npu_core.chips import Space
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit.buffers import allocations
from npu_tilelang_migrate.migrate.emit.instructions import ALIGNMENT, PortCall
from npu_tilelang_migrate.migrate.symbolic.algebra import polynomial
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, Meta, SymbolicFloat, is_static
from npu_tilelang_migrate.migrate.symbolic.printer import python
from npu_tilelang_migrate.migrate.transform import nodes
from npu_tilelang_migrate.migrate.transform.tiling import AxisTiling
from npu_tilelang_migrate.model.polynomials import Polynomial


def item_sizes(block: m.Block, fresh: Callable[[str], str]) -> dict[SymbolicFloat, Meta]:
    """For each symbolic dtype on the chip, a variable of the factory for its size in bytes."""
    dtypes = dict.fromkeys(buffer.dtype for buffer in allocations(block) if isinstance(buffer.dtype, SymbolicFloat))
    return {dtype: Meta(fresh("item_bytes"), least=2, has_known_dtype=True) for dtype in dtypes}


def item_size_lines(sizes: Mapping[SymbolicFloat, Meta]) -> list[str]:
    return [f'{size} = 4 if str({dtype.variable}).endswith(("32", "float")) else 2' for dtype, size in sizes.items()]


def footprints(block: m.Block, widths: Mapping[SymbolicFloat, m.Scalar], pads: bool = False) -> dict[Space, Polynomial]:
    """The bytes that a port needs in each memory. `widths` gives the size of each symbolic dtype.

    With `pads`, rows whose length is a variable are rounded up as the chip pads them. That counts where they are short.
    """
    steps = [step for step in m.find(block, PortCall) if not step.is_self_copy]
    operands = {buffer for step in steps if step.name == "gemm" for buffer in step.args[:2]}
    loads = [step for step in steps if step.name == "clear" or (step.name == "copy" and nodes.is_global(step.args[0]))]
    others = [step for step in steps if step.name != "gemm" and step not in loads]
    in_ub = set(m.find([others, list(m.find(block, m.Store))], m.Buffer))
    totals = {space: Polynomial() for space in (Space.UB, Space.L1, Space.L0C)}
    for buffer in allocations(block):
        width = widths[buffer.dtype] if isinstance(buffer.dtype, SymbolicFloat) else buffer.dtype.bytes
        *outer, last = map(polynomial, buffer.shape)
        for half in (atom for atom in last.atoms if _is_half_of_tile(atom)):
            last, width = last.substituted(half, polynomial(half.args[0])), max((m.static(width) or 4) // 2, 1)
        row = last * polynomial(width)
        if last.constant is not None:
            row = Polynomial.of(-(-last.constant * (m.static(width) or 4) // ALIGNMENT) * ALIGNMENT)
        elif pads and all(_multiple(atom) < ALIGNMENT for atom in last.atoms):
            row = polynomial(m.apply("ceildiv", row.expression(), ALIGNMENT)) * ALIGNMENT
        spaces = [Space.L0C] if buffer.scope == "fragment" else [Space.L1] if buffer in operands else []
        if not spaces or (buffer in operands and buffer in in_ub):
            spaces.append(Space.UB)
        for space in spaces:
            totals[space] += math.prod(outer, start=row)
    return totals


def _multiple(size: m.Scalar) -> int:
    return size.multiple if isinstance(size, Meta) else 1


def _is_half_of_tile(size: m.Scalar) -> TypeGuard[m.Op]:
    """The bytes of 4-bit elements take such a size. `sizing` needs the memory as a multiple of the tile itself."""
    return isinstance(size, m.Op) and size.op == "floordiv" and m.static(size.args[1]) == 2


def smallest(size: Polynomial, tiles: Sequence[AxisTiling]) -> Polynomial:
    for tile in tiles:
        size = size.substituted(tile.size, Polynomial.of(tile.multiple))
    return size


def sizing(
    tiles: Sequence[AxisTiling], sizes: dict[Space, Polynomial], grid: Sequence[Counter], limits: dict[Space, str]
) -> Iterator[str]:
    """An assignment for each tile. It takes all the room that the smallest tiles along the later axes leave."""
    is_cube = sizes[Space.L0C] != 0
    for position, tile in enumerate(tiles):
        later = tiles[position + 1 :]
        rooms = [] if tile.most is None else [python(tile.most)]
        for space, size in sizes.items():
            each, fixed = smallest(size, later).split(tile.size)
            if each != 0 and (space is not Space.L1 or tile.grows):
                left = limits[space] if fixed == 0 else f"({limits[space]} - {python(fixed.expression(), 7)})"
                rooms.append(f"{left} // {python.atom(each.expression())}")
        length = tile.length if is_static(tile.length) else tile.most
        rooms = rooms[length is tile.most and len(rooms) > 1 :] or [python(length)]
        arguments = [python(length), rooms[0] if len(rooms) == 1 else f"min({', '.join(rooms)})"]
        if tile.multiple > 1:
            arguments.append(f"multiple={tile.multiple}")
        lengths = {id(other.block): other.length for other in later}
        others = [lengths.get(id(block), block.extent) for block in grid if block is not tile.block]
        if tile.block is not None and all(map(is_static, [tile.length, *others])):
            count = math.prod(map(polynomial, others), start=Polynomial.of(1))
            shares = " * ".join(python(other, 7) for other in others)
            arguments.append(
                f"cores={'CUBE' if is_cube else 'VECTOR'}_CORES"
                + ("" if count == 1 else f" / {shares if shares.isidentifier() else f'({shares})'}")
            )
        yield f"{tile.size} = fit_tile({', '.join(arguments)})"
