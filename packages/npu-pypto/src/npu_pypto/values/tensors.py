"""Pointers and tensors in GM."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from npu_core import ir
from npu_core.tracing.emitter import Place
from npu_core.tracing.values import Scalar, Value
from npu_pypto.datatypes import dt_names, from_ir, require_scalars
from npu_pypto.emitting.emitter import Emitter
from npu_pypto.emitting.issue import issue
from npu_pypto.errors import ArgumentError, DTypeError, ShapeError
from npu_pypto.values import portability, scalars
from npu_pypto.values.base import StructuredValue, describe
from npu_pypto.values.enums import TensorLayout
from npu_pypto.values.tiles import check_offset


@dataclass(frozen=True)
class Pointer(StructuredValue):
    """An address in GM: `offset` bytes into the parameter at position `parameter`."""

    dtype: ir.DType
    parameter: ir.Expr
    candidates: frozenset[tuple[int, ir.Pointer]]
    """What `parameter` can be. There are several after a run-time choice between tensors."""
    start: ir.Expr
    """The parameter's own address, as a number."""
    offset: ir.Expr = ir.ZERO

    def describe(self) -> str:
        return f"a pointer to {dt_names(self.dtype)}"

    @property
    def address(self) -> ir.Expr:
        return self.start + ir.cast(self.offset, self.start.dtype)

    def attribute(self, emitter: Emitter, name: str) -> Value:
        return from_ir(self.dtype) if name == "dtype" else super().attribute(emitter, name)

    def shown(self, emitter: Emitter) -> object:
        return ir.OneOf(
            self.parameter, {at: ir.Address(ir.Pointer(to.name, self.dtype), self.offset) for at, to in self.candidates}
        )

    def plus(self, emitter: Emitter, other: Value) -> Pointer:
        if self.dtype.bits < 8:
            raise DTypeError(f"{self.describe()} cannot be advanced", hint="make it one to DT_UINT8 with pl.make_ptr")
        step = scalars.index(other, "a pointer's offset") * self.dtype.bytes_for(1)
        return replace(self, offset=emitter.let(f"{emitter.target}_offset", self.offset + step))

    def is_none(self, emitter: Emitter) -> Scalar:
        return ir.apply("eq", self.start, 0)

    def truth(self) -> Scalar:
        return ir.apply("ne", self.start, 0)


@dataclass(frozen=True)
class Tensor(StructuredValue):
    name: str = field(compare=False)
    pointer: Pointer
    shape: tuple[ir.Expr, ...]
    strides: tuple[ir.Expr, ...]
    layout: TensorLayout
    stepped: Place
    """Whether `pl.set_stride` has been called."""
    steps: tuple[Place, ...]
    """The row and column strides that `pl.set_stride` gave."""
    declared: frozenset[int] = frozenset()
    """The positions of the parameters whose annotation gave this shape."""

    @classmethod
    def over(
        cls,
        emitter: Emitter,
        name: str,
        pointer: Pointer,
        shape: Sequence[ir.Expr],
        strides: Sequence[ir.Expr] | None = None,
    ) -> Tensor:
        """A tensor at `pointer`, without gaps unless it has `strides`."""
        sizes = tuple(emitter.let(f"{name}_size", size) for size in shape)
        dense = [math.prod(sizes[axis + 1 :], start=ir.ONE) for axis in range(len(sizes))]
        steps = tuple(emitter.cell(f"{name}_step", 0) for _ in range(2))
        named = tuple(emitter.let(f"{name}_stride", stride) for stride in strides or dense)
        return cls(name, pointer, sizes, named, TensorLayout.ND, emitter.cell(f"{name}_stepped", False), steps)

    @property
    def dtype(self) -> ir.DType:
        return self.pointer.dtype

    @property
    def block(self) -> int:
        """The columns of one fractal, if the layout is NZ. PyPTO Pro makes a line 32 bytes long."""
        return ir.BLOCK_BYTES * 8 // self.dtype.bits

    def describe(self) -> str:
        return f"a {len(self.shape)}D tensor of {dt_names(self.dtype)}"

    def attribute(self, emitter: Emitter, name: str) -> Value:
        if name == "shape":
            sizes = (emitter.c_types.mark(size, ir.DType.I32) if self.declared else size for size in self.shape)
            return tuple(size.value if isinstance(size, ir.Const) else size for size in sizes)
        return from_ir(self.dtype) if name == "dtype" else super().attribute(emitter, name)

    def is_none(self, emitter: Emitter) -> Scalar:
        return self.pointer.is_none(emitter)

    def truth(self) -> Scalar:
        return self.pointer.truth()

    def item(self, emitter: Emitter, index: Value) -> Value:
        return self.get(emitter, self.coordinates(index if isinstance(index, tuple) else (index,)))

    def set_item(self, emitter: Emitter, index: Value, value: Value) -> None:
        self.set(emitter, self.coordinates(index if isinstance(index, tuple) else (index,)), value)

    def shown(self, emitter: Emitter) -> object:
        pointer, sizes = self.pointer, self.unpacked(self.shape)[0]
        options = {}
        for position, parameter in pointer.candidates:
            tensor = ir.Tensor(parameter, self.dtype, sizes.shape, sizes.strides, pointer.offset)
            options[position] = tensor.in_fractals(self.block) if self.layout is TensorLayout.NZ else tensor
        return ir.OneOf(pointer.parameter, options)

    def coordinates(self, offsets: Value) -> tuple[ir.Expr, ...]:
        """One offset for each axis, checked as far as the compiler can."""
        if isinstance(offsets, tuple) and any(isinstance(part, slice) for part in offsets):
            raise ArgumentError("a tensor cannot be sliced", hint="give pl.load and pl.store the offsets")
        found = scalars.indices(offsets, "the offsets")
        if len(found) != len(self.shape):
            raise ShapeError(
                f"`{self.name}` has {len(self.shape)} axes, but there are {len(found)} offsets",
                hint="give one offset for each axis",
            )
        for axis, (offset, size) in enumerate(zip(found, self.shape, strict=True)):
            check_offset(offset, size, axis, self.name)
        return found

    def linear(self, position: Sequence[ir.Expr]) -> ir.Expr:
        """How many elements into the tensor's memory a position lies."""
        return sum((start * stride for start, stride in zip(position, self.strides, strict=True)), ir.ZERO)

    def flat(self) -> Tensor:
        """All the memory that the tensor spans, as one axis."""
        if self.layout is TensorLayout.NZ:
            padded = ir.Tensor.dense(ir.Pointer(self.name, self.dtype), self.shape).in_fractals(self.block)
            return replace(
                self, shape=(math.prod(padded.shape, start=ir.ONE),), strides=(ir.ONE,), layout=TensorLayout.ND
            )
        last = self.linear([size - 1 for size in self.shape])
        return self if self.strides == (ir.ONE,) else replace(self, shape=(last + 1,), strides=(ir.ONE,))

    def bases(self, emitter: Emitter) -> Iterator[ir.Tensor]:
        """The tensor in the IR, once for each parameter that it can lie in. What the caller emits runs for that one.

        It is always ND: on the chip, only transfers and printing know of fractals.
        """
        pointer = self.pointer
        emitter.dense |= self.declared
        for position, parameter in sorted(pointer.candidates, key=lambda candidate: candidate[0]):
            emitter.accesses.add((position, self.dtype))
            taken = ir.apply("eq", pointer.parameter, position) if len(pointer.candidates) > 1 else ir.as_expr(True)
            with emitter.when(taken):
                yield ir.Tensor(parameter, self.dtype, self.shape, self.strides, pointer.offset)

    def unpacked(self, position: tuple[ir.Expr, ...]) -> tuple[Tensor, tuple[ir.Expr, ...]]:
        """The tensor and a position in it, counted in elements. Kernels count a tensor of 4-bit elements in bytes."""
        if self.dtype.bits >= 8:
            return self, position
        shape, strides = (*self.shape[:-1], 2 * self.shape[-1]), (*(2 * s for s in self.strides[:-1]), self.strides[-1])
        return replace(self, shape=shape, strides=strides), (*position[:-1], 2 * position[-1])

    def get(self, emitter: Emitter, position: tuple[ir.Expr, ...]) -> ir.Expr:
        self._warn_of_fractals(emitter)
        result = emitter.var(emitter.target, require_scalars(self.dtype))
        for base in self.bases(emitter):
            issue(emitter, "getval", [ir.View.of(base, position, [1])], result=result)
        return result

    def set(self, emitter: Emitter, position: tuple[ir.Expr, ...], value: Value) -> None:
        self._warn_of_fractals(emitter)
        for base in self.bases(emitter):
            issue(emitter, "setval", [ir.View.of(base, position, [1]), portability.convert(emitter, value, self.dtype)])

    def _warn_of_fractals(self, emitter: Emitter) -> None:
        if self.layout is TensorLayout.NZ:
            message = f"these indices count through the bytes of the NZ tensor `{self.name}` as if it were ND"
            emitter.warn("PL_NZ_ORDER", message, "give pl.getval or pl.setval the element's place among the fractals")


def as_tensor(value: Value, what: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise ArgumentError(
            f"`{what}` must be a tensor, not {describe(value)}",
            hint="give a pointer a shape with pl.make_tensor"
            if isinstance(value, Pointer)
            else "check the order of the arguments: the destination comes first",
        )
    return value
