"""Matches a call's arguments to a kernel's parameters: symbols are read from shapes, and outputs are made."""

from __future__ import annotations

import itertools
import math
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from npu_core.errors import LaunchError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import pointers
from npu_tilelang_migrate.dialects.lowering.program import interface
from npu_tilelang_migrate.model.equations import solve
from npu_tilelang_migrate.reader.constructs import TensorArgument
from npu_tilelang_migrate.runtime import vendor
from npu_tilelang_migrate.runtime.addresses import addressed_memory


class Binder:
    """`made` are the positions of the parameters that the caller leaves out."""

    def __init__(self, kernel: m.Kernel, made: Sequence[int], exact_shapes: bool) -> None:
        self._kernel, self._exact_shapes = kernel, exact_shapes
        self._interface = interface(pointers.with_memory_parameters(kernel))
        self._addressed = pointers.addressed_tensors(kernel.body)
        self.given = [param for position, param in enumerate(kernel.params) if position not in made]
        self._outputs = [param for param in kernel.params if not any(param is other for other in self.given)]

    def bind(self, args: Sequence[Any]) -> dict[m.Buffer | m.Var, Any]:
        """A value for everything in the kernel's interface, in that order."""
        if len(args) != len(self.given):
            names = ", ".join(param.name for param in self.given)
            raise self._refusal(f"takes {len(self.given)} arguments ({names}), not {len(args)}")
        values: dict[m.Buffer | m.Var, Any] = {}
        tensors = []
        for param, arg in zip(self.given, args, strict=True):
            if isinstance(param, m.Var):
                values[param] = self._scalar(param, arg)
            elif isinstance(arg, torch.Tensor):
                values[param] = arg
                tensors.append((param, arg))
            elif arg is None:
                values[param] = None
            else:
                raise self._refusal(f"needs a tensor for `{param.name}`, not {type(arg).__name__}", param)
        self._solve(tensors, values)
        for absent in [param for param in self.given if isinstance(param, m.Buffer) and values[param] is None]:
            # As in TileLang, a size that only a missing tensor has is zero.
            for var in _symbols((absent.shape, absent.strides)):
                if var.role is m.Role.SYMBOL:
                    values.setdefault(var, 0)
        for symbol, size in values.items():
            if isinstance(symbol, m.Var) and symbol.role is m.Role.SYMBOL and isinstance(size, int):
                self._scalar(symbol, size)
        for param, tensor in tensors:
            self._check(param, tensor, values)
        device = tensors[0][1].device if tensors else torch.device("npu")
        for made in (*self._outputs, *self._kernel.allocated):
            assert isinstance(made, m.Buffer)
            values[made] = self._make(made, values, device)
        if self._addressed:
            memory, start = addressed_memory((t, values[t.table], self._bytes(t, values)) for t in self._addressed)
            values |= {pointers.ALL_MEMORY: memory, pointers.LOWEST_ADDRESS: start, pointers.MEMORY_SIZE: len(memory)}
        return {param: values[param] if param in values else self._size(param, values) for param in self._interface}

    def _bytes(self, tensor: m.Buffer, values: Mapping[m.Buffer | m.Var, Any]) -> int:
        """From its first element to the end of its last."""
        shape = [self._size(size, values) for size in tensor.shape]
        count = math.prod(shape)
        if tensor.strides is not None and count:
            count = 1 + sum(
                (size - 1) * self._size(step, values) for size, step in zip(shape, tensor.strides, strict=True)
            )
        return int(-(-count * tensor.dtype.bits // 8))

    def _make(self, param: m.Buffer, values: Mapping[m.Buffer | m.Var, Any], device: torch.device) -> torch.Tensor:
        shape, dtype = [self._size(size, values) for size in param.shape], param.dtype.as_torch()
        if any(isinstance(size, m.Expr | float) or size < 0 for size in shape):
            raise self._refusal(f"cannot make `{param.name}` with the shape [{', '.join(map(str, shape))}]", param)
        if param.dtype.bits < 8:
            if shape[-1] % 2 or param.strides is not None:
                raise self._refusal(f"cannot pack the elements of `{param.name}` in pairs", param, "make its rows even")
            shape[-1] //= 2
        if param.strides is None:
            return torch.empty(shape, dtype=dtype, device=device)
        strides = [self._size(stride, values) for stride in param.strides]
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    def _solve(self, tensors: Sequence[tuple[m.Buffer, torch.Tensor]], values: dict[m.Buffer | m.Var, Any]) -> None:
        pairs = [
            pair
            for param, tensor in tensors
            if param.rank == tensor.dim()
            for pair in zip(
                (*param.shape, *(param.strides or ())), itertools.chain(*_layout(param, tensor)), strict=False
            )
        ]
        for size, actual in sorted(pairs, key=lambda pair: not isinstance(pair[0], m.Var)):
            missing = {var for var in m.find(size, m.Var) if var not in values and var.role is m.Role.SYMBOL}
            if len(missing) == 1:
                # A size such as `n + 1` or `2 * n` is a line through two points. `_check` finds any other out.
                (symbol,) = missing
                at_zero, at_one = (self._size(size, {**values, symbol: trial}) for trial in (0, 1))
                if at_one != at_zero:
                    values[symbol] = (actual - at_zero) // (at_one - at_zero)
                elif (found := solve(size, symbol, actual)) is not None:
                    values[symbol] = found

    def _scalar(self, param: m.Var, arg: Any) -> Any:
        """The kernel holds integers in 64 bits, so only this sees one that its declared type cannot hold."""
        is_one_element = isinstance(arg, torch.Tensor | np.ndarray | np.generic) and math.prod(arg.shape) == 1
        value, dtype = arg.item() if is_one_element else arg, param.dtype.as_torch()
        if not isinstance(value, numbers.Real if dtype.is_floating_point else numbers.Integral):
            raise self._refusal(f"needs {param.dtype} for `{param.name}`, not {reprlib.repr(value)}")
        if isinstance(arg, int) and dtype.is_floating_point and self._kernel.dialect == "atree":
            vendor.report_at_call(
                f"the A tree's runtime passes a Python int as an integer, so on a chip `{param.name}` gets garbage",
                f"pass `{param.name}` as a float",
            )
        if isinstance(value, int) and not dtype.is_floating_point:
            least, most = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
            if not least <= value <= most:
                hint = f"pass a number from {least} to {most}, or declare a wider type"
                raise self._refusal(f"needs {param.dtype} for `{param.name}`, not {value}", hint=hint)
        return value

    def _check(self, param: m.Buffer, tensor: torch.Tensor, values: Mapping[m.Buffer | m.Var, Any]) -> None:
        if tensor.device.type != "npu":
            hint = "move it with `.npu()`; for a GPU script, use `npu run --cuda-as-npu`"
            raise self._refusal(f"needs `{param.name}` on the npu, not on {tensor.device}", param, hint)
        is_packed = param.dtype.bits < 8 and tensor.dtype in (torch.int8, torch.uint8)
        if not is_packed and tensor.dtype != param.dtype.as_torch():
            raise self._refusal(f"needs {param.dtype} for `{param.name}`, not {m.DType(tensor.dtype)}", param)
        shape = [self._size(size, values) for size in param.shape]
        given_shape, given_strides = map(list, _layout(param, tensor))
        if shape != given_shape and (self._exact_shapes or _contradicts_a_symbol(param, shape, tensor)):
            sizes = ", ".join(f"`{var.name}` is {values[var]}" for var in _symbols(param.shape) if var in values)
            hint = sizes and f"each symbol has one value in a call, and in this one {sizes}"
            raise self._refusal(f"needs the shape {shape} for `{param.name}`, not {given_shape}", param, hint)
        if param.strides is None:
            if not tensor.is_contiguous():
                raise self._refusal(f"needs `{param.name}` to be contiguous", param, "call `.contiguous()` on it")
            return
        strides = [self._size(stride, values) for stride in param.strides]
        if any(size > 1 and a != b for size, a, b in zip(tensor.shape, strides, given_strides, strict=False)):
            raise self._refusal(f"needs the strides {strides} for `{param.name}`, not {given_strides}", param)

    def _size(self, size: Any, values: Mapping[m.Buffer | m.Var, Any]) -> Any:
        if isinstance(size, m.Op):
            args = [self._size(arg, values) for arg in size.args]
            return args[0] if size.op == "cast" else m.apply(size.op, *args)
        if isinstance(size, m.Var) and size not in values:
            if size.value is None:
                raise self._refusal(f"cannot tell `{size.name}` from the shapes of its arguments")
            return self._size(size.value, values)
        return values[size] if isinstance(size, m.Var) else size.value if isinstance(size, m.Const) else size

    def _refusal(self, reason: str, param: m.Buffer | None = None, hint: str = "") -> LaunchError:
        location = self._kernel.location if param is None else param.location
        return LaunchError(f"kernel `{self._kernel.name}` {reason}", hint=hint, location=location)


def _layout(param: m.Buffer, tensor: torch.Tensor) -> tuple[Sequence[int], Sequence[int]]:
    """The shape and the strides of a tensor, in the elements of its parameter."""
    if param.dtype.bits >= 8:
        return tensor.shape, tensor.stride()
    seen = TensorArgument(tuple(tensor.shape), m.DType(tensor.dtype), tensor.stride()).seen_as(param.dtype)
    return seen.shape, seen.strides


def _symbols(sizes: Any) -> list[m.Var]:
    return list(dict.fromkeys(m.find(sizes, m.Var)))


def _contradicts_a_symbol(param: m.Buffer, shape: Sequence[Any], tensor: torch.Tensor) -> bool:
    """A tensor of another rank is read as its bytes, so only its number of elements can contradict one."""
    if param.rank != tensor.dim():
        return bool(_symbols(param.shape)) and math.prod(shape) != tensor.numel()
    sizes = zip(param.shape, shape, tensor.shape, strict=True)
    return any(wanted != actual and _symbols(declared) for declared, wanted, actual in sizes)
