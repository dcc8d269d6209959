"""A kernel's parameters: what a launch may pass for each, and what the IR gets for it."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch

from npu_core import ir
from npu_core.diagnostics import Diagnostic, Location, Related, Severity
from npu_core.storage_formats import label_of
from npu_core.tracing.values import Value
from npu_pypto.datatypes import dt_names
from npu_pypto.emitting.emitter import Emitter
from npu_pypto.errors import LaunchArgumentError
from npu_pypto.reporting import launch_location
from npu_pypto.runtime.tiling_data import TilingData, TilingLayout
from npu_pypto.tracing.checks import MAX_DYNAMIC_SIZE
from npu_pypto.values import parameter_types as annotated
from npu_pypto.values.enums import TensorLayout
from npu_pypto.values.tensors import Pointer, Tensor

Maker = Callable[[Emitter], Value]

_PLAIN_FLOATS = {dtype.to_torch(): dtype for dtype in (ir.DType.F16, ir.DType.BF16, ir.DType.F32)}
_CARRIERS = {
    ir.DType.U16: (torch.uint16, torch.int16),
    ir.DType.U32: (torch.uint32, torch.int32),
    ir.DType.U64: (torch.uint64, torch.int64),
    ir.DType.F8E4M3: (torch.float8_e4m3fn, torch.uint8, torch.int8),
    ir.DType.F8E5M2: (torch.float8_e5m2, torch.uint8, torch.int8),
    ir.DType.F8E8M0: (torch.float8_e8m0fnu, torch.uint8, torch.int8),
    ir.DType.F4E2M1: (torch.uint8, torch.int8, torch.float4_e2m1fn_x2),
    ir.DType.F4E1M2: (torch.uint8, torch.int8),
    ir.DType.I4: (torch.uint8, torch.int8),
}
"""torch can do little with these types or lacks them, so scripts also pass their bits as other ones."""


@dataclass(frozen=True)
class ParameterBinding:
    """A parameter of the IR, and how it is computed from the argument at `position`."""

    parameter: ir.Pointer | ir.Var
    position: int
    take: Callable[[Any], Any]


@dataclass
class Interface:
    """What the parameters have declared for one build."""

    names: ir.Names = field(default_factory=ir.Names)
    bindings: list[ParameterBinding] = field(default_factory=list)
    extras: list[ParameterBinding] = field(default_factory=list)
    """Sizes and addresses. They come last, and only if the kernel reads them."""
    sizes: list[ir.Var] = field(default_factory=list)
    """The extras that hold dynamic sizes."""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Parameter:
    name: str
    position: int
    location: Location

    def check(self, value: Any) -> Hashable:
        """Refuse an argument that no build can be made for. Return what of it is compiled in, or None."""
        return None

    def declare(self, interface: Interface, value: Any) -> Maker:
        raise NotImplementedError

    def mismatch(self, expected: str, found: object, hint: str) -> LaunchArgumentError:
        declared = Related("declared here", self.location)
        return LaunchArgumentError(f"`{self.name}` must {expected}, not {found}", hint=hint, related=[declared])

    def _optional_scalar(
        self, interface: Interface, suffix: str, dtype: ir.DType, take: Callable[[Any], int]
    ) -> ir.Var:
        var = ir.Var(interface.names.fresh(f"{self.name}_{suffix}"), dtype)
        interface.extras.append(
            ParameterBinding(var, self.position, lambda tensor: 0 if tensor is None else take(tensor))
        )
        return var


@dataclass(frozen=True)
class ScalarParameter(Parameter):
    dtype: ir.DType

    def check_number(self, value: Any) -> None:
        dtype = self.dtype
        is_number = isinstance(value, numbers.Real if dtype.is_float else numbers.Integral)
        if not is_number:
            found = "a tensor" if isinstance(value, torch.Tensor) else repr(value)
            raise self.mismatch(f"be a value of {dt_names(dtype)}", found, "pass a Python number that the type holds")
        if not dtype.is_float and (seen := int(value != 0) if dtype.is_bool else dtype.wrap(int(value))) != value:
            hint = f"declare a type that holds it, or pass {seen} if that is what the kernel should see"
            raise self.mismatch(f"be a value of {dt_names(dtype)}", repr(value), hint)

    def declaration_warning(self) -> Diagnostic | None:
        if self.dtype not in (ir.DType.F16, ir.DType.BF16):
            return None
        message = f"Huawei's PyPTO Pro cannot launch a kernel with a scalar parameter of {dt_names(self.dtype)}"
        return Diagnostic("PL_VENDOR_REFUSES", message, Severity.WARNING, "declare it as pl.DT_FP32", self.location)

    def argument_warning(self, value: Any) -> Diagnostic | None:
        """Huawei's launcher converts nothing: it takes only the Python type that goes with the parameter's."""
        wanted = float if self.dtype.is_float else bool if self.dtype.is_bool else int
        if isinstance(value, wanted):
            return None
        given = type(value).__name__
        message = f"Huawei's PyPTO Pro refuses a value of type {given} for the {dt_names(self.dtype)} `{self.name}`"
        hint, declared = f"convert it with {wanted.__name__}()", Related("declared here", self.location)
        return Diagnostic("PL_VENDOR_REFUSES", message, Severity.WARNING, hint, launch_location(), (declared,))

    def declare(self, interface: Interface, value: Any) -> Maker:
        var = ir.Var(interface.names.fresh(self.name), self.dtype)
        take = float if self.dtype.is_float else bool if self.dtype.is_bool else int
        interface.bindings.append(ParameterBinding(var, self.position, take))
        return lambda emitter: var


@dataclass(frozen=True)
class PointerParameter(Parameter):
    dtype: ir.DType

    def check(self, value: Any) -> Hashable:
        if value is not None and not isinstance(value, torch.Tensor):
            raise self.mismatch("be a tensor", type(value).__name__, "check the order of the arguments")
        return None

    def check_memory(self, tensor: torch.Tensor, by_declared_shape: bool) -> None:
        """Refuse a tensor that does not lie where and how the built kernel expects it."""
        if tensor.device.type != "npu":
            raise self.mismatch("be on an npu device", tensor.device, "move it there with .npu()")

    def dtype_warning(self, value: Any, accessed_as: Collection[ir.DType]) -> str:
        """Why an argument that the chip would take too is probably a mistake, if it is."""
        given = None if value is None else _PLAIN_FLOATS.get(value.dtype)
        if not given or not accessed_as or given in accessed_as or not set(accessed_as) <= set(_PLAIN_FLOATS.values()):
            return ""
        taken_for = dt_names(*sorted(accessed_as, key=str))
        return f"the tensor holds {value.dtype}, but the kernel takes its bits for {taken_for}"

    def declare(self, interface: Interface, value: Any) -> Maker:
        pointer = self._pointer(interface)
        return lambda emitter: pointer

    def _pointer(self, interface: Interface) -> Pointer:
        parameter = ir.Pointer(interface.names.fresh(self.name), self.dtype)
        interface.bindings.append(ParameterBinding(parameter, self.position, lambda tensor: tensor))
        start = self._optional_scalar(interface, "address", ir.DType.U64, torch.Tensor.data_ptr)
        return Pointer(self.dtype, ir.Const(self.position), frozenset({(self.position, parameter)}), start)


@dataclass(frozen=True)
class TensorParameter(PointerParameter):
    sizes: tuple[int | annotated.Size, ...]
    open_ended: bool
    layout: TensorLayout

    def check(self, value: Any) -> Hashable:
        super().check(value)
        is_static = self.open_ended or annotated.Size.STATIC in self.sizes
        if value is None:
            if is_static:
                raise self.mismatch("be a tensor", None, "only a tensor without static sizes can be left out")
            return None
        if value.dtype not in (carriers := _CARRIERS.get(self.dtype) or (self.dtype.to_torch(),)):
            raise self.mismatch(f"have the dtype {carriers[0]}", value.dtype, "convert it with .to()")
        shape = value.shape
        ranks_agree = len(shape) >= len(self.sizes) if self.open_ended else len(shape) == len(self.sizes)
        if not ranks_agree or any(isinstance(a, int) and a != b for a, b in zip(self.sizes, shape, strict=False)):
            sizes = [str(getattr(size, "name", size)) for size in self.sizes] + (["..."] if self.open_ended else [])
            hint = "a size that varies is declared as pl.DYNAMIC"
            raise self.mismatch(f"have the shape [{', '.join(sizes)}]", list(shape), hint)
        if max(shape, default=0) > MAX_DYNAMIC_SIZE:
            for size, declared in zip(shape, self.sizes, strict=False):
                if size > MAX_DYNAMIC_SIZE and declared is annotated.Size.DYNAMIC:
                    hint = "Huawei's compiler passes them in 32 bits: use a pl.Ptr, and a pl.DT_INT64 for the size"
                    raise self.mismatch("have dynamic sizes below 2**31", list(shape), hint)
        return self._fixed_sizes(value) if is_static else None

    def declare(self, interface: Interface, value: Any) -> Maker:
        pointer = self._pointer(interface)
        shape = [
            self._optional_scalar(interface, f"shape{axis}", ir.INDEX, lambda tensor, axis=axis: tensor.shape[axis])  # type: ignore[misc]
            if size is None
            else ir.Const(size)
            for axis, size in enumerate(self._fixed_sizes(value))
        ]
        interface.sizes += [size for size in shape if isinstance(size, ir.Var)]
        return lambda emitter: dataclasses.replace(
            Tensor.over(emitter, self.name, pointer, shape), layout=self.layout, declared=frozenset({self.position})
        )

    def fractal_warning(self, value: Any, blocks: Collection[int]) -> Diagnostic | None:
        """`blocks` are the widths of the fractals that the kernel moves. torch_npu's differ for elements of 4 bytes."""
        label = None if value is None else label_of(value)
        if label is None or not label.block or set(blocks) == {label.block}:
            return None
        message = (
            f"the tensor for `{self.name}` is in fractals of {label.block} columns, but the kernel's have"
            f" {min(set(blocks) - {label.block})}, so torch and the kernel see its elements in different places"
        )
        hint, declared = "pass a plain tensor, and pack or unpack it yourself", Related("declared here", self.location)
        return Diagnostic("PL_NZ_ORDER", message, Severity.WARNING, hint, launch_location(), (declared,))

    def dtype_warning(self, value: Any, accessed_as: Collection[ir.DType]) -> str:
        return ""  # It has the declared dtype, so an access as another dtype is deliberate.

    def check_memory(self, tensor: torch.Tensor, by_declared_shape: bool) -> None:
        super().check_memory(tensor, by_declared_shape)
        if by_declared_shape and not tensor.is_contiguous():
            hint = "the kernel takes it to have no gaps: pass .contiguous(), or give pl.make_tensor the strides"
            raise self.mismatch("be contiguous", f"strided by {tensor.stride()}", hint)

    def _fixed_sizes(self, value: Any) -> tuple[int | None, ...]:
        sizes = self.sizes if value is None else value.shape
        dynamic = {axis for axis, size in enumerate(self.sizes) if size is annotated.Size.DYNAMIC}
        return tuple(size if isinstance(size, int) and axis not in dynamic else None for axis, size in enumerate(sizes))


@dataclass(frozen=True)
class TilingParameter(Parameter):
    layout: TilingLayout

    def check(self, value: Any) -> None:
        self.layout.check_class(value)

    def declare(self, interface: Interface, value: Any) -> Maker:
        pointer = ir.Pointer(interface.names.fresh(self.name), ir.DType.U8)
        interface.bindings.append(ParameterBinding(pointer, self.position, self.layout.pack))
        interface.headers[f"{self.layout.name}_tiling.h"] = self.layout.header()
        return lambda emitter: TilingData(self.layout, pointer)
