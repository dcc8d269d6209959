"""npuir's launch, copies, atomics and GEMM."""

from __future__ import annotations

from typing import Any

from npu_core import ir
from npu_core.chips import Space
from npu_core.errors import UnsupportedError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.npu.npuir.lowering import NpuirLowering
from npu_tilelang_migrate.dialects.npu.shared import cube, vector
from npu_tilelang_migrate.dialects.npu.shared.printing import print_scalar, print_window
from npu_tilelang_migrate.dialects.npu.shared.transfers import transfer
from npu_tilelang_migrate.dialects.npu.shared.windows import Window, mismatch, pair_up
from npu_tilelang_migrate.errors import TileLangError, UnsupportedDTypeError
from npu_tilelang_migrate.reader.constructs import Grid, as_shape
from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary()


@NAMES.function("Kernel")
def kernel(*blocks: Any, **options: Any) -> Grid:
    return Grid(as_shape(blocks), len(blocks) + (1 if options.get("is_npu") else 0), options)


def _copy_windows(out: NpuirLowering, src: Any, dst: Any, size: Any) -> tuple[Window, Window]:
    """The two windows of a copy. A corner takes the other side's shape, and so does a buffer that faces a slice."""

    def side(memory: Any, other: Any) -> Window:
        borrows = isinstance(memory, m.Load) or (
            isinstance(memory, m.Buffer) and isinstance(other, m.Slice) and other.buffer.rank == memory.rank
        )
        if size or not borrows:
            return out.window(memory, size or None)
        if isinstance(other, m.Load):
            raise TileLangError(f"`T.{out.call.name}` cannot tell how much to move", hint="use a slice or `size=`")
        return out.window(memory, out.window(other).sizes)

    return side(dst, src), side(src, dst)


@NAMES.instruction(writes="dst")
def copy(out: NpuirLowering, src: Any, dst: Any, coalesced_width: Any = None, size: Any = None) -> None:
    if size and any(isinstance(side, m.Slice) for side in (src, dst)):
        raise TileLangError(
            "T.copy: cannot use both slice syntax and the size parameter",
            hint="with `size=`, name the corner alone, as in X[row, col]",
            kind="SLICE_WITH_SIZE",
        )
    if out.call.is_self_copy and not out.is_expert:
        return  # The compiler only gives the buffer the value that it has.
    target, source = _copy_windows(out, src, dst, size)
    if ir.DType.BOOL in (target.dtype, source.dtype):
        raise UnsupportedDTypeError(
            "a bool buffer cannot be copied", hint="`T.vselect` numbers with it, and copy those"
        )
    if pair_up(target, source) is None:
        raise mismatch(target, source, "`T.copy` does not broadcast; `T.vbrc` does")
    if target.dtype is source.dtype or source.space is Space.L0C or out.is_expert:
        transfer(out, target, source)
        return
    # Developer mode converts on the way, in UB.
    near = target if source.space is Space.GM else source
    if source.space is Space.GM:
        source, outside = out.temporary(f"{source.name}_ub", source.dtype, near), source
        transfer(out, source, outside)
    converted = target if target.space is Space.UB else out.temporary(f"{target.name}_ub", target.dtype, near)
    vector.convert(out, converted, source)
    if converted is not target:
        transfer(out, target, converted)


@NAMES.instruction("load_nd2nz", "npuir_load_nd2nz", "store_nz2nd", "npuir_store_nz2nd", writes="dst")
def convert_layout(out: NpuirLowering, src: Any, dst: Any, size: Any = None) -> None:
    transfer(out, *_copy_windows(out, src, dst, size))


@NAMES.instruction("store_fixpipe", "npuir_store_fixpipe", writes="dst")
def store_fixpipe(
    out: NpuirLowering,
    src: Any,
    dst: Any,
    size: Any = None,
    enable_nz2nd: bool = False,
    channel_split: bool = False,
    pre_relu_mode: str = "",
) -> None:
    if not enable_nz2nd or channel_split or pre_relu_mode not in ("", "relu"):
        raise UnsupportedError(
            "`T.store_fixpipe` is supported with `enable_nz2nd=True`, no channel split and at most a plain ReLU"
        )
    transfer(out, *_copy_windows(out, src, dst, size), relu=bool(pre_relu_mode))


@NAMES.instruction("atomic_add", "npuir_atomic_add", "atomic_addx4", "npuir_atomic_addx4", writes="dst")
def atomic_add(out: NpuirLowering, dst: Any, src: Any, size: Any = None) -> None:
    target, source = out.window(dst, size), out.window(src, size)
    if target.space is not Space.GM:
        raise TileLangError(f"an atomic add goes to GM, and `{target.name}` is on the chip", kind="WRONG_SPACE")
    if size is None and pair_up(target, source) is None:
        raise mismatch(target, source, "give the size")
    transfer(out, target, source, atomic=True)


@NAMES.instruction("gemm", "npuir_dot", writes="C")
def gemm(
    out: NpuirLowering,
    A: Any,
    B: Any,
    C: Any,
    size: Any = None,
    initC: Any = False,
    a_transpose: bool = False,
    b_transpose: bool = False,
) -> None:
    shapes: list[Any] = [None] * 3
    if size is not None:
        if len(size) != 3:
            raise TileLangError("the size of a GEMM is [m, k, n]", kind="BAD_ARGUMENTS")
        rows, depth, cols = size
        shapes = [[rows, depth][:: -1 if a_transpose else 1], [depth, cols][:: -1 if b_transpose else 1], [rows, cols]]
    a, b, c = map(out.window, (A, B, C), shapes)
    cube.gemm(out, a, b, c, out.condition(initC), (bool(a_transpose), bool(b_transpose)))


@NAMES.instruction("print")
def print_value(out: NpuirLowering, obj: Any, msg: str = "", hex: bool = False) -> None:
    if isinstance(obj, m.Buffer | m.Slice):
        print_window(out, msg or f"{obj.buffer.name} ({obj.dtype})", out.window(obj))
    else:
        print_scalar(out, msg or str(obj), out.scalar(obj), hex)
