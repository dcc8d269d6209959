"""The GPU's memories in the tile IR. Past the edge of a tensor, reads give zero and writes are dropped."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence

from npu_core import ir
from npu_core.errors import UnsupportedError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import packing
from npu_tilelang_migrate.dialects.gpu.arithmetic import ArithmeticLowering
from npu_tilelang_migrate.dialects.gpu.layouts import placements
from npu_tilelang_migrate.dialects.gpu.pointers import ALL_MEMORY, LOWEST_ADDRESS, AddressedTensor
from npu_tilelang_migrate.errors import TileLangError

Indices = Sequence[ir.Expr]
TRUE = ir.as_expr(True)
_ANY_EXTENT = 1 << 62


def all_of(conditions: Iterable[ir.Expr]) -> ir.Expr:
    return functools.reduce(functools.partial(ir.apply, "and"), conditions, TRUE)


class MemoryLowering(ArithmeticLowering):
    """Unless it is `guarded`, an element past the edge of a tensor is a fault."""

    def __init__(self, kernel: m.Kernel, launch: m.Launch, guarded: bool) -> None:
        self.guarded = guarded
        self.buffers: dict[m.Buffer, ir.Buffer] = {}
        self.variables: dict[m.Buffer, ir.Var] = {}
        self.safe_values: dict[m.Buffer, m.Scalar] = {}
        """What a read past an edge gives, where that is not zero."""
        self._placements = placements(launch)
        super().__init__(kernel, launch)

    def on_allocate(self, statement: m.Allocate) -> None:
        buffer = statement.buffer
        name, dtype = buffer.name or buffer.scope, self.stored_dtype(buffer.dtype)
        if buffer.scope == "var":
            self.variables[buffer] = self.builder.var(name, dtype)
            self.builder.assign(self.variables[buffer], ir.const(0, dtype))
        elif buffer.scope != "global":
            shape = [ir.static(self.index(size)) or 0 for size in buffer.shape]
            if min(shape, default=1) < 1:
                sizes = ", ".join(map(str, buffer.shape))
                raise TileLangError(f"`{name}` is [{sizes}], but its sizes must be positive and known at compile time")
            packed = [-(-math.prod(shape) * buffer.dtype.bits // 8)]
            self.buffers[buffer] = self.builder.buffer(name, dtype, packed if buffer.dtype.bits < 8 else shape)

    def temporary(self, name: str, shape: Sequence[m.Scalar], dtype: str, scope: str = "fragment") -> m.Buffer:
        buffer = m.Buffer(name, tuple(shape), m.DType(dtype), scope)
        MemoryLowering.on_allocate(self, m.Allocate(buffer))
        return buffer

    def load_stored(self, element: m.Load) -> ir.Expr:
        indices = self.indices(element.starts)
        return self.read_stored(element.buffer, indices, self.guard(element.buffer, indices))

    def on_store(self, statement: m.Store) -> None:
        buffer, indices = statement.target.buffer, self.indices(statement.target.starts)
        with self.where(self.guard(buffer, indices)):
            self.write_stored(buffer, indices, self.stored(statement.value, buffer.dtype))

    def indices(self, values: Sequence[m.Scalar]) -> list[ir.Expr]:
        return [self.as_variable("index", self.index(value)) for value in values]

    def inside(self, buffer: m.Buffer, indices: Indices, axes: Iterable[int]) -> ir.Expr:
        """Whether the indices along some axes lie within the buffer."""
        pairs = ((indices[axis], self.index(buffer.shape[axis])) for axis in axes)
        return all_of(ir.apply("lt", *(ir.cast(value, ir.DType.U64) for value in pair)) for pair in pairs)

    def guard(self, buffer: m.Buffer, indices: Indices) -> ir.Expr:
        """The test that TileLang puts before an access. It covers tensors only, and no constant index."""
        is_guarded = self.guarded and buffer.scope == "global"
        axes = (axis for axis, index in enumerate(indices) if is_guarded and ir.static(index) is None)
        return self.inside(buffer, indices, axes)

    def where(self, condition: ir.Expr) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if condition == TRUE else self.builder.when(condition)

    def read(self, buffer: m.Buffer, indices: Indices, mask: ir.Expr = TRUE) -> ir.Expr:
        return self.from_stored(self.read_stored(buffer, indices, mask), buffer.dtype)

    def write(self, buffer: m.Buffer, indices: Indices, value: ir.Expr) -> None:
        self.write_stored(buffer, indices, self.to_stored(value, buffer.dtype))

    def read_stored(self, buffer: m.Buffer, indices: Indices, mask: ir.Expr = TRUE) -> ir.Expr:
        if buffer in self.variables:
            return self.variables[buffer]
        dtype = self.stored_dtype(buffer.dtype)
        if self._is_repacked(buffer):
            bits = packing.read_bits(*self._flat_place(buffer, indices), buffer.dtype.bits)
        else:
            bits = ir.Element(*self.place(buffer, indices))
        safe = self.stored(self.safe_values[buffer], buffer.dtype) if buffer in self.safe_values else 0
        return ir.select(mask, ir.bitcast(bits, dtype), safe)

    def write_stored(self, buffer: m.Buffer, indices: Indices, value: ir.Expr) -> None:
        if buffer in self.variables:
            self.builder.assign(self.variables[buffer], value)
        elif self._is_repacked(buffer):
            value = self.as_variable("value", value)
            packing.write_bits(self.builder, *self._flat_place(buffer, indices), buffer.dtype.bits, value)
        else:
            base, at = self.place(buffer, indices)
            self.builder.store(base, at, ir.bitcast(value, base.dtype))

    def _is_repacked(self, buffer: m.Buffer) -> bool:
        """Whether its elements have another width than those of the memory behind it."""
        behind = self.buffers.get(buffer.storage)
        return buffer.dtype.bits < 8 or (behind is not None and behind.dtype.bits != buffer.dtype.bits)

    def base(self, buffer: m.Buffer) -> ir.Tensor | ir.Buffer | None:
        """The memory that has a buffer's own shape and dtype, if there is any."""
        if buffer in self._placements or buffer.dtype.bits < 8 or isinstance(buffer.storage, AddressedTensor):
            return None
        if buffer.alias_of in self._placements:
            raise UnsupportedError(
                f"`{buffer}` is a view of a tensor that has a layout", hint="index the tensor itself"
            )
        if buffer.alias_of in self.tensors:
            dense = ir.Tensor.dense(self.tensors[buffer.alias_of].pointer, [*map(self.index, buffer.shape)])
            return ir.Tensor(dense.pointer, self.stored_dtype(buffer.dtype), dense.shape, dense.strides)
        return self.tensors.get(buffer) or self.buffers.get(buffer)

    def place(self, buffer: m.Buffer, indices: Indices) -> tuple[ir.Tensor | ir.Buffer, tuple[ir.Expr, ...]]:
        """Where an element lies. Through a view, that is in the buffer behind it."""
        if (own := self.base(buffer)) is not None:
            return own, tuple(indices)
        if (placement := self._placements.get(buffer)) is not None:
            self.values.update(zip(placement.indices, indices, strict=True))
            tensor = self.tensors[buffer]
            flat_tensor = ir.Tensor.dense(tensor.pointer, [math.prod(tensor.shape, start=ir.ONE)])
            return flat_tensor, (self.index(placement.offset),)
        if self._is_repacked(buffer):
            raise UnsupportedError(f"this needs whole elements of memory, and those of `{buffer}` have another width")
        base, flat = self._flat_place(buffer, indices)
        return base, packing.unflattened(base, flat)

    def _flat_place(self, buffer: m.Buffer, indices: Indices) -> tuple[ir.Tensor | ir.Buffer, ir.Expr]:
        """The memory behind a buffer, and how many of the buffer's elements lie before this one."""
        storage, sizes = buffer.storage, [*map(self.index, buffer.shape)]
        dense = [math.prod(sizes[axis + 1 :], start=ir.ONE) for axis in range(buffer.rank)]
        strides = dense if buffer.strides is None else [*map(self.index, buffer.strides)]
        flat = sum(map(operator.mul, indices, strides), start=ir.ZERO)
        if storage in self.buffers:
            return self.buffers[storage], flat
        if storage in self._placements:
            raise UnsupportedError(f"the simulator cannot follow the layout of `{storage}`, which is {storage.dtype}")
        dtype = self.stored_dtype(buffer.dtype)
        if isinstance(storage, AddressedTensor):
            memory, start = (self.tensors[ALL_MEMORY], self.index(storage.address) - self.values[LOWEST_ADDRESS])
            words = ir.Tensor(memory.pointer, dtype, (memory.shape[0] // (dtype.bits // 8),), (ir.ONE,))
            return words, start * 8 // buffer.dtype.bits + flat
        if storage not in self.tensors:
            raise TileLangError(f"`{buffer}` has no memory here", hint="allocate it inside this `T.Kernel`")
        last = sum(((size - 1) * stride for size, stride in zip(sizes, strides, strict=True)), start=ir.ZERO)
        count = ir.select(all_of(ir.apply("gt", size, 0) for size in sizes), last * buffer.dtype.bits // 8 + 1, 0)
        return ir.Tensor(self.tensors[storage].pointer, dtype, (count,), (ir.ONE,)), flat

    @contextlib.contextmanager
    def each(self, extents: Sequence[ir.Expr]) -> Iterator[tuple[ir.Var, ...]]:
        """Loop over a shape, row by row."""
        axes = [("i", ir.maximum(extent, 0), max(ir.static(extent) or _ANY_EXTENT, 1)) for extent in extents]
        with self.builder.parallel(*axes) if axes else contextlib.nullcontext(()) as counters:
            yield counters

    def shifted(self, window: m.Operand, starts: Indices, offsets: Indices) -> list[ir.Expr]:
        """The indices of the element that is `offsets` from a window's start, along its `axes`."""
        steps = dict(zip(window.axes, offsets, strict=False))
        return [start + steps.get(axis, 0) for axis, start in enumerate(starts)]
