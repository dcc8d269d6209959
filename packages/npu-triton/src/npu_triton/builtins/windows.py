"""Block pointers and tensor descriptors: windows of a strided tensor."""

from __future__ import annotations

import dataclasses

from npu_core.tracing.values import Value, describe
from npu_triton import dtypes
from npu_triton.arithmetic import binary
from npu_triton.builtins import memory
from npu_triton.builtins.arguments import known_integer, known_shape, require_choice, spread
from npu_triton.builtins.shapes import shape_error
from npu_triton.conversion import as_index, cast, to_tensor
from npu_triton.errors import CompilationError
from npu_triton.values import BlockPointer, Builtin, Descriptor, Emitter, Tensor, method

_DESCRIPTOR_ROW_BYTES = 16


@Builtin
def make_block_ptr(
    out: Emitter, base: Value, shape: Value, strides: Value, offsets: Value, block_shape: Value, order: Value
) -> BlockPointer:
    """`order` is a hint. The strides alone decide where the elements lie."""
    sizes, axes = known_shape(block_shape), [known_integer(axis, "each axis") for axis in spread((order,))]
    if sorted(axes) != list(range(len(sizes))):
        raise shape_error(f"{axes} is no order of the axes of a block of {list(sizes)}")
    geometry = (_integers(out, values, sizes, dtypes.int64) for values in (shape, strides))
    return BlockPointer(_base(out, base), next(geometry), next(geometry), _offsets(out, offsets, sizes), sizes)


@method
def advance(out: Emitter, base: Value, offsets: Value) -> BlockPointer:
    if not isinstance(base, BlockPointer):
        raise CompilationError(f"`advance` moves a block pointer, not {describe(base)}", hint="add to a plain pointer")
    moved = (
        binary(out, "add", *pair) for pair in zip(base.offsets, _offsets(out, offsets, base.block_shape), strict=True)
    )
    return dataclasses.replace(base, offsets=_integers(out, tuple(moved), base.block_shape, dtypes.int32))


@Builtin
def make_tensor_descriptor(
    out: Emitter, base: Value, shape: Value, strides: Value, block_shape: Value, padding_option: Value = "zero"
) -> Descriptor:
    sizes = known_shape(block_shape)
    require_choice(padding_option, "padding_option", "zero", "nan")
    window = make_block_ptr.lower(out, base, shape, strides, (0,) * len(sizes), sizes, tuple(range(len(sizes))))
    if strides[-1] != 1 or sizes[-1] * window.element_type.itemsize < _DESCRIPTOR_ROW_BYTES:
        raise shape_error(
            f"a descriptor's last axis needs the stride 1, and blocks of {_DESCRIPTOR_ROW_BYTES} bytes or more"
        )
    return Descriptor(window.base, window.shape, window.strides, window.offsets, sizes, padding_option)


@Builtin
def load_tensor_descriptor(out: Emitter, desc: Value, offsets: Value) -> Value:
    window = _at(out, desc, offsets)
    return memory.load.lower(out, window, boundary_check=_all_axes(window), padding_option=desc.padding)


@Builtin
def store_tensor_descriptor(out: Emitter, desc: Value, offsets: Value, value: Value) -> None:
    window = _at(out, desc, offsets)
    memory.store.lower(out, window, cast(out, value, window.element_type), boundary_check=_all_axes(window))


def _atomic(builtin: Builtin) -> Builtin:
    def lower(out: Emitter, desc: Value, offsets: Value, value: Value) -> None:
        window = _at(out, desc, offsets)
        pointers, mask = memory.elements_of(out, window, _all_axes(window))
        builtin.lower(out, pointers, value, mask)

    return Builtin(lower, builtin.__name__)


@Builtin
def gather(out: Emitter, desc: Value, x_offsets: Value, y_offset: Value) -> Value:
    return memory.load.lower(out, *_listed_rows(out, desc, x_offsets, y_offset))


@Builtin
def scatter(out: Emitter, desc: Value, value: Value, x_offsets: Value, y_offset: Value) -> None:
    pointers, mask = _listed_rows(out, desc, x_offsets, y_offset)
    memory.store.lower(out, pointers, value, mask)


def _listed_rows(out: Emitter, descriptor: Descriptor, rows: Value, first_col: Value) -> tuple[Tensor, Tensor]:
    """The pointers and the mask of a descriptor's one-row block, at each of some rows."""
    if descriptor.block_shape[:-1] != (1,) or len(to_tensor(out, rows).shape) != 1:
        raise shape_error("rows are listed along one axis, for a descriptor whose block is one row")
    pointers, in_row = memory.elements_of(out, _at(out, descriptor, (0, first_col)), 1)
    column = cast(out, rows.item(out, (slice(None), None)), dtypes.int64)
    is_inside = binary(out, "and", binary(out, "ge", column, 0), binary(out, "lt", column, descriptor.shape[0]))
    starts = binary(out, "mul", column, descriptor.strides[0])
    return binary(out, "add", pointers, starts), binary(out, "and", is_inside, in_row)


Descriptor.methods.update(load=load_tensor_descriptor, store=store_tensor_descriptor, gather=gather, scatter=scatter)
for _kind in ("add", "max", "min", "and", "or", "xor"):
    Descriptor.methods[f"atomic_{_kind}"] = _atomic(getattr(memory, f"atomic_{_kind}"))


def _at(out: Emitter, descriptor: Value, offsets: Value) -> Descriptor:
    if not isinstance(descriptor, Descriptor):
        raise CompilationError(f"a tensor descriptor is needed here, not {describe(descriptor)}")
    return dataclasses.replace(descriptor, offsets=_offsets(out, offsets, descriptor.block_shape))


def _all_axes(window: BlockPointer) -> tuple[int, ...]:
    return tuple(range(len(window.block_shape)))


def _base(out: Emitter, value: Value) -> Tensor:
    if not isinstance(value, Tensor) or not isinstance(value.dtype, dtypes.pointer_type) or value.shape:
        raise CompilationError(f"the base must be one pointer, not {describe(value)}", kind="WRONG_DTYPE")
    base = cast(out, value, dtypes.pointer_type(dtypes.int8)) if value.dtype.element_ty.is_bool() else value
    return base.rearranged(out.assigned)


def _offsets(out: Emitter, values: Value, block_shape: tuple[int, ...]) -> tuple[Tensor, ...]:
    if any(to_tensor(out, value).dtype.primitive_bitwidth > 32 for value in spread((values,))):
        hint = "add a large offset to the base, or cast this one with `.to(tl.int32)`"
        raise CompilationError("the offsets of a block pointer have 32 bits", hint=hint, kind="WRONG_DTYPE")
    return _integers(out, values, block_shape, dtypes.int32)


def _integers(out: Emitter, values: Value, block_shape: tuple[int, ...], dtype: dtypes.dtype) -> tuple[Tensor, ...]:
    if len(given := spread((values,))) != len(block_shape):
        raise shape_error(
            f"a block of {list(block_shape)} needs {len(block_shape)} sizes, strides and offsets, not {len(given)}"
        )
    for value in given:
        as_index(out, value)
    return tuple(cast(out, value, dtype).rearranged(out.assigned) for value in given)
