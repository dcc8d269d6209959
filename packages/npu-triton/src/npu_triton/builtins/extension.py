"""The functions that Triton-Ascend adds in `triton.language.extra.cann.extension`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from npu_core import ir
from npu_core.ndarrays.checks import require
from npu_core.ndarrays.linear import all_of
from npu_core.ndarrays.rearranging import assembled
from npu_core.ndarrays.value import AXES, NdArray
from npu_core.tracing.values import Value
from npu_triton import dtypes
from npu_triton.arithmetic import binary, logical
from npu_triton.builtins import memory, shapes
from npu_triton.builtins.arguments import axis_among, known_integer, known_shape, require_choice
from npu_triton.builtins.shapes import shape_error
from npu_triton.conversion import as_index, cast, to_tensor
from npu_triton.values import Builtin, Emitter, Tensor, method


@method
def extract_slice(out: Emitter, ful: Value, offsets: Value, sizes: Value, strides: Value) -> Tensor:
    whole, shape = to_tensor(out, ful), known_shape(sizes)
    starts, steps = _slice(out, whole, offsets, shape, strides)
    return whole.rearranged(lambda array: array.sliced(starts, shape, steps))


@method
def insert_slice(out: Emitter, ful: Value, sub: Value, offsets: Value, sizes: Value, strides: Value) -> Tensor:
    whole, part, shape = to_tensor(out, ful), to_tensor(out, sub), known_shape(sizes)
    starts, steps = _slice(out, whole, offsets, shape, strides)
    if (part.shape, part.dtype) != (shape, whole.dtype) or whole.dtype.is_ptr():
        raise shape_error(f"a slice of {list(shape)} of {whole.describe()} cannot take {part.describe()}")
    indices = [start + axis * step for start, axis, step in zip(starts, AXES, steps, strict=False)]
    return Tensor(whole.dtype, assembled(out, whole.shape, [(whole.array, AXES), (part.array, indices)]))


@method
def get_element(out: Emitter, src: Value, indice: Value) -> Tensor:
    whole = to_tensor(out, src)
    ones = (1,) * len(whole.shape)
    starts, _ = _slice(out, whole, indice, ones, ones)
    return whole.rearranged(lambda array: NdArray.scalar(out.element(array, starts)))


def _slice(
    out: Emitter, whole: Tensor, offsets: Value, sizes: Sequence[int], strides: Value
) -> tuple[list[ir.Expr], list[int]]:
    """The starts and the steps of a slice, which a run-time check holds within the block."""
    if not all(isinstance(one, tuple) and len(one) == len(whole.shape) > 0 for one in (offsets, tuple(sizes), strides)):
        raise shape_error(f"a part of {whole.describe()} needs an offset, a size and a stride for each axis")
    starts = [_with_factors_shown(out, as_index(out, offset)) for offset in offsets]
    steps = [known_integer(step, "each stride of a slice") for step in strides]
    spans = zip(starts, sizes, steps, whole.shape, strict=True)
    ends = [(start, size - (count - 1) * step) for start, count, step, size in spans]
    is_inside = all_of([ir.apply("and", ir.apply("ge", start, 0), ir.apply("lt", start, end)) for start, end in ends])
    require(out, NdArray.scalar(is_inside), f"this part of {list(sizes)} leaves its block of {list(whole.shape)}")
    return starts, steps


def _with_factors_shown(out: Emitter, index: ir.Expr) -> ir.Expr:
    """An index within a block, worked out in i64 so that its form shows what it is a multiple of."""
    match out.definition(index):
        case ir.Apply("cast", (source,)) if source.dtype in (ir.DType.I32, ir.INDEX):
            return _with_factors_shown(out, source)
        case ir.Apply("add" | "sub" | "mul" as op, args):
            return ir.apply(op, *(_with_factors_shown(out, arg) for arg in args))
    return ir.cast(index, ir.INDEX)


@Builtin
def compile_hint(out: Emitter, ptr: Value, hint_name: Value, hint_val: Value = None) -> None:
    """A hint to the vendor's compiler."""


@Builtin
def multibuffer(out: Emitter, src: Value, size: Value) -> None:
    """A hint to the vendor's compiler."""
    require_choice(size, "size", 2)


@dataclasses.dataclass(frozen=True, init=False)
class scope:
    """`with scope(core_mode=...)`. The passes give each statement to the kind of core that can run it."""

    def __init__(self, core_mode: str, **hints: object) -> None:
        require_choice(core_mode, "core_mode", "cube", "vector")


@method
def index_select_simd(
    out: Emitter, src: Value, dim: Value, index: Value, src_shape: Value, src_offset: Value, read_shape: Value
) -> Value:
    """A block of a dense tensor, whose places along one axis are listed."""
    listed, along = to_tensor(out, index), axis_among(dim, len(src_shape) - 1)
    shape = known_shape((*read_shape[:along], *listed.shape, *read_shape[along + 1 :]))
    offset: Value = 0
    for axis, size in enumerate(src_shape):
        counts = _along(listed, shape, axis) if axis == along else _counts(out, shape, axis, src_offset[axis])
        offset = binary(out, "add", binary(out, "mul", offset, size), cast(out, counts, dtypes.int64))
    return memory.load.lower(out, binary(out, "add", src, offset))


@method
def gather_out_to_ub(
    out: Emitter,
    src: Value,
    index: Value,
    index_boundary: Value,
    dim: Value,
    src_stride: Value,
    end_offset: Value,
    start_offset: Value,
    other: Value = None,
) -> Value:
    listed = to_tensor(out, index)
    pointers, mask = _indexed(out, src, listed, index_boundary, dim, src_stride, end_offset, start_offset)
    return memory.load.lower(out, pointers, mask, other)


@method
def scatter_ub_to_out(
    out: Emitter,
    ptr: Value,
    value: Value,
    index: Value,
    index_boundary: Value,
    dim: Value,
    dst_stride: Value,
    end_offset: Value,
    start_offset: Value,
) -> None:
    pointers, mask = _indexed(
        out, ptr, to_tensor(out, index), index_boundary, dim, dst_stride, end_offset, start_offset
    )
    memory.store.lower(out, pointers, value, mask)


@method
def index_put(
    out: Emitter,
    ptr: Value,
    index: Value,
    value: Value,
    dim: Value,
    index_boundary: Value,
    end_offset: Value,
    start_offset: Value,
    dst_stride: Value,
) -> None:
    values = to_tensor(out, value)
    listed = _along(shapes.ravel.lower(out, index), values.shape, axis_among(dim, len(values.shape) - 1))
    scatter_ub_to_out.lower(out, ptr, values, listed, index_boundary, dim, dst_stride, end_offset, start_offset)


def _indexed(
    out: Emitter, base: Value, listed: Tensor, limit: Value, dim: Value, strides: Value, ends: Value, starts: Value
) -> tuple[Tensor, Tensor]:
    """Pointers whose index along `dim` is listed, and the mask of those below `limit` and within the tile's ends."""
    shape, along = listed.shape, axis_among(dim, len(listed.shape))
    if {len(strides), len(ends), len(starts)} != {len(shape)}:
        raise shape_error(f"{listed.describe()} needs a stride and two offsets for each axis")
    pointers, tests = base, [binary(out, "ge", listed, 0), binary(out, "lt", listed, limit)]
    for axis in range(len(shape)):
        counts = _counts(out, shape, axis, starts[axis])
        tests.append(binary(out, "lt", counts, ends[axis]))
        place = cast(out, listed if axis == along else counts, dtypes.int64)
        pointers = binary(out, "add", pointers, binary(out, "mul", place, strides[axis]))
    return pointers, functools.reduce(functools.partial(logical, out, "and"), tests)


def _counts(out: Emitter, shape: Sequence[int], axis: int, start: Value) -> Tensor:
    return binary(out, "add", Tensor.of(NdArray.indices(shape, axis)), start)


def _along(listed: Tensor, shape: Sequence[int], axis: int) -> Tensor:
    if listed.shape != (shape[axis],) or not listed.dtype.is_int():
        raise shape_error(f"the indices must be {shape[axis]} integers along one axis, not {listed.describe()}")
    return listed.rearranged(lambda array: array.viewed(shape, [AXES[axis]]))
