"""`T.gemm`, on the simulator's own matrix product."""

from __future__ import annotations

from typing import Any

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.copies import copy
from npu_tilelang_migrate.dialects.gpu.memory import MemoryLowering
from npu_tilelang_migrate.dialects.gpu.windows import window
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary()


@NAMES.instruction("gemm", "gemm_v1", "gemm_v2", writes="C")
def gemm(
    lowering: MemoryLowering,
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: Any = None,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    mbar: Any = None,
    annotations: Any = None,
) -> None:
    (rows, depth), (other_depth, cols) = _shape(A, transpose_A), _shape(B, transpose_B)
    if (depth, (rows, cols)) != (other_depth, _shape(C)):
        raise TileLangError(
            f"[{rows}, {depth}] times [{other_depth}, {cols}] does not give {window(C)}",
            kind="WRONG_SHAPE",
            hint="check `transpose_A` and `transpose_B`",
        )
    if A.dtype != B.dtype and not (A.dtype.is_minifloat and B.dtype.is_minifloat):
        raise TileLangError(f"`{A}` is {A.dtype}, but `{B}` is {B.dtype}", kind="WRONG_DTYPE")
    dtype = m.DType("float16") if A.dtype.is_minifloat else A.dtype  # It holds all their values.
    (lhs, _), (rhs, _) = _matrix(lowering, A, dtype), _matrix(lowering, B, dtype)
    sums, staged = _matrix(lowering, C, m.FLOAT32 if A.dtype.is_float else m.INT32)
    factors = lhs.transposed() if transpose_A else lhs, rhs.transposed() if transpose_B else rhs

    builder, clears = lowering.builder, lowering.condition(clear_accum)
    fresh, added = (ir.call("matmul", sums, *factors, start, location=builder.location) for start in (None, sums))
    builder.body += ir.branch(clears, (fresh,), (added,), builder.location)
    if staged is not None:
        copy(lowering, staged, C)


def _shape(operand: Any, transposed: bool = False) -> tuple[int, int]:
    found = window(operand)
    *outer, rows, cols = map(m.static, (1, *found.shape))
    if len(found.shape) < 2 or rows is None or cols is None or any(size != 1 for size in outer):
        raise TileLangError(f"{found} is not a matrix whose shape is known at compile time", kind="WRONG_SHAPE")
    return (cols, rows) if transposed else (rows, cols)


def _matrix(lowering: MemoryLowering, operand: m.Buffer | m.Slice, dtype: m.DType) -> tuple[ir.View, m.Buffer | None]:
    """A view of a matrix, and the copy that it lies in if the matrix itself is not plain memory of `dtype`."""
    base = lowering.base(operand.buffer)
    if base is not None and operand.dtype == dtype:
        return ir.View.of(base, lowering.indices(operand.starts), _shape(operand)), None
    staged = lowering.temporary(f"{operand.buffer}_{dtype}", _shape(operand), dtype)
    copy(lowering, operand, staged)
    return ir.View.of(lowering.buffers[staged]), staged
