"""The functions that give a block another shape, or join blocks."""

from __future__ import annotations

import functools
import math

from npu_core import ir
from npu_core.ndarrays.rearranging import assembled, reshaped, taken
from npu_core.ndarrays.value import AXES, NdArray, broadcast_shape
from npu_core.tracing.values import Value
from npu_triton.builtins.arguments import axis_among, known_integer, known_shape, spread
from npu_triton.conversion import to_tensor
from npu_triton.errors import CompilationError
from npu_triton.values import Builtin, Emitter, Tensor, method


@Builtin
def broadcast(out: Emitter, input: Value, other: Value) -> tuple[Tensor, ...]:
    return broadcast_together(to_tensor(out, input), to_tensor(out, other))


def broadcast_together(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast_shape(*(tensor.shape for tensor in tensors))
    return tuple(tensor.rearranged(lambda array: array.broadcast_to(shape)) for tensor in tensors)


@method
def broadcast_to(out: Emitter, input: Value, *shape: Value) -> Tensor:
    tensor, sizes = to_tensor(out, input), known_shape(spread(shape))
    if tensor.shape and len(tensor.shape) != len(sizes):
        raise shape_error(f"{tensor.describe()} cannot be broadcast to {len(sizes)} axes", "add axes with `None` first")
    return tensor.rearranged(lambda array: array.broadcast_to(sizes))


@method
def expand_dims(out: Emitter, input: Value, axis: Value) -> Tensor:
    tensor, given = to_tensor(out, input), spread((axis,))
    axes = {axis_among(one, len(tensor.shape) + len(given)) for one in given}
    if len(axes) < len(given):
        raise shape_error(f"`expand_dims` is given an axis twice in {list(given)}")
    for new in sorted(axes):
        tensor = tensor.rearranged(functools.partial(NdArray.with_unit_axis, axis=new))
    return tensor


@method
def permute(out: Emitter, input: Value, *dims: Value) -> Tensor:
    tensor, order = to_tensor(out, input), [known_integer(dim, "each axis") for dim in spread(dims)]
    if sorted(order) != list(range(len(tensor.shape))):
        raise shape_error(f"{order} is no order of the axes of {tensor.describe()}")
    return tensor.rearranged(lambda array: array.permuted(order))


@method
def trans(out: Emitter, input: Value, *dims: Value) -> Value:
    rank = len(to_tensor(out, input).shape)
    if rank < 2 and not spread(dims):
        raise shape_error("only a block with at least two axes can be transposed")
    return permute.lower(out, input, spread(dims) or (*range(rank - 2), rank - 1, rank - 2))


@method
def reshape(out: Emitter, input: Value, *shape: Value, can_reorder: Value = False) -> Tensor:
    tensor, sizes = to_tensor(out, input), known_shape(spread(shape))
    if math.prod(sizes) != math.prod(tensor.shape):
        raise shape_error(f"{tensor.describe()} cannot take the shape {list(sizes)}", "the count of elements must stay")
    return tensor.rearranged(lambda array: reshaped(out, array, sizes))


view = method(reshape.lower, "view")


@method
def ravel(out: Emitter, x: Value, can_reorder: Value = False) -> Value:
    return reshape.lower(out, x, math.prod(to_tensor(out, x).shape))


@method
def item(out: Emitter, input: Value) -> Value:
    return reshape.lower(out, input, ())


@method
def flip(out: Emitter, x: Value, dim: Value = None) -> Tensor:
    tensor = to_tensor(out, x)
    axis = axis_among(-1 if dim is None else dim, len(tensor.shape))
    return tensor.rearranged(lambda array: array.flipped(axis))


@Builtin
def cat(out: Emitter, input: Value, other: Value, can_reorder: Value = False) -> Tensor:
    first, second = _of_one_dtype(out, input, other)
    if not can_reorder or len(first.shape) != 1 or len(second.shape) != 1:
        raise shape_error("`cat` joins two blocks of one axis, and needs `can_reorder=True`")
    pieces = [(one.array, [AXES[0] + start]) for one, start in ((first, 0), (second, first.shape[0]))]
    return Tensor(first.dtype, assembled(out, [first.shape[0] + second.shape[0]], pieces)).checked()


@Builtin
def join(out: Emitter, a: Value, b: Value) -> Tensor:
    pair = broadcast_together(*_of_one_dtype(out, a, b))
    shape = pair[0].shape
    pieces = [(tensor.array, [*AXES[: len(shape)], ir.const(side)]) for side, tensor in enumerate(pair)]
    return Tensor(pair[0].dtype, assembled(out, [*shape, 2], pieces)).checked()


@method
def split(out: Emitter, a: Value) -> tuple[Tensor, ...]:
    tensor = to_tensor(out, a)
    if tensor.shape[-1:] != (2,):
        raise shape_error(f"`split` needs a last axis of 2, and has {tensor.describe()}")
    halves = (functools.partial(NdArray.picked, axis=len(tensor.shape) - 1, index=ir.const(side)) for side in (0, 1))
    return tuple(map(tensor.rearranged, halves))


@Builtin
def interleave(out: Emitter, a: Value, b: Value) -> Value:
    joined = join.lower(out, a, b)
    return reshape.lower(out, joined, (*joined.shape[:-2], math.prod(joined.shape[-2:])))


@method
def gather(out: Emitter, src: Value, index: Value, axis: Value) -> Tensor:
    source, indices = to_tensor(out, src), to_tensor(out, index)
    along = axis_among(axis, len(source.shape))
    wanted = (*source.shape[:along], *indices.shape[along : along + 1], *source.shape[along + 1 :])
    if not indices.dtype.is_int() or len(indices.shape) != len(source.shape) or indices.shape != wanted:
        hint = "the indices are integers, in the source's shape along every other axis"
        raise shape_error(f"{source.describe()} cannot be gathered by {indices.describe()}", hint)
    return source.rearranged(lambda array: taken(out, array, indices.array, along))


def shape_error(message: str, hint: str = "") -> CompilationError:
    return CompilationError(message, hint=hint, kind="WRONG_SHAPE")


def _of_one_dtype(out: Emitter, *values: Value) -> tuple[Tensor, ...]:
    first, second = (to_tensor(out, value) for value in values)
    if first.dtype != second.dtype or first.dtype.is_ptr():
        message = f"blocks of {first.dtype} and {second.dtype} cannot be joined"
        raise CompilationError(message, hint="they need one dtype of numbers", kind="WRONG_DTYPE")
    return first, second
