"""A kernel that is built, and can be called."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch

from npu_core import ir, pipeline
from npu_core.device import ensure_device
from npu_core.errors import LaunchError
from npu_core.tracing.dynamo import untraced
from npu_tilelang_migrate import dialects
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.lowering import CompileRequest, Program
from npu_tilelang_migrate.dialects.lowering.program import interface
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.runtime import vendor
from npu_tilelang_migrate.runtime.arguments import Binder
from npu_tilelang_migrate.runtime.caching import is_cache_enabled
from npu_tilelang_migrate.runtime.parameters import KernelParam
from npu_tilelang_migrate.runtime.profiler import Profiler, TensorSupplyType

Positions = int | Sequence[int] | None


class JITKernel:
    """Calling it runs the kernel, and returns the tensors that `out_idx` names."""

    def __init__(
        self, kernel: m.Kernel, request: CompileRequest, out_idx: Positions = None, workspace_idx: Positions = None
    ) -> None:
        ensure_device()
        self.model = kernel
        self.out_idx = _positions(kernel, out_idx, "out_idx")
        _check_returns(kernel)
        self._builds = pipeline.PerSettings(functools.partial(_build, kernel, request))
        made = [*self.out_idx, *_positions(kernel, workspace_idx, "workspace_idx")]
        self._has_minifloats = any(param.dtype.is_minifloat for param in interface(kernel))
        self._binder = Binder(kernel, made, self.program.exact_shapes)
        for warning in vendor.of_outputs(kernel, self.out_idx) if kernel.dialect == "npuir" else ():
            vendor.report(warning)

    @property
    def program(self) -> Program:
        return self._builds.get()[0]

    @untraced
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        named = [kwargs.pop(param.name) for param in self._binder.given[len(args) :] if param.name in kwargs]
        stream = kwargs.pop("stream", None)
        for name in kwargs:
            raise TypeError(f"kernel `{self.model.name}` got an unexpected argument {name!r}")
        program, launches = self._builds.get()
        with self._on(stream):
            values = self._binder.bind([*args, *named])
            passed = [_as_bytes(*item) for item in values.items()] if self._has_minifloats else values.values()
            for built in launches:
                built.launch(*passed)
        if "dump" in program.options.extras and not torch.get_device_module("npu").is_current_stream_capturing():
            torch.accelerator.synchronize()  # Scripts look for the dump in a `try` around the call.
        returns = self.model.returns
        if returns is not None:
            return tuple(values[buffer] for buffer in returns) if isinstance(returns, tuple) else values[returns]
        outputs = [values[self.model.params[position]] for position in self.out_idx]
        return outputs[0] if len(outputs) == 1 else outputs or None

    def _on(self, stream: Any) -> contextlib.AbstractContextManager[object]:
        """Make the stream of a call the current one. It is given by its handle, and -1 stands for the current one."""
        if stream is None:
            return contextlib.nullcontext()
        if self.model.dialect == "npuir":
            vendor.report_at_call(
                "npuir's runtime takes no `stream=`", "call the kernel in `with torch.npu.stream(s):`"
            )
        npu = torch.get_device_module("npu")
        if isinstance(stream, torch.Stream):
            if self.model.dialect == "atree":
                vendor.report_at_call("the A tree's runtime takes a stream only by its handle", "pass `s.npu_stream`")
        elif type(stream) is not int or stream < -1:
            raise LaunchError(f"{stream!r} is not a stream", hint="pass `s.npu_stream`", location=self.model.location)
        else:
            stream = None if stream == -1 else npu.ExternalStream(stream) if stream else npu.default_stream()
        context: contextlib.AbstractContextManager[object] = npu.stream(stream)
        return context

    @property
    def inputs(self) -> list[m.Buffer | m.Var]:
        """The parameters that a call passes."""
        return self._binder.given

    @functools.cached_property
    def param_info(self) -> list[dict[str, Any]]:
        """The parameters, as npuir's runtime describes them. A scalar has no sizes."""
        return [
            {
                "dtype": param.dtype.as_torch(),
                "shape": list(param.shape) if isinstance(param, m.Buffer) else [],
                "is_output": not any(param is given for given in self.inputs),
            }
            for param in self.model.params
        ]

    @property
    def prim_func(self) -> SimpleNamespace:
        """Of TVM's function, only the attributes."""
        return SimpleNamespace(attrs=self.model.attributes)

    @property
    def params(self) -> list[KernelParam]:
        return [KernelParam.of(param) for param in self.model.params]

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        return Profiler(self, tensor_supply_type)

    def benchmark(self, *args: Any, **kwargs: Any) -> Any:
        return self.get_profiler().do_bench()

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        """The placed tile IR."""
        return "\n".join(ir.to_text(built.artifact.kernel, locations=False) for built in self._builds.get()[1])


def _build(kernel: m.Kernel, request: CompileRequest) -> tuple[Program, list[pipeline.CompiledKernel]]:
    program: Program = dialects.package(kernel.dialect).lower(kernel, request)
    for warning in program.warnings:
        vendor.report(warning)
    options = replace(program.options, rebuild=not is_cache_enabled())
    return program, [pipeline.build_once(lowered, options) for lowered in program.kernels]


def _as_bytes(param: m.Buffer | m.Var, value: Any) -> Any:
    return value.view(torch.uint8) if param.dtype.is_minifloat and value is not None else value


def _check_returns(kernel: m.Kernel) -> None:
    returns, held = kernel.returns, interface(kernel)
    for value in () if returns is None else returns if isinstance(returns, tuple) else (returns,):
        if not any(m.same(value, given) for given in held):
            raise TileLangError(
                f"`{kernel.name}` returns something that is neither a parameter nor a tensor that it makes",
                hint="make the result with `T.empty`, and write to it inside `T.Kernel`",
                location=kernel.location,
            )


def _positions(kernel: m.Kernel, given: Positions, option: str) -> list[int]:
    count = len(kernel.params)
    positions = [] if given is None else [given] if isinstance(given, int) else list(given)
    for position in positions:
        if position not in range(-count, count) or not isinstance(kernel.params[position], m.Buffer):
            raise TileLangError(
                f"`{option}` has {position!r}, which is not a tensor among the {count} parameters of `{kernel.name}`",
                location=kernel.location,
            )
    return [position % count for position in positions]
