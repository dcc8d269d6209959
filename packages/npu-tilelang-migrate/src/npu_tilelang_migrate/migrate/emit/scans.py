"""Running sums. npuir's go forwards only."""

from __future__ import annotations

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.emit import transfers
from npu_tilelang_migrate.migrate.emit.emitter import Emitter
from npu_tilelang_migrate.migrate.emit.instructions import ALIGNMENT, TileValue
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, Meta
from npu_tilelang_migrate.migrate.transform import nodes


def running_sums(out: Emitter, tile: TileValue, along: Counter, reverse: bool) -> m.Scalar:
    if not reverse:
        return _forwards(out, tile, along)
    if tile.dtype.is_float:
        # The total less the sums from the front would lose the small sums at the end, and give NaN after an infinity.
        return _flipped(out, _forwards(out, _flipped(out, tile, along), along), along)
    total = out.temporary("total", tile.dtype, tile.frame.only([one for one in tile.frame.lanes if one is not along]))
    out.call("reduce_sum", tile.buffer, total.buffer, dim=_axis(out, tile, along))
    return total - _forwards(out, tile, along) + tile  # type: ignore[no-any-return]


def _forwards(out: Emitter, tile: TileValue, along: Counter) -> TileValue:
    sums = out.temporary("sums", tile.dtype, tile.frame)
    out.call("cumsum", tile.buffer, sums.buffer, _axis(out, tile, along))
    return sums


def _axis(out: Emitter, tile: TileValue, lane: Counter) -> int:
    return int(lane is tile.frame.col) - out.is_flat


def _flipped(out: Emitter, tile: TileValue, along: Counter) -> TileValue:
    """Copy aligned rows whole, and anything else by elements. The compiler has `T.flip` in Expert mode only."""
    width, flipped = tile.buffer.shape[-1], out.temporary("flipped", tile.dtype, tile.frame)
    factor = width.multiple if isinstance(width, Meta) else m.static(width) or 1
    mirrored = nodes.substituted(flipped.element, {along: algebra.simplified(along.extent - 1 - along)})
    out.call("", flipped.buffer)
    transfers.put(out, tile, mirrored, (), singly=factor * tile.dtype.bytes % ALIGNMENT != 0)
    return flipped
