"""Reads the arguments of a launch as Triton does."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import torch

from npu_core.tracing.keys import NoKeyError, value_key
from npu_triton import dtypes
from npu_triton.compiler.functions import JITCallable, is_constexpr_annotation
from npu_triton.compiler.parameters import Constant, Inside, Kind, Several
from npu_triton.errors import BadLaunchError
from npu_triton.runtime.addresses import reached_by

_ANNOTATIONS = {
    **{f"{sign}{bits}": f"{'u' if sign == 'u' else ''}int{bits}" for sign in "iu" for bits in (8, 16, 32, 64)},
    **{name: name for sign in ("", "u") for name in (f"{sign}int{bits}" for bits in (8, 16, 32, 64))},
    "int1": "int1",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    **{name: name for name in ("fp16", "bf16", "fp32")},
}


@dataclass(frozen=True)
class KernelParam:
    num: int
    name: str
    default: Any
    is_constexpr: bool
    do_not_specialize: bool
    declared: dtypes.dtype | None
    """The type that its annotation gives a scalar."""

    @classmethod
    def of(cls, num: int, parameter: inspect.Parameter, unspecialised: Collection[int | str]) -> KernelParam:
        annotation, is_fixed = parameter.annotation, num in unspecialised or parameter.name in unspecialised
        name = _ANNOTATIONS.get(str(annotation).rpartition(".")[2])
        declared = dtypes.dtype(name) if name else None
        return cls(num, parameter.name, parameter.default, is_constexpr_annotation(annotation), is_fixed, declared)

    @property
    def has_default(self) -> bool:
        return self.default is not inspect.Parameter.empty

    def read(self, value: Any, passed: list[Any]) -> Kind:
        """What the kernel is built for. What it takes at run time is added to `passed`."""
        if self.is_constexpr:
            return self._constant(value)
        if isinstance(value, torch.Tensor):
            if value.device.type != "npu":
                message = f"`{self.name}` is on {value.device}, and a Triton kernel reaches only the npu's memory"
                raise BadLaunchError(message, hint="move it with `.npu()`")
            passed += value, max(value.untyped_storage().nbytes() - value.storage_offset() * value.itemsize, 0)
            return self._pointer(value.dtype)
        if isinstance(value, int | float):
            return self._number(value, passed)
        if isinstance(value, tuple):
            return Several(
                tuple(self.read(item, passed) for item in value), type(value) if hasattr(value, "_fields") else tuple
            )
        if value is None or isinstance(value, str | JITCallable | dtypes.dtype | dtypes.constexpr):
            return self._constant(value)
        if isinstance(value, torch.dtype):  # `warmup` takes a dtype for a tensor.
            return self._pointer(value)
        if hasattr(value, "data_ptr") and isinstance(getattr(value, "dtype", None), torch.dtype):
            return self._wrapped(value, passed)
        hint = "pass a tensor, an int, a float, a bool or None, or annotate the parameter as tl.constexpr"
        raise BadLaunchError(f"`{self.name}` cannot be a {type(value).__module__}.{type(value).__name__}", hint=hint)

    def _wrapped(self, wrapper: Any, passed: list[Any]) -> Kind:
        """Triton takes anything with `data_ptr` and `dtype`. FlagGems passes such objects, to have negative strides."""
        address, pointer, width = wrapper.data_ptr(), self._pointer(wrapper.dtype), wrapper.dtype.itemsize
        held = [one for one in getattr(wrapper, "__dict__", {}).values() if isinstance(one, torch.Tensor)]
        for tensor in (one for one in held or reached_by([address]) if one.device.type == "npu"):
            storage = tensor.untyped_storage()
            offset = address - storage.data_ptr() if address else 0  # A tensor without elements has no address.
            if 0 <= offset <= storage.nbytes() and offset % width == 0:
                whole = tensor.new_empty(0, dtype=wrapper.dtype).set_(storage)
                passed += whole, storage.nbytes(), offset // width
                return Inside(pointer)
        message = f"the `data_ptr()` of `{self.name}` is not that of an element of a tensor on the npu"
        raise BadLaunchError(message, hint="move the tensor that it wraps with `.npu()`")

    def _number(self, value: float, passed: list[Any]) -> Kind:
        if isinstance(value, float):
            dtype = dtypes.float32
        elif isinstance(value, bool):
            dtype = dtypes.int1
        elif value == 1 and not self.do_not_specialize:
            return self._constant(value)  # So a stride of 1 is known to be one.
        elif not -(2**63) <= value < 2**64:
            raise BadLaunchError(f"`{self.name}` is {value}, which does not fit 64 bits")
        else:
            dtype = dtypes.int32 if -(2**31) <= value < 2**31 else dtypes.int64 if value < 2**63 else dtypes.uint64
        if self.declared is not None and dtype.is_floating() and not self.declared.is_floating():
            raise BadLaunchError(f"`{self.name}` is annotated as {self.declared}, and cannot be {value}")
        dtype = self.declared or dtype
        passed.append(float(value) if dtype.is_floating() else int(value))
        return dtype

    def _constant(self, value: Any) -> Constant:
        value = dtypes.unwrapped(value)
        try:
            return Constant(value_key(value), value)
        except NoKeyError:
            hint = "take a tensor in a parameter that is no tl.constexpr, or pass a number"
            raise BadLaunchError(
                f"the tl.constexpr `{self.name}` cannot be a {type(value).__name__}", hint=hint
            ) from None

    def _pointer(self, dtype: torch.dtype) -> dtypes.pointer_type:
        if (pointer := _pointer_to(dtype)) is None:
            raise BadLaunchError(f"`{self.name}` is a tensor of {dtype}, which Triton has no type for")
        return pointer


def read_for_build(function: FunctionType, kinds: Mapping[str, Kind], args: Sequence[Any]) -> list[Any]:
    """What a kernel that was built for `kinds` takes at run time. Triton would not check that the arguments fit it."""
    params = [KernelParam.of(*one, ()) for one in enumerate(inspect.signature(function).parameters.values())]
    if len(args) != len(params):
        params = [param for param in params if not param.is_constexpr]
    if len(args) != len(params):
        names = ", ".join(param.name for param in params)
        raise BadLaunchError(f"the built `{function.__name__}` takes {names}, but got {len(args)} arguments")
    passed: list[Any] = []
    for param, value in zip(params, args, strict=True):
        kind = kinds[param.name]
        if replace(param, do_not_specialize=isinstance(kind, dtypes.dtype)).read(value, passed) != kind:
            built_for = kind.value if isinstance(kind, Constant) else kind
            hint = "launch the function that has @triton.jit, which builds a kernel for each kind of argument"
            raise BadLaunchError(f"this `{function.__name__}` was built for {built_for} as `{param.name}`", hint=hint)
    return passed


@functools.cache
def _pointer_to(dtype: torch.dtype) -> dtypes.pointer_type | None:
    return None if (element := dtypes.of_torch(dtype)) is None else dtypes.pointer_type(element)
