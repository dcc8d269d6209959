"""The A tree's instructions that combine each row of a tile with one value, which fills a block of 32 bytes."""

from __future__ import annotations

from typing import Any

from npu_core import ir
from npu_core.errors import UnsupportedError
from npu_tilelang_migrate.dialects.npu.atree import runs
from npu_tilelang_migrate.dialects.npu.atree.lowering import ATreeLowering
from npu_tilelang_migrate.dialects.npu.atree.rearranging import broadcast_line
from npu_tilelang_migrate.dialects.npu.shared import vector
from npu_tilelang_migrate.dialects.npu.shared.windows import Window, differ, mismatch
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary()

_BLOCKS_PER_REPEAT = 8


def _matrix(out: ATreeLowering, memory: Any) -> Window:
    window = out.window(memory)
    vector.in_ub(out, window)
    if window.axes != [window.rank - 2, window.rank - 1]:
        raise TileLangError(f"{window} is not a matrix", kind="WRONG_SHAPE")
    return window


def _block_elements(window: Window) -> int:
    return ir.BLOCK_BYTES // window.dtype.bytes_for(1)


def _blocks(out: ATreeLowering, memory: Any) -> Window:
    """A matrix whose rows are one block each, and follow each other."""
    window = _matrix(out, memory)
    if not ir.static(window.sizes[-1]) == window.base.shape[-1] == _block_elements(window):
        raise TileLangError(f"the rows of {window} are not one block of 32 bytes each", kind="WRONG_SHAPE")
    return window


def _fill_rows(out: ATreeLowering, target: Window, values: Window) -> None:
    vector.same_dtype(out, target, values)
    broadcast_line(out, target, values, target.rank - 2, lambda _, value: value)


@NAMES.instruction("tile.brcb_experiment", writes="dst")
def brcb(
    out: ATreeLowering, dst: Any, src: Any, repeat_times: Any, dst_blk_stride: Any, dst_repeat_stride: Any
) -> None:
    """Each repeat fills 8 blocks. For PTO, the compiler ignores the three numbers and fills all of `dst`."""
    values = runs.tile(out, src)
    if out.configs.is_pto:
        _fill_rows(out, _matrix(out, dst), values)
        return
    if [ir.static(out.index(stride)) for stride in (dst_blk_stride, dst_repeat_stride)] != [1, _BLOCKS_PER_REPEAT]:
        raise UnsupportedError("only the strides 1 and 8 are supported, which leave no gaps between the blocks")
    target, rows = _blocks(out, dst), out.index(repeat_times) * _BLOCKS_PER_REPEAT
    if (ir.static(rows) or 0) > min(target.capacity(target.rank - 2), ir.static(values.count) or 0):
        raise TileLangError(f"{ir.to_text(rows)} rows run past the end of {target} or {values}", kind="WRONG_SHAPE")
    _fill_rows(out, target.part(target.rank - 2, 0, rows), values.part(values.axes[-1], 0, rows))


def _expand_rows(out: ATreeLowering, op: str, dst: Any, src0: Any, src1: Any, tmp: Any) -> None:
    """The rules for Ascend C are those of RowExpandBinOpExperimentCodegen, in the compiler's codegen_ascend.cc."""
    target, source = _matrix(out, dst), _matrix(out, src0)
    vector.same_dtype(out, target, source, out.window(src1))
    vector.check_dtype(out, target, {ir.DType.F16, ir.DType.F32})
    if any(map(differ, source.sizes[-2:], target.sizes[-2:])):
        raise mismatch(target, source)
    if out.configs.is_pto:
        repeated = out.temporary("repeated", target.dtype, target)
        _fill_rows(out, repeated, runs.tile(out, src1))
        vector.compute(out, target, lambda a, b: ir.apply(op, a, b), source, repeated)
        return
    width, rows = _block_elements(target), ir.static(target.sizes[-2]) or 1
    if ir.static(target.sizes[-1]) != width * _BLOCKS_PER_REPEAT or rows % _BLOCKS_PER_REPEAT:
        raise TileLangError(f"{target} must have a multiple of 8 rows, of 256 bytes each", kind="WRONG_SHAPE")
    if source.base.shape[-1] != target.base.shape[-1]:
        raise TileLangError(f"the buffers of {target} and {source} must be equally wide", kind="WRONG_SHAPE")
    blocks = _blocks(out, src1 if tmp is None else tmp)
    if differ(blocks.sizes[-2], target.sizes[-2]):
        raise mismatch(target, blocks)
    if tmp is not None:
        _fill_rows(out, blocks, runs.tile(out, src1))
    for start in range(0, width * _BLOCKS_PER_REPEAT, width):
        into, columns = (window.part(window.rank - 1, start, width) for window in (target, source))
        vector.compute(out, into, lambda a, b: ir.apply(op, a, b), columns, blocks)


def _declare(op: str) -> None:
    @NAMES.instruction(f"tile.row_expand_{op}_experiment", writes="dst")
    def row_expand(out: ATreeLowering, dst: Any, src0: Any, src1: Any, tmp: Any = None) -> None:
        _expand_rows(out, op, dst, src0, src1, tmp)


for _op in ("mul", "sub", "div"):
    _declare(_op)
