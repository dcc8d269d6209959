"""Finds the bool buffers that can hold a bit for each element, as they do on the chip, and need no bytes."""

from __future__ import annotations

from npu_tilelang_migrate import model as m

_MASK_OPERANDS = {"vcmp": "C", "vselect": "Cond"}


def packed_masks(body: m.Block) -> set[m.Buffer]:
    """Those that only `T.vcmp` writes and only `T.vselect` reads, whole and with whole buffers of their shape."""
    masks, others = set[m.Buffer](), set[m.Buffer]()
    for statement in m.walk(body):
        if isinstance(statement, m.Allocate):
            continue
        used = set(m.find(m.head(statement), m.Buffer))
        if isinstance(statement, m.Call) and statement.name in _MASK_OPERANDS:
            mask = statement.arguments[_MASK_OPERANDS[statement.name]]
            tiles = [one for one in statement.arguments.values() if one is not mask and not isinstance(one, str)]
            if isinstance(mask, m.Buffer) and all(_is_numbers_like(tile, mask) for tile in tiles):
                masks.add(mask)
                used.discard(mask)
        others |= {buffer.storage for buffer in used}
    return {mask for mask in masks - others if mask.dtype == m.BOOL and mask.storage is mask and mask.rank <= 2}


def _is_numbers_like(tile: object, mask: m.Buffer) -> bool:
    if not isinstance(tile, m.Buffer) or tile.dtype == m.BOOL or tile.rank != mask.rank:
        return False
    return all(map(m.same, tile.shape, mask.shape))
