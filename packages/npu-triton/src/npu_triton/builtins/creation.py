"""A program's place in the grid, new blocks, and the ranges of loops."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from npu_core import ir
from npu_core.ndarrays.value import NdArray
from npu_core.tracing import limits
from npu_core.tracing.language import CountedLoop
from npu_core.tracing.values import Value
from npu_triton import dtypes
from npu_triton.arithmetic import wider_integer
from npu_triton.builtins.arguments import known_integer, known_shape, require_choice
from npu_triton.conversion import as_dtype, as_index, cast, constant, is_number, to_tensor
from npu_triton.errors import CompilationError
from npu_triton.values import Builtin, Emitter, Tensor


@Builtin
def program_id(out: Emitter, axis: Value) -> Tensor:
    require_choice(known_integer(axis, "the axis"), "axis", 0, 1, 2)
    return Tensor.of(NdArray.scalar(ir.cast(out.grid.indices[axis], ir.DType.I32)))


@Builtin
def num_programs(out: Emitter, axis: Value) -> Tensor:
    require_choice(known_integer(axis, "the axis"), "axis", 0, 1, 2)
    return Tensor.of(NdArray.scalar(ir.cast(out.grid.sizes[axis], ir.DType.I32)))


@Builtin
def arange(out: Emitter, start: Value, end: Value) -> Tensor:
    """Its length need not be a power of two, as it must on a GPU."""
    first, last = (known_integer(bound, "each bound of `arange`") for bound in (start, end))
    if not 0 <= first < last <= 2**31:
        raise CompilationError(
            f"`arange` cannot count from {first} to {last}", hint="it needs 0 <= start < end <= 2**31"
        )
    counts = NdArray.indices([last - first], 0)
    return Tensor.of(NdArray(counts.shape, counts.element + first)).checked()


@Builtin
def full(out: Emitter, shape: Value, value: Value, dtype: Value) -> Tensor:
    sizes, dtype = known_shape(shape), as_dtype(dtype)
    scalar = constant(out, value, dtype) if is_number(value) else cast(out, value, dtype)
    if scalar.array.long_axes:
        raise CompilationError(f"`full` repeats a scalar, not {scalar.describe()}", hint="use tl.broadcast_to")
    return scalar.rearranged(lambda array: NdArray(sizes, array.element))


@Builtin
def zeros(out: Emitter, shape: Value, dtype: Value) -> Value:
    return full.lower(out, shape, 0, dtype)


@Builtin
def zeros_like(out: Emitter, input: Value) -> Value:
    tensor = to_tensor(out, input)
    return full.lower(out, tensor.shape, 0, tensor.dtype)


@dataclass(frozen=True)
class Loop(CountedLoop):
    dtype: dtypes.dtype
    """The counter's."""


@dataclass(frozen=True)
class Unrolled:
    """What `tl.static_range` gives."""

    counts: tuple[int, ...]


@Builtin
def range_(
    out: Emitter,
    arg1: Value,
    arg2: Value = None,
    step: Value = None,
    num_stages: Value = None,
    loop_unroll_factor: Value = None,
    disallow_acc_multi_buffer: Value = False,
    flatten: Value = False,
    warp_specialize: Value = False,
    disable_licm: Value = False,
    bind_sub_block: Value = False,
) -> Loop:
    """The arguments after `step` are hints to the vendor's compiler."""
    bounds = [to_tensor(out, bound) for bound in _bounds(arg1, arg2, step)]
    start, stop, stride = (as_index(out, bound) for bound in bounds)
    if not ir.static(stride):
        # Triton turns a loop round only for a negative constant, and the vendor's compiler assumes the rest count up.
        with out.when(ir.apply("le", stride, 0)):
            message = "the step of this loop is %d, and one that is not a tl.constexpr must be positive"
            out.builder.call("trap", stride, message=message)
    return Loop(start, stop, stride, functools.reduce(wider_integer, (bound.dtype for bound in bounds)))


@Builtin
def static_range(out: Emitter, arg1: Value, arg2: Value = None, step: Value = None) -> Unrolled:
    start, stop, stride = (known_integer(bound, "each bound of `static_range`") for bound in _bounds(arg1, arg2, step))
    return Unrolled(tuple(limits.ELEMENTS.spread(range(start, stop, stride))))


def _bounds(first: Value, second: Value, step: Value) -> tuple[Value, Value, Value]:
    if isinstance(step, int) and not step:
        raise CompilationError("the step of this loop is zero")
    return (0, first, step or 1) if second is None else (first, second, 1 if step is None else step)
