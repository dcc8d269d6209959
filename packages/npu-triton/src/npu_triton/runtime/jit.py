"""`triton.jit`, and the kernels that it makes."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Collection, Hashable
from types import FunctionType
from typing import Any

import torch

from npu_core import pipeline
from npu_core.diagnostics import Location
from npu_core.errors import NpuError
from npu_core.tracing.dynamo import untraced
from npu_core.tracing.keys import RecentTable
from npu_core.tracing.outer import OuterReads
from npu_core.tracing.source import imported_lines
from npu_triton.compiler.functions import JITCallable
from npu_triton.errors import BadLaunchError
from npu_triton.runtime import graphs
from npu_triton.runtime.arguments import KernelParam
from npu_triton.runtime.compiled import CompiledKernel
from npu_triton.runtime.options import LAUNCH_KEYWORDS, compile_options


class KernelInterface:
    """What is launched as `kernel[grid](*args)`."""

    arg_names: list[str]

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: self.run(*args, grid=grid, warmup=False, **kwargs)

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> Any:
        """Build the kernel for these arguments, and do not launch it."""
        return self.run(*args, grid=grid, warmup=True, **kwargs)


class JITFunction(JITCallable, KernelInterface):
    def __init__(
        self, fn: FunctionType, do_not_specialize: Collection[int | str] = (), debug: bool | None = None
    ) -> None:
        super().__init__(fn)
        self.signature, self.debug = inspect.signature(fn, follow_wrapped=False), debug
        self.params = [KernelParam.of(*one, do_not_specialize) for one in enumerate(self.signature.parameters.values())]
        self.arg_names = [param.name for param in self.params]
        self.constexprs = [param.num for param in self.params if param.is_constexpr]
        self.run_time_names = [param.name for param in self.params if not param.is_constexpr]
        self._defaults = {param.name: param.default for param in self.params if param.has_default}
        self._builds: RecentTable[Hashable, CompiledKernel] = RecentTable()
        self._outer: OuterReads | None = None
        self._building = threading.Lock()

    @property
    def location(self) -> Location:
        code = self.fn.__code__
        return Location(
            code.co_filename, code.co_firstlineno, None, code.co_name, lines=imported_lines(code.co_filename)
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = self.fn.__name__
        message = f"`{name}` has @triton.jit, so only a kernel can call it"
        raise BadLaunchError(message, hint=f"launch it as {name}[grid](...)", location=self.location)

    def __repr__(self) -> str:
        return f"JITFunction({self.fn.__module__}:{self.fn.__qualname__})"

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> CompiledKernel | None:
        if torch.compiler.is_dynamo_compiling() and not warmup and len(args) <= len(self.arg_names):
            named = self._defaults | dict(zip(self.arg_names, args, strict=False)) | kwargs
            if graphs.record(self, grid(named) if callable(grid) else grid, named, self.run_time_names):
                return None
        return self._run(args, kwargs, grid, warmup)

    @untraced
    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, warmup: bool) -> CompiledKernel:
        passed: list[Any] = []
        try:
            named = self._named(args, kwargs)
            kinds = tuple([param.read(named[param.name], passed) for param in self.params])
        except NpuError as error:
            raise error.at(self.location) from None
        if self._outer is not None and self._outer.changed() is not None:
            self._builds, self._outer = RecentTable(), None
        options = compile_options(kwargs, self.debug)
        if (kernel := self._builds.find(key := (kinds, options, pipeline.settings_key()))) is None:
            with self._building:
                self._outer = self._outer or OuterReads(self.fn)
                named_kinds = dict(zip(self.arg_names, kinds, strict=True))
                kernel = self._builds.find(key) or self._builds.add(key, CompiledKernel(self.fn, named_kinds, options))
        if not warmup:
            kernel.launch(grid(named) if callable(grid) else grid, passed)
        return kernel

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Each parameter's argument, and the launch's own keywords."""
        positional = dict(zip(self.arg_names, args, strict=False))
        named = self._defaults | positional | kwargs
        unknown = kwargs.keys() - self.signature.parameters.keys() - LAUNCH_KEYWORDS
        is_complete = named.keys() >= self.signature.parameters.keys()
        if unknown or not is_complete or len(args) > len(positional) or not positional.keys().isdisjoint(kwargs):
            try:
                self.signature.bind(
                    *args, **{name: kwargs[name] for name in kwargs if name in unknown or name in self.arg_names}
                )
            except TypeError as error:
                hint = f"the parameters are {', '.join(self.arg_names)}"
                raise BadLaunchError(f"{self.fn.__name__}(): {error}", hint=hint) from None
        return named


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    version: object = None,
    repr: object = None,
    launch_metadata: object = None,
    do_not_specialize: Collection[int | str] | None = None,
    do_not_specialize_on_alignment: object = None,
    debug: bool | None = None,
    noinline: bool | None = None,
) -> Any:
    """Make a function a kernel. An integer argument of 1 is compiled in, unless `do_not_specialize` names it."""
    if fn is None:
        return functools.partial(jit, do_not_specialize=do_not_specialize, debug=debug)
    if not isinstance(fn, FunctionType):
        hint = "put @triton.jit right above the `def`, below the other decorators"
        raise BadLaunchError(f"triton.jit takes a function, not {fn!r}", hint=hint)
    return JITFunction(fn, do_not_specialize or (), debug)
