"""How to call a kernel, as far as its file and `--arg` tell without running anything."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from npu_core.errors import NpuError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.host import Build, SourceFile, load
from npu_tilelang_migrate.migrate.read.calling import is_plain
from npu_tilelang_migrate.migrate.read.interface import written_by
from npu_tilelang_migrate.migrate.read.site import Site, gpu_kernels, title
from npu_tilelang_migrate.reader.source import last_name, written_defaults

FREE_SIZES = (128, 96, 64, 32, 16)
"""For sizes that only a call's tensors give."""


class MissingValue(Exception):
    """A value is needed that nothing gives. The message names it."""


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    dtype: m.DType
    is_written: bool = False


@dataclass(frozen=True)
class Signature:
    entry: str
    calls: list[dict[str, Any]]
    """The arguments of each factory, outermost first, or the compile-time ones of a kernel in the eager style."""
    parameters: list[Parameter | m.Var]
    """What a call of the kernel passes."""
    is_eager: bool
    is_jitted: bool
    returns: bool

    @property
    def tensors(self) -> list[Parameter]:
        return [param for param in self.parameters if isinstance(param, Parameter)]

    @property
    def scalars(self) -> list[m.Var]:
        return [param for param in self.parameters if isinstance(param, m.Var)]


def signature_of(file: SourceFile, line: int, given: Mapping[str, Any]) -> Signature:
    """The signature of the kernel that is defined at a line. Raises `MissingValue` if the file lacks a value."""
    missing = MissingValue("these arguments do not build it")
    for builds in gpu_kernels(load(file, given)):
        for build in builds if builds[0].source.node.lineno == line else ():
            try:
                return _signature(file, build, given)
            except MissingValue as error:
                missing = error
    raise missing


def _signature(file: SourceFile, build: Build, given: Mapping[str, Any]) -> Signature:
    site = Site.of(file, (build,), given)
    sizes: dict[str, int] = {}

    def chosen(name: str) -> int:
        return sizes.setdefault(
            name, given[name] if type(given.get(name)) is int else FREE_SIZES[len(sizes) % len(FREE_SIZES)]
        )

    if site.eager is None:
        # An outer factory may have returned by the time that an inner one is called.
        outer = {name: site.examples[0].value(name) for one in build.factories for name in _parameters(one)}
        values = outer | {name: given[name] for name in outer if name in given} | dict(build.arguments)
        calls = [{name: values[name] for name in _parameters(one)} for one in build.factories]
    else:
        calls = [{name: build.arguments[name] for name in site.eager.settings}]
        known = {key: site.examples[0].value(name) for name, key in site.eager.constants.items()}
        sizes |= {key: value for key, value in known.items() if type(value) is int and key not in given}
        build = Build(build.source, build.factories, calls[0], True, {key: chosen(key) for key in known}, build.options)
    unknown = [name for call in calls for name, value in call.items() if not is_plain(value)]
    # Defaults stand in where the file passes what cannot be worked out.
    defaults = {
        name: site.examples[0].value(ast.unparse(value))
        for function in (*build.factories, build.source.node)
        for name, value in written_defaults(function.args).items()
        if name in unknown
    }
    if defaults and all(map(is_plain, defaults.values())) and defaults.keys().isdisjoint(given):
        return signature_of(file, build.source.node.lineno, {**given, **defaults})
    if unknown:
        raise MissingValue(f"the file gives no value for {', '.join(unknown)}")
    sizes |= {name: value for call in calls for name, value in call.items() if type(value) is int}
    try:
        kernel = build.read(on_error=lambda *_: None)
    except NpuError as error:
        raise MissingValue(error.diagnostic.message) from None
    written, parameters = written_by(kernel.body), list[Parameter | m.Var]()
    for param in build.inputs(kernel):
        if isinstance(param, m.Var):
            parameters.append(param)
        else:
            shape = tuple(_size(size, chosen) for size in param.shape)
            parameters.append(Parameter(param.name, shape, param.dtype, param in written))
    decorators = [one for node in (*build.factories, build.source.node) for one in node.decorator_list]
    is_jitted = build.is_eager or any(one is build.compiled_at or last_name(one) == "jit" for one in decorators)
    returns = bool(build.out_idx or kernel.returns is not None)
    return Signature(title(build), calls, parameters, build.is_eager, is_jitted, returns)


def _parameters(factory: ast.FunctionDef) -> list[str]:
    return [argument.arg for argument in (*factory.args.args, *factory.args.kwonlyargs)]


def _size(size: m.Scalar, chosen: Callable[[str], int]) -> int:
    if isinstance(size, m.Op):
        args = [_size(arg, chosen) for arg in size.args]
        return args[0] if size.op == "cast" else int(m.apply(size.op, *args))
    if isinstance(size, m.Var):
        return _size(size.value, chosen) if size.value is not None else chosen(size.name)
    if (known := m.static(size)) is None:
        raise MissingValue(f"the file gives no value for {size}")
    return known
