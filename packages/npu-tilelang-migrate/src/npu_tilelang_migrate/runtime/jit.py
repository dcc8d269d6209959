"""`tilelang.jit` and `tilelang.compile`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch

from npu_core import pipeline
from npu_core.tracing.dynamo import untraced
from npu_core.tracing.keys import NoKeyError, RecentTable, is_known_by_identity, value_key
from npu_core.tracing.outer import OuterReads, warn_of_rebuild
from npu_tilelang_migrate import dialects
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.lowering import CompileRequest
from npu_tilelang_migrate.errors import DialectError, TileLangError, as_diagnosed
from npu_tilelang_migrate.reader.constructs import TensorArgument
from npu_tilelang_migrate.reader.kernel import read
from npu_tilelang_migrate.reader.source import PrimFunc, Source, source_of
from npu_tilelang_migrate.runtime import caching
from npu_tilelang_migrate.runtime.compiled import JITKernel, Positions
from npu_tilelang_migrate.settings import ASCEND_MODE


@untraced
def compile(func: PrimFunc, out_idx: Positions = None, **options: Any) -> JITKernel:
    """Build a `T.prim_func`. Options that only steer TileLang's own back ends are accepted and have no effect."""
    if not isinstance(func, PrimFunc):
        raise TileLangError(f"a `T.prim_func` is needed, not {type(func).__name__}", hint="return it from the factory")
    # TileLang reads a kernel when it is defined. Here that waits until now, when its dialect is known.
    if (changed := func.reads.changed()) is not None:
        raise TileLangError(
            f"`{changed}` has changed since the kernel `{func.source.node.name}` was defined",
            hint="compile the kernel before the change, or read the value into a variable above its `T.prim_func`",
            location=func.source.location,
        )
    try:
        return _build(func.source, None, out_idx, **options)
    finally:
        func.reads.ignore_own_changes()


def _build(
    source: Source,
    arguments: Mapping[str, Any] | None,
    out_idx: Positions = None,
    workspace_idx: Positions = None,
    target: Any = "auto",
    pass_configs: Mapping[Any, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
    **_: Any,
) -> JITKernel:
    dialect = dialects.recognise(source, target)
    if arguments is not None and dialect != "gpu":
        hint = "put the launch into a `T.prim_func`, and return that"
        raise DialectError("only the GPU dialect has the eager style", hint=hint, location=source.location)
    kernel = read(source, dialect, arguments, constants)
    configs = {str(key): value for key, value in (pass_configs or {}).items()}
    mode = ASCEND_MODE.get() if dialect == "npuir" else None
    try:
        return JITKernel(kernel, CompileRequest(str(target), configs, mode), out_idx, workspace_idx)
    except RecursionError as cause:  # The passes follow chains of variables, which no limit of the reader bounds.
        raise as_diagnosed(cause).at(kernel.location) from None


def jit(func: Any = None, **options: Any) -> Any:
    """Decorate a factory that returns a `T.prim_func`, or a kernel in the eager style."""
    if func is None:
        return functools.partial(jit, **options)
    return compile(func, **options) if isinstance(func, PrimFunc) else Jitted(func, options)


class Jitted:
    """A decorated function. It builds one kernel for each set of compile-time arguments."""

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self.func, self.options = function, options
        self.target = options.get("target", "auto")
        self.__jit_impl__ = self
        self.signature = inspect.signature(function)
        is_def = inspect.isfunction(function) and function.__name__ != "<lambda>"
        self._source = source_of(function) if is_def else None
        self.is_eager = self._source is not None and any(self._source.launches())
        self._kernels: RecentTable[Hashable, tuple[JITKernel, OuterReads]] = RecentTable()
        self._has_warned = False

    @property
    def is_for_npu(self) -> bool:
        return self._source is not None and dialects.recognise(self._source, self.target, nested=True) != "gpu"

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        return self if owner is None else functools.partial(self, owner)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        kernel = self.compile(*args, **kwargs)
        if not self.is_eager:
            return kernel
        bound = self.signature.bind(*args, **{key: kwargs[key] for key in kwargs.keys() & self.signature.parameters})
        bound.apply_defaults()
        return kernel(*(bound.arguments[param.name] for param in kernel.model.params))

    @untraced
    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel for these arguments. In the eager style, keywords may give the values of `T.const`."""
        constants = {}
        if self.is_eager:
            constants = {name: kwargs.pop(name) for name in kwargs.keys() - self.signature.parameters.keys()}
        bound = (self.signature.bind_partial if self.is_eager else self.signature.bind)(*args, **kwargs)
        arguments = dict(bound.arguments)
        if self.is_eager:
            arguments = {name: self._as_argument(name, value) for name, value in arguments.items()}
        try:
            given = value_key((*arguments, *arguments.values(), *sorted(constants.items())))
            key: Hashable = given, ASCEND_MODE.text(), pipeline.settings_key(), caching.epoch()
        except NoKeyError:
            key = None
        earlier, changed = None, None
        if (found := self._kernels.find(key)) is not None:
            earlier, reads = found
            if (changed := reads.changed()) is None:
                return earlier
        reads = OuterReads(None) if key is None else _reads_of(self.func, arguments)
        if self._source is not None and self.is_eager:
            kernel = _build(self._source.refreshed(), arguments, constants=constants, **self.options)
        else:
            kernel = compile(self.func(*args, **kwargs), **self.options)
        reads.ignore_own_changes()
        if earlier and changed and not self._has_warned and earlier.get_kernel_source() != kernel.get_kernel_source():
            self._has_warned = True
            warn_of_rebuild(kernel.model.name, changed, kernel.model.location, "TileLang")
        if key is not None:
            self._kernels.add(key, (kernel, reads))
        return kernel

    def _as_argument(self, name: str, value: Any) -> Any:
        """As much of an argument as can shape a kernel in the eager style."""
        annotation = self.signature.parameters[name].annotation
        if isinstance(annotation, m.DType) and value is not None:
            return annotation
        if isinstance(value, torch.Tensor):
            return TensorArgument(tuple(value.shape), m.DType(value.dtype), value.stride())
        return value

    def get_tir(self, *args: Any, **kwargs: Any) -> Any:
        return self.compile(*args, **kwargs).model if self.is_eager else self.func(*args, **kwargs)

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).get_kernel_source()


def _reads_of(function: Callable[..., Any], arguments: Mapping[str, Any]) -> OuterReads:
    """Of an argument that is compared by value, only the classes and the other objects in its key are watched."""
    objects = {name: value for name, value in arguments.items() if is_known_by_identity(value)}
    keys = {name: value_key(value) for name, value in arguments.items() if name not in objects}
    return OuterReads(function, objects, others=keys)
