"""Matrix products on the cube unit. The valid shape of `lhs_tile` gives M and K, and that of `rhs_tile` N."""

from __future__ import annotations

from npu_core import ir
from npu_core.chips import Space
from npu_pypto.errors import DTypeError, ShapeError
from npu_pypto.language.operands import require_same_dtype
from npu_pypto.tracing.emitter import Emitter
from npu_pypto.tracing.issue import issue
from npu_pypto.values.base import Value
from npu_pypto.values.control import intrinsic
from npu_pypto.values.datatypes import spell
from npu_pypto.values.enums import AccPhase, member
from npu_pypto.values.tiles import Tile, as_tile


@intrinsic
def matmul(
    emitter: Emitter,
    dst_tile: Tile,
    lhs_tile: Tile,
    rhs_tile: Tile,
    bias_tile: Tile | None = None,
    /,
    *,
    phase: AccPhase | None = None,
) -> None:
    """`dst = lhs @ rhs`, plus the row `bias_tile`. The four lie in Acc, Left, Right and Bias memory.

    With a `phase`, a handshake with the store orders the Acc tile: the last product of a sum is `Final`.
    """
    bias = None if bias_tile is None else as_tile(bias_tile, "bias_tile", Space.BIAS)
    if bias is not None and bias.shape[0] != 1:
        raise ShapeError(f"the bias `{bias.name}` has the shape {list(bias.shape)}", hint="a bias is one row, [1, N]")
    _multiply(emitter, dst_tile, lhs_tile, rhs_tile, None, bias, phase)


@intrinsic
def matmul_acc(
    emitter: Emitter, dst_tile: Tile, acc_tile: Tile, lhs_tile: Tile, rhs_tile: Tile, *, phase: AccPhase | None = None
) -> None:
    """`dst = acc + lhs @ rhs`, where `acc_tile` is usually `dst_tile`. See `matmul`."""
    _multiply(emitter, dst_tile, lhs_tile, rhs_tile, as_tile(acc_tile, "acc_tile", Space.L0C), None, phase)


def _multiply(
    emitter: Emitter,
    dst_tile: Value,
    lhs_tile: Value,
    rhs_tile: Value,
    acc: Tile | None,
    bias: Tile | None,
    phase: Value,
) -> None:
    dst = as_tile(dst_tile, "dst_tile", Space.L0C)
    lhs, rhs = as_tile(lhs_tile, "lhs_tile", Space.L0A), as_tile(rhs_tile, "rhs_tile", Space.L0B)
    require_same_dtype(lhs, rhs)
    summed = ir.DType.F32 if lhs.dtype.is_float else ir.DType.I32
    for tile in filter(None, (dst, acc, bias)):
        if tile.dtype is not summed:
            raise DTypeError(
                f"`{tile.name}` holds {spell(tile.dtype)}, but these products are summed in {spell(summed)}",
                hint=f"make it a tile of {spell(summed)}; moves and stores convert",
            )
    left, right = lhs.window(emitter), rhs.window(emitter)
    (m, k), n = left.shape, right.cols
    if lhs.shape[1] != rhs.shape[0] and ir.static(k - right.rows):
        message = f"`{lhs.name}` has {ir.static(k)} columns, but `{rhs.name}` has {ir.static(right.rows)} rows"
        emitter.conflict(ShapeError(message, hint="[M, K] times [K, N] gives [M, N]"))

    step = member(phase or AccPhase.Unspecified, AccPhase, "phase")
    # With a phase, the unit flag orders the Acc tiles in place of their mutexes.
    locked = (dst, acc, lhs, rhs, bias) if step is AccPhase.Unspecified else (lhs, rhs, bias)
    starts = acc.sized(m, n) if acc else None, bias.sized(ir.ONE, n) if bias else None
    operands = [dst.sized(m, n), left, right.with_shape(k, n), *starts]
    issue(emitter, "matmul", operands, list(filter(None, locked)), phase=step.value)
