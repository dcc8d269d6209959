"""The A tree's comparisons and selections. A mask is a buffer of bytes, with a bit for each element."""

from __future__ import annotations

from typing import Any

from npu_core import ir
from npu_core.chips import Arch
from npu_tilelang_migrate.dialects.npu.atree import pto, runs
from npu_tilelang_migrate.dialects.npu.atree.lowering import ATreeLowering
from npu_tilelang_migrate.dialects.npu.shared import vector
from npu_tilelang_migrate.dialects.npu.shared.windows import Window
from npu_tilelang_migrate.errors import TileLangError, UnsupportedDTypeError
from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary()

_REPEAT_BYTES = 256
_SAME_MASK, _OF_SCALAR, _OF_TILE = "VSEL_CMPMASK_SPR", "VSEL_TENSOR_SCALAR_MODE", "VSEL_TENSOR_TENSOR_MODE"


def _sources(out: ATreeLowering, op: str, src0: Any, src1: Any) -> tuple[Window, vector.Operand]:
    first = runs.run(out, runs.tile(out, src0))
    second = runs.operand(out, src1, first.dtype)
    vector.same_dtype(out, first, second)
    vector.check_dtype(out, first, vector.native_dtypes(out, op))
    return first, runs.run(out, second, first.count) if isinstance(second, Window) else second


def _as_ir_operand(operand: vector.Operand) -> ir.Operand:
    return runs.row(operand) if isinstance(operand, Window) else operand


@NAMES.instruction("tile.compare", writes="dst")
def compare(out: ATreeLowering, dst: Any, src0: Any, src1: Any, mode: str) -> None:
    if not isinstance(mode, str) or not mode.isupper() or mode.lower() not in ir.COMPARISONS:
        modes = ", ".join(ir.COMPARISONS).upper()
        raise TileLangError(f"`{mode}` is not a comparison", hint=f"use {modes}", kind="BAD_ARGUMENTS")
    first, second = _sources(out, mode.lower(), src0, src1)
    covered = first.dtype.bytes_for(ir.static(first.count) or 0)
    if covered % _REPEAT_BYTES and not out.configs.is_pto:
        raise TileLangError(
            f"`T.tile.compare` covers a multiple of {_REPEAT_BYTES} bytes, and {first} has {covered}",
            hint=f"pad its operands to {ir.round_up(covered, _REPEAT_BYTES) // first.dtype.bytes_for(1)} elements",
            kind="WRONG_SHAPE",
        )
    # Of integers, the 910B's vector unit compares only int32, and only for equality.
    if out.chip.arch is Arch.A3 and first.dtype.is_integer and (first.dtype, mode) != (ir.DType.I32, "EQ"):
        raise UnsupportedDTypeError(
            f"the {out.chip.name} has no `T.tile.compare` of {first.dtype} in the mode {mode}",
            hint="cast to float32 first",
        )
    mask = runs.run(out, runs.tile(out, dst), first.count, ir.DType.MASK)
    out.builder.call(mode.lower(), *map(_as_ir_operand, (mask, first, second)))


@NAMES.instruction("tile.select", writes="dst")
def select(out: ATreeLowering, dst: Any, selMask: Any, src0: Any, src1: Any, selMode: str) -> None:
    first, second = _sources(out, "select", src0, src1)
    modes = (_SAME_MASK, _OF_TILE) if isinstance(second, Window) else (_OF_SCALAR,)
    if selMode not in modes:
        raise TileLangError(f"with these operands the mode is {' or '.join(modes)}", kind="BAD_ARGUMENTS")
    target, bits = runs.run(out, runs.tile(out, dst)), runs.tile(out, selMask)
    vector.same_dtype(out, first, target)
    runs.same_size(out, target, first)
    if isinstance(second, Window):
        pto.check_start(out, second)
    repeat = _REPEAT_BYTES // first.dtype.bytes_for(1)
    if selMode != _SAME_MASK or out.configs.is_pto or first.capacity(first.rank - 1) <= repeat:
        mask = runs.run(out, bits, first.count, ir.DType.MASK)
        out.builder.call("select", *map(_as_ir_operand, (target, mask, first, second)))
        return
    # In this mode every 256 bytes of the sources use the same bits, the first of the mask.
    assert isinstance(second, Window)
    with out.builder.loop("repeat", 0, first.count, repeat) as start:
        count = out.builder.let("count", ir.minimum(first.count - start, repeat))
        parts = [window.part(window.rank - 1, start, count) for window in (target, first, second)]
        mask = runs.run(out, bits, count, ir.DType.MASK)
        out.builder.call("select", *map(_as_ir_operand, (parts[0], mask, *parts[1:])))
