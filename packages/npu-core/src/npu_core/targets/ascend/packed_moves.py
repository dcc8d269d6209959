"""The pass `split-packed-moves`: moves a tile of fractals whose pitch is known only at run time, a column at a time.

A PTO tile's pitch is part of its type. One column of fractals has no pitch, so there it only goes into the address.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from npu_core import ir
from npu_core.chips import BLOCK_BYTES, Space
from npu_core.ir import Layout


def split_packed_moves(kernel: ir.Kernel) -> ir.Kernel:
    if not any(map(_is_packed, (tile for call in ir.calls(kernel.body) for tile in _tiles(call)))):
        return kernel
    taken = {var.name for var in ir.find(kernel, ir.Var)}
    counters = (ir.Var(name) for number in itertools.count() if (name := f"fractal_{number}") not in taken)

    def split(call: ir.Call) -> ir.Block:
        tiles = _tiles(call)
        if call.op != "move" or len(tiles) != 2 or not (packed := next(filter(_is_packed, tiles), None)):
            return (call,)
        dst, src = (tile.transposed() for tile in tiles) if packed.type.layout is Layout.ZN else tiles
        block, counter = packed.type.block, next(counters)
        in_fractals = filter(_is_packed, (dst, src))
        if not all(tile.type.layout is Layout.NZ and ir.is_multiple(tile.col, block) for tile in in_fractals):
            return (call,)
        cols = ir.cast(dst.cols, ir.INDEX)
        shape = dst.rows, ir.minimum(cols - counter * block, block)
        move = replace(call, operands=tuple(_column(tile, counter, block).with_shape(*shape) for tile in (dst, src)))
        return (ir.For(counter, ir.ZERO, ir.ceil_div(cols, block), ir.ONE, (move,), location=call.location),)

    return replace(kernel, body=ir.replace_statements(kernel.body, ir.Call, split))


def _tiles(call: ir.Call) -> list[ir.Tile]:
    return [operand for operand in call.operands if isinstance(operand, ir.Tile)]


def _is_packed(tile: ir.Tile) -> bool:
    has_fractals = tile.space is Space.UB and tile.type.layout in (Layout.NZ, Layout.ZN)
    return has_fractals and tile.pitch is not None and ir.static(tile.pitch) is None


def _column(tile: ir.Tile, number: ir.Var, block: int) -> ir.Tile:
    col = ir.cast(tile.col, ir.INDEX) + number * block
    if tile.pitch is None or not _is_packed(tile):
        return replace(tile, col=col)
    address = ir.cast(tile.address, ir.INDEX) + col // block * ir.cast(tile.pitch, ir.INDEX) * BLOCK_BYTES
    return replace(tile, type=replace(tile.type, cols=block), address=address, col=ir.ZERO, pitch=None)
