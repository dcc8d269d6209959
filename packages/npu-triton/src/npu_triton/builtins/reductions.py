"""Reductions, scans and sorting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from npu_core import ir
from npu_core.ndarrays import reductions
from npu_core.ndarrays.value import NdArray
from npu_core.tracing.values import Value, describe
from npu_triton import dtypes
from npu_triton.arithmetic import binary, elementwise, ignoring_nan, without_bfloat16
from npu_triton.builtins import math as functions
from npu_triton.builtins import shapes
from npu_triton.builtins.arguments import axis_among, known_integer, spread
from npu_triton.conversion import as_dtype, cast, to_tensor
from npu_triton.dtypes import PropagateNan
from npu_triton.errors import CompilationError
from npu_triton.values import Builtin, Emitter, Tensor, method

_SIMPLE = {"add": "sum", "mul": "prod", "max": "max", "min": "min"}


def _reduced(out: Emitter, op: str, tensor: Tensor, axis: Value, keep_dims: Value, skips_nan: bool = False) -> Tensor:
    if skips_nan and tensor.dtype.is_floating():
        neutral = -math.inf if op == "max" else math.inf
        tensor = elementwise(out, lambda x: ir.select(reductions.is_nan(x), neutral, x), tensor)
    array, rank = elementwise(out, lambda x: x, tensor).array, len(tensor.shape)
    if not rank and axis is None:
        return tensor
    for along in [0] * rank if axis is None else [axis_among(axis, rank)]:
        array = reductions.reduced(out, op, array, along)
    return _with_axes_kept(Tensor(tensor.dtype, array), rank, axis, keep_dims)


def _with_axes_kept(tensor: Tensor, rank: int, axis: Value, keep_dims: Value) -> Tensor:
    for along in () if not keep_dims else [0] * rank if axis is None else [axis_among(axis, rank)]:
        tensor = tensor.rearranged(functools.partial(NdArray.with_unit_axis, axis=along))
    return tensor


def _for_sums(out: Emitter, tensor: Tensor, dtype: Value) -> Tensor:
    """Integers of less than 32 bits are summed in 32."""
    if dtype is None and tensor.dtype.is_int() and tensor.dtype.int_bitwidth < 32:
        dtype = dtypes.get_int_dtype(32, tensor.dtype.is_int_signed())
    return tensor if dtype is None else cast(out, tensor, as_dtype(dtype))


@method
def sum_(out: Emitter, input: Value, axis: Value = None, keep_dims: Value = False, dtype: Value = None) -> Tensor:
    return _reduced(out, "sum", _for_sums(out, to_tensor(out, input), dtype), axis, keep_dims)


def _extreme(op: str) -> Builtin:
    def lower(
        out: Emitter,
        input: Value,
        axis: Value = None,
        return_indices: Value = False,
        return_indices_tie_break_left: Value = True,
        keep_dims: Value = False,
        propagate_nan: Value = PropagateNan.NONE,
    ) -> Value:
        tensor = without_bfloat16(out, input)
        if not return_indices:
            if tensor.dtype.primitive_bitwidth < 32:
                tensor = cast(out, tensor, dtypes.float32 if tensor.dtype.is_floating() else dtypes.int32)
            return _reduced(out, op, tensor, axis, keep_dims, propagate_nan in (PropagateNan.NONE, False))
        rank = len(tensor.shape)
        found = reductions.first_extreme(out, op, elementwise(out, lambda x: x, tensor).array, axis_among(axis, rank))
        return tuple(_with_axes_kept(Tensor.of(array), rank, axis, keep_dims) for array in found)

    return method(lower, op)


def _place_of(extreme: Builtin) -> Builtin:
    def lower(out: Emitter, input: Value, axis: Value, tie_break_left: Value = True, keep_dims: Value = False) -> Value:
        return extreme.lower(out, input, axis, True, tie_break_left, keep_dims)[1]

    return method(lower, f"arg{extreme.__name__}")


max_, min_ = _extreme("max"), _extreme("min")
argmax, argmin = _place_of(max_), _place_of(min_)


@method
def softmax(out: Emitter, x: Value, dim: Value = None, keep_dims: Value = False, ieee_rounding: Value = False) -> Value:
    axis = dim or 0
    powers = functions.exp.lower(out, binary(out, "sub", x, max_.lower(out, x, axis, keep_dims=keep_dims)))
    powers = powers.rearranged(out.assigned)
    return functions.fdiv.lower(out, powers, sum_.lower(out, powers, axis, keep_dims))


@method
def reduce(out: Emitter, input: Value, axis: Value, combine_fn: Value, keep_dims: Value = False) -> Value:
    tensors = _inputs(out, input)
    combine = _on_scalars(out, combine_fn, [tensor.dtype for tensor in tensors] * 2, tensors)
    if simple := _simple_operation(out, combine, tensors):
        results = [_reduced(out, simple[0], tensors[0], axis, keep_dims, skips_nan=simple[1])]
    else:
        results = _folded(out, combine, tensors, axis, keep_dims)
    return tuple(results) if isinstance(input, tuple) else results[0]


def _bitwise(name: str, op: str) -> Builtin:
    def lower(out: Emitter, input: Value, axis: Value = None, keep_dims: Value = False) -> Tensor:
        tensor = to_tensor(out, input)
        if not tensor.dtype.is_int():
            raise CompilationError(f"`{name}` takes integers, not {tensor.describe()}", kind="WRONG_DTYPE")
        return _folded(out, lambda pair: [ir.apply(op, *pair)], [tensor], axis, keep_dims)[0]

    return method(lower, name)


xor_sum, reduce_or = _bitwise("xor_sum", "xor"), _bitwise("reduce_or", "or")


def _folded(
    out: Emitter, combine: reductions.ScalarFunction, tensors: list[Tensor], axis: Value, keep_dims: Value
) -> list[Tensor]:
    rank = len(tensors[0].shape)
    arrays = [(shapes.ravel.lower(out, tensor) if axis is None else tensor).array for tensor in tensors]
    results = reductions.folded(out, combine, arrays, 0 if axis is None else axis_among(axis, rank), is_scan=False)
    pairs = zip(tensors, results, strict=True)
    return [_with_axes_kept(Tensor(tensor.dtype, array), rank, axis, keep_dims) for tensor, array in pairs]


def _scanned(
    tensors: list[Tensor], axis: Value, reverse: Value, scan: Callable[[list[NdArray], int], list[NdArray]]
) -> list[Tensor]:
    along = axis_among(axis, len(tensors[0].shape))

    def turned(array: NdArray) -> NdArray:
        return array.flipped(along) if reverse else array

    results = scan([turned(tensor.array) for tensor in tensors], along)
    return [Tensor(tensor.dtype, turned(array)) for tensor, array in zip(tensors, results, strict=True)]


@method
def associative_scan(out: Emitter, input: Value, axis: Value, combine_fn: Value, reverse: Value = False) -> Value:
    tensors = _inputs(out, input)
    combine = _on_scalars(out, combine_fn, [tensor.dtype for tensor in tensors] * 2, tensors)
    results = _scanned(tensors, axis, reverse, functools.partial(reductions.folded, out, combine, is_scan=True))
    return tuple(results) if isinstance(input, tuple) else results[0]


@method
def cumsum(out: Emitter, input: Value, axis: Value = 0, reverse: Value = False, dtype: Value = None) -> Tensor:
    tensor = _for_sums(out, without_bfloat16(out, input), dtype)
    # The instruction takes signed integers of 16 bits or more, whose sums have the same low bits.
    summed = dtypes.get_int_dtype(max(tensor.dtype.int_bitwidth, 16), True) if tensor.dtype.is_int() else tensor.dtype
    terms = elementwise(out, lambda x: x, cast(out, tensor, summed))
    (sums,) = _scanned([terms], axis, reverse, lambda arrays, along: [reductions.running_sum(out, arrays[0], along)])
    return cast(out, sums, tensor.dtype)


@method
def cumprod(out: Emitter, input: Value, axis: Value = 0, reverse: Value = False) -> Tensor:
    tensor = without_bfloat16(out, input)
    op = "and" if tensor.dtype.is_bool() else "mul"
    scan = functools.partial(reductions.folded, out, lambda pair: [ir.apply(op, *pair)], is_scan=True)
    return _scanned([tensor], axis, reverse, scan)[0]


@method
def sort(out: Emitter, x: Value, dim: Value = None, descending: Value = False) -> Tensor:
    tensor = to_tensor(out, x)
    if axis_among(-1 if dim is None else dim, len(tensor.shape)) != len(tensor.shape) - 1:
        raise shapes.shape_error("only the last axis can be sorted", "transpose the block first")
    keys = cast(out, tensor, dtypes.float16) if tensor.dtype.is_fp8() else tensor
    return cast(out, keys.rearranged(lambda array: reductions.in_order(out, array, bool(descending))), tensor.dtype)


@Builtin
def topk(out: Emitter, x: Value, k: Value, dim: Value = None) -> Tensor:
    ordered: Tensor = sort.lower(out, x, dim, True)
    if not 1 <= known_integer(k, "`k`") <= ordered.shape[-1]:
        raise shapes.shape_error(f"{ordered.describe()} has no {k} greatest elements in a row")
    return ordered.rearranged(lambda array: NdArray.of((*array.shape[:-1], k), array.element))


@method
def histogram(out: Emitter, input: Value, num_bins: Value, mask: Value = None) -> Tensor:
    tensor, test = shapes.broadcast_together(
        to_tensor(out, input), cast(out, True if mask is None else mask, dtypes.int1)
    )
    if len(tensor.shape) != 1 or not tensor.dtype.is_int():
        raise shapes.shape_error(f"`histogram` counts integers along one axis, not {tensor.describe()}")
    return Tensor.of(reductions.histogram(out, tensor.array, test.array, known_integer(num_bins, "`num_bins`")))


@Builtin
def map_elementwise(out: Emitter, scalar_fn: Value, *args: Value, pack: Value = 1) -> Value:
    if pack != 1:
        raise CompilationError("the toolkit has `map_elementwise` only with `pack=1`", kind="UNSUPPORTED")
    tensors = shapes.broadcast_together(*(to_tensor(out, arg) for arg in args))
    function = _on_scalars(out, scalar_fn, [tensor.dtype for tensor in tensors], None)
    results = tuple(map(Tensor.of, reductions.mapped(out, function, [tensor.array for tensor in tensors])))
    return results if len(results) > 1 else results[0]


def _inputs(out: Emitter, input: Value) -> list[Tensor]:
    tensors = [to_tensor(out, value) for value in spread((input,))]
    if len({tensor.shape for tensor in tensors}) != 1:
        raise shapes.shape_error("blocks that are combined together need one shape")
    return tensors


def _on_scalars(
    out: Emitter, function: Value, kinds: Sequence[dtypes.dtype], like: Sequence[Tensor] | None
) -> reductions.ScalarFunction:
    """A jit function as one of the IR's scalars. Its results must have the types of `like`, if that is given."""
    inline = out.inline

    def call(values: Sequence[ir.Expr]) -> list[ir.Expr]:
        given = inline(function, *(Tensor(kind, NdArray.scalar(one)) for kind, one in zip(kinds, values, strict=True)))
        results = [to_tensor(out, result) for result in spread((given,))]
        if any(result.shape for result in results) or (
            like and [one.dtype for one in like] != [one.dtype for one in results]
        ):
            wanted = ", ".join(str(tensor.dtype) for tensor in like) if like else "scalars"
            found = ", ".join(map(describe, results))
            raise CompilationError(f"the function must return {wanted}, and returns {found}", kind="WRONG_DTYPE")
        return [out.scalar(result.array.element) for result in results]

    return call


def _simple_operation(
    out: Emitter, combine: reductions.ScalarFunction, tensors: list[Tensor]
) -> tuple[str, bool] | None:
    """If a function is a reduction that the vector unit has: that one, and whether it skips NaN."""
    if len(tensors) > 1:
        return None
    pair = [out.var("term", tensors[0].array.dtype) for _ in range(2)]
    with out.block():
        result = out.expanded(combine(pair)[0])
    for op, reduction in _SIMPLE.items():
        for first, second in (pair, pair[::-1]):
            if result == ir.apply(op, first, second) or (op == reduction and result == ignoring_nan(op, first, second)):
                return reduction, result != ir.apply(op, first, second)
    return None
