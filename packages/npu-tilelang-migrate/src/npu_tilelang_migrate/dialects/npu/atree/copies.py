"""The A tree's copies. One that meets the edge of a tensor stops there, and a load pads the rest of its tile."""

from __future__ import annotations

from typing import Any

from npu_core import ir
from npu_core.chips import Space
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.npu.atree import pto, runs
from npu_tilelang_migrate.dialects.npu.atree.lowering import ATreeLowering, has_whole_rows
from npu_tilelang_migrate.dialects.npu.shared import cube, vector
from npu_tilelang_migrate.dialects.npu.shared.transfers import transfer
from npu_tilelang_migrate.dialects.npu.shared.windows import FRACTAL_SPACES, Window, differ, mismatch, pair_up, views
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.reader.names import Vocabulary

NAMES = Vocabulary()

_PAD_HINT = "pad the buffer's last axis to a multiple of 32 bytes"


def _copy_windows(out: ATreeLowering, dst: Any, src: Any, transpose: bool = False) -> tuple[Window, Window]:
    """A corner takes the shape of the other side."""

    def side(memory: Any, other: Any) -> Window:
        if not isinstance(memory, m.Load):
            return out.window(memory)
        if isinstance(other, m.Load):
            raise TileLangError(f"`T.{out.call.name}` cannot tell how much to move", hint="give one side as a slice")
        whole = out.window(other)
        # A vector goes to the first row of one of the cube unit's matrices, and comes from there.
        is_matrix = whole.rank == 2 and whole.space in FRACTAL_SPACES
        if min(whole.axes, default=whole.rank) < whole.rank - memory.buffer.rank and not is_matrix:
            raise TileLangError(f"{whole} has more axes than `{memory.buffer}`", hint="use a slice", kind="WRONG_SHAPE")
        return out.window(memory, whole.sizes[:-3:-1] if transpose else whole.sizes)

    return side(dst, src), side(src, dst)


@NAMES.instruction(writes="dst")
def copy(
    out: ATreeLowering, src: Any, dst: Any, enable_relu: bool = False, transpose: bool = False, pad_value: Any = None
) -> None:
    target, source = _copy_windows(out, dst, src, transpose)
    are_whole = isinstance(src, m.Buffer) and isinstance(dst, m.Buffer) and not transpose
    if are_whole and (source.rank != target.rank or any(map(differ, source.sizes, target.sizes))):
        raise mismatch(target, source)
    if (transpose and target.space not in (Space.L0A, Space.L0B)) or (enable_relu and source.space is not Space.L0C):
        raise TileLangError(
            "a copy transposes only into L0A or L0B, and has a ReLU only out of L0C", kind="WRONG_SPACE"
        )
    if transpose:
        out.builder.call("move", cube.matrix(target), cube.matrix(source).transposed())
    elif source.space is Space.GM and target.space is not Space.GM:
        _load(out, target, source, out.scalar(0 if pad_value is None else pad_value, target.dtype))
    elif target.space is Space.GM and source.space is not Space.GM:
        _store(out, target, source, relu=enable_relu)
    elif target.space is source.space is Space.UB:
        if pair_up(target, source) is None:
            runs.same_size(out, target, source)
            target, source = runs.with_one_shape(out, target, source)
        if target.dtype is source.dtype:
            out.builder.call("move", *views(target, source))
        elif out.configs.is_pto:
            pto.convert(out, target, source, None)
        else:
            vector.convert(out, target, source)
    else:
        transfer(out, target, source, relu=enable_relu)


@NAMES.instruction("tile.atomic_add", writes="dst")
def atomic_add(out: ATreeLowering, dst: Any, src: Any) -> None:
    target, source = _copy_windows(out, dst, src)
    if target.space is not Space.GM or source.space is Space.GM:
        raise TileLangError("an atomic add goes from a buffer on the chip to GM", kind="WRONG_SPACE")
    _store(out, target, source, atomic=True)


def _load(out: ATreeLowering, whole: Window, far: Window, padding: ir.Expr) -> None:
    near, far, is_oversize = _clamped(out, whole, far)
    with out.builder.when(ir.apply("lt", near.count, whole.count)):
        if whole.space is Space.UB:
            out.builder.call("barrier", pipe="ALL")
            vector.assign(out, whole, padding)
        else:
            cube.clear(out, whole)
    transfer(out, near, far)
    _trap_if(out, is_oversize)


def _store(out: ATreeLowering, far: Window, whole: Window, **options: bool) -> None:
    near, far, is_oversize = _clamped(out, whole, far)
    transfer(out, far, near, **options)
    _trap_if(out, is_oversize)


def _trap_if(out: ATreeLowering, is_oversize: bool) -> None:
    """The simulator lets a window leave its tensor as long as it stays in the storage behind that."""
    if is_oversize and out.configs.exception_dump:
        out.builder.call("trap", message="the tile is larger than its whole tensor")


def _clamped(out: ATreeLowering, near: Window, far: Window) -> tuple[Window, Window, bool]:
    """The parts of a tile and of a tensor that are moved, and whether the tile is larger than the whole tensor."""
    near, pairs = _paired(out, near, far)
    is_oversize = False
    for outer, _ in pairs:
        size, limit = ir.static(far.sizes[outer]), ir.static(ir.as_expr(far.base.shape[outer]))
        if size is not None and limit is not None and size > limit and not is_oversize:
            is_oversize = True
            out.warn(
                "GM_OUT_OF_BOUNDS",
                f"the tile has {size} elements along axis {outer} of `{far.name}`, which has only {limit}",
                "make the tile no larger than the tensor; with the sanitizer or the exception dump this is a fault",
            )
    if near.space is Space.UB and len(pairs) > 1:
        _check_rows(out, near, is_oversize)
    is_inside: ir.Expr = ir.as_expr(True)
    if len(pairs) == 1 and far.rank > 1:
        is_inside = ir.apply("lt", far.starts[-2], far.base.shape[-2])
    for outer, inner in pairs:
        moved = far.sizes[outer]
        if ir.static(near.sizes[inner]) is None:
            moved = ir.minimum(moved, near.sizes[inner])
        if not (is_oversize and out.configs.strict_bounds):
            left = ir.maximum(ir.minimum(moved, far.base.shape[outer] - far.starts[outer]), 0)
            moved = out.builder.let("valid", ir.select(is_inside, left, 0))
        near, far = near.part(inner, 0, moved), far.part(outer, 0, moved)
    return near, far, is_oversize


def _paired(out: ATreeLowering, near: Window, far: Window) -> tuple[Window, list[tuple[int, int]]]:
    """The axes of the tensor and of the tile that run together. The tile may come back as one run."""
    outer, inner = ([*(axis for axis in w.axes if axis < w.rank - 1), w.rank - 1] for w in (far, near))
    if len(outer) > 2 or len(inner) > 2:
        raise TileLangError(
            f"a copy moves at most two axes, and {far if len(outer) > 2 else near} has more",
            hint="loop over the others",
            kind="WRONG_SHAPE",
        )
    if len(outer) == 1 and len(inner) == 2:
        if len(near.axes) == 1:
            inner = near.axes
        elif near.space is Space.UB and (ir.static(far.count) or 0) > near.capacity(inner[1]):
            near = runs.run(out, near)
            inner = [near.rank - 1]
        else:
            near, inner = near.part(inner[0], 0, 1), inner[1:]
    elif len(outer) == 2 and len(inner) == 1:
        if near.rank == 1 or ir.static(far.sizes[outer[0]]) is not None:
            raise mismatch(near, far)
        inner = [near.rank - 2, *inner]
    pairs = list(zip(outer, inner, strict=True))
    if any((ir.static(far.sizes[a]) or 0) > near.capacity(b) for a, b in pairs):
        raise TileLangError(f"{far} does not fit {near}", kind="WRONG_SHAPE")
    return near, pairs


def _check_rows(out: ATreeLowering, near: Window, is_oversize: bool) -> None:
    """The DMA starts each row in a new block of 32 bytes, and the A tree's buffers do not."""
    assert isinstance(near.base, ir.Buffer)
    width = near.dtype.bytes_for(near.base.shape[-1])
    if width % ir.BLOCK_BYTES == 0 or (out.configs.is_pto and has_whole_rows(near.base)):
        return
    message = f"the rows of `{near.name}` have {width} bytes, and a copy of several corrupts them"
    if near.capacity(near.rank - 1) == near.base.shape[-1] and not is_oversize:
        raise TileLangError(message, hint=_PAD_HINT, kind="MISALIGNED_ACCESS")
    out.warn("MISALIGNED_ACCESS", message.replace("corrupts", "can corrupt"), _PAD_HINT)
