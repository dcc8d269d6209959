"""`pl.jit`, and the kernels that it makes."""

from __future__ import annotations

import functools
import inspect
import numbers
import sys
import threading
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from npu_core import chips, device, plugins, settings
from npu_core import pipeline as core
from npu_core.errors import NpuError, PluginError
from npu_pypto.errors import LaunchArgumentError, SignatureError, TilingKeyError, UnsupportedFeatureError
from npu_pypto.runtime import build_folder
from npu_pypto.runtime.parameters import Parameter, parse_parameter
from npu_pypto.runtime.reporting import entry_point
from npu_pypto.runtime.specialisation import Build, translate
from npu_pypto.runtime.tiling_key import TilingKeySchema
from npu_pypto.tracing.kernel import Program
from npu_pypto.tracing.source import Source, visible_names
from npu_pypto.values import parameter_types, scalars
from npu_pypto.values.datatypes import DataType

_FAMILIES = {"a2": "Ascend910B", "a3": "Ascend910_93", "a5": "Ascend950"}
_MAX_BLOCKS = 65535


@dataclass(frozen=True)
class JitOptions:
    arch: str | None
    auto_mutex: bool
    name: str | None
    pipeline: object
    tiling_key: TilingKeySchema | None
    datatype: Mapping[str, str] | None
    sanitizer: bool


@dataclass(frozen=True)
class Variant:
    """What the brackets of a launch choose."""

    packed_key: int | None = None
    dtypes: tuple[tuple[str, DataType], ...] | None = None
    constants: tuple[tuple[str, Any], ...] = ()


@entry_point
def jit(
    target: Callable[..., Any] | None = None,
    *,
    arch: str | None = None,
    auto_mutex: bool = True,
    name: str | None = None,
    pipeline: object = None,
    tiling_key: type | None = None,
    datatype: Mapping[str, str] | None = None,
    compile_timeout: float | None = None,
    sanitizer: bool = False,
) -> Any:
    """Make a function a kernel, which is launched as `kernel[stream, block_dim](*args)` and built at first use.

    `arch` is "a2", "a3" or "a5"; by default the device's. `auto_mutex` locks the tiles of tile groups around
    each instruction. `name` names the build folder. `tiling_key` is a class of `TilingKeyField`s, and
    `datatype` maps parameters to the names under which the kernel sees their dtypes; each adds a dict to the
    brackets. `sanitizer` checks every access. `compile_timeout` is accepted, and has no effect on the simulator.
    """
    if arch is not None and str(arch).lower() not in (*_FAMILIES, "auto"):
        raise SignatureError(f"there is no arch {arch!r}", hint=f"use one of {', '.join(_FAMILIES)}, or leave it out")
    schema = None if tiling_key is None else TilingKeySchema(tiling_key)
    chosen = None if arch is None or arch.lower() == "auto" else arch.lower()
    options = JitOptions(chosen, auto_mutex, name, pipeline, schema, datatype, sanitizer)
    enclosing = dict(sys._getframe(2).f_locals)

    def decorate(function: Callable[..., Any]) -> Any:
        if isinstance(function, FunctionType) and _is_kernel(function):
            return Kernel(function, options, enclosing)
        return function

    return entry_point(decorate) if target is None else decorate(target)


def _is_kernel(function: FunctionType) -> bool:
    """Scripts also put `pl.jit` on host functions, which stay as they are."""

    def is_ours(annotation: object) -> bool:
        if isinstance(annotation, str):
            return any(mark in annotation for mark in ("Tensor[", "Ptr[", "DT_"))
        return isinstance(annotation, parameter_types.Tensor | parameter_types.Ptr | DataType)

    has_sections = not {"section_vector", "section_cube"}.isdisjoint(function.__code__.co_names)
    return has_sections or any(is_ours(kind) for name, kind in function.__annotations__.items() if name != "return")


class Kernel:
    """Launch it as `kernel[stream, block_dim, tiling_key, dtypes](*args)`, leaving out the dicts that it lacks."""

    def __init__(self, function: FunctionType, options: JitOptions, enclosing: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._options = function, options
        self._name = options.name or function.__name__
        self._signature = inspect.signature(function, follow_wrapped=False)
        # A kernel sees names as they were when it was defined, so a loop can define several from one text.
        visible = visible_names(function)
        self._captured = {name: visible[name] for name in _free_names(function.__code__) if name in visible}
        self._enclosing = enclosing
        self._parameters: dict[Variant, tuple[Parameter, ...]] = {}
        self._compiled_by_signature: dict[Hashable, Build] = {}
        self._building = threading.Lock()
        self._check_constant_names()

    @entry_point
    def __getitem__(self, brackets: Any) -> Callable[..., None]:
        parts = brackets if isinstance(brackets, tuple) else (None, brackets)
        if len(parts) != 2 + len(self._dicts):
            raise self._wrong_form()
        stream, block_dim, *dicts = parts
        if (
            isinstance(block_dim, bool)
            or not isinstance(block_dim, numbers.Integral)
            or not 0 < int(block_dim) <= _MAX_BLOCKS
        ):
            raise LaunchArgumentError(f"block_dim cannot be {block_dim!r}", hint=f"use 1 to {_MAX_BLOCKS} blocks")
        if stream is not None and not hasattr(stream, "synchronize"):
            raise LaunchArgumentError(f"{stream!r} is not a stream", hint="pass None for the current stream")
        return entry_point(functools.partial(self._launch, self._variant(dicts), int(block_dim)))

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if self._dicts:
            raise self._wrong_form()
        self._launch(Variant(), 1, *args, **kwargs)

    @property
    def _dicts(self) -> list[str]:
        return [name for name in ("tiling_key", "datatype") if getattr(self._options, name) is not None]

    def _wrong_form(self) -> NpuError:
        form = f"{self._function.__name__}[{', '.join(['stream', 'block_dim', *self._dicts])}](...)"
        kind = LaunchArgumentError if self._options.tiling_key is None else TilingKeyError
        return kind("this launch has the wrong number of entries in its brackets", hint=f"launch it as {form}")

    def _check_constant_names(self) -> None:
        options, parameters = self._options, self._signature.parameters
        datatype = {} if options.datatype is None else options.datatype
        if not isinstance(datatype, Mapping) or not all(
            key in parameters and str(name).isidentifier() for key, name in datatype.items()
        ):
            raise SignatureError(
                f"`datatype` cannot be {datatype!r}", hint='map parameters to new names, as in {"x": "io_dtype"}'
            )
        taken = set(parameters)
        for name in (*(options.tiling_key.fields if options.tiling_key else ()), *set(datatype.values())):
            if name in taken:
                raise SignatureError(
                    f"`{name}` names two things", hint="parameters, TilingKey fields and dtype names must all differ"
                )
            taken.add(name)

    def _variant(self, dicts: list[Any]) -> Variant:
        options, constants = self._options, {}
        packed = None
        if options.tiling_key is not None:
            packed = options.tiling_key.pack(dicts[0])
            constants = {name: int(dicts[0][name]) for name in options.tiling_key.fields}
        if options.datatype is None:
            return Variant(packed, None, tuple(constants.items()))
        given, named = dicts[-1], dict[str, DataType]()
        if not isinstance(given, Mapping) or given.keys() != options.datatype.keys():
            raise LaunchArgumentError(f"{given!r} does not give the dtypes", hint=f"name {', '.join(options.datatype)}")
        for parameter, name in options.datatype.items():
            dtype = given[parameter]
            if not isinstance(dtype, DataType) or named.setdefault(name, dtype) is not dtype:
                raise LaunchArgumentError(
                    f"the dtype of `{parameter}` cannot be {dtype!r}",
                    hint=f"use a pl.DT_* constant, the same for all parameters that share `{name}`",
                )
        return Variant(packed, tuple(named.items()), (*constants.items(), *named.items()))

    def _launch(self, variant: Variant, block_dim: int, /, *args: Any, **kwargs: Any) -> None:
        if variant not in self._parameters:
            self._parameters[variant] = self._parse_parameters(variant)
        parameters = self._parameters[variant]
        if kwargs or len(args) != len(parameters):
            args = self._arrange(args, kwargs)
        statics = tuple(parameter.check(value) for parameter, value in zip(parameters, args, strict=True))
        options = core.Options(chip=self._chip())
        key = variant, statics, options.chip, options.target, options.mode
        if key not in self._compiled_by_signature:
            with self._building:
                if key not in self._compiled_by_signature:
                    self._compiled_by_signature[key] = self._build(
                        variant, statics if any(statics) else None, args, options.chip
                    )
        self._compiled_by_signature[key].launch(args, block_dim)

    def _arrange(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            hint = f"the parameters are {', '.join(self._signature.parameters)}"
            raise LaunchArgumentError(f"{self._function.__name__}(): {error}", hint=hint) from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _parse_parameters(self, variant: Variant) -> tuple[Parameter, ...]:
        source = Source.of(self._function)
        names = ChainMap(dict(variant.constants), dict(self._enclosing), dict(visible_names(self._function)))
        listed, parameters = source.tree.args, []
        for extra in filter(None, (listed.vararg, listed.kwarg)):
            hint = "name and annotate each parameter"
            raise SignatureError(
                "a kernel cannot take `*` or `**` parameters", hint=hint, location=source.locate(extra)
            )
        for position, node in enumerate((*listed.posonlyargs, *listed.args, *listed.kwonlyargs)):
            annotation = self._function.__annotations__.get(node.arg)
            try:
                if isinstance(annotation, str):
                    annotation = scalars.in_python(eval, annotation, {}, names)
                parameters.append(parse_parameter(node.arg, position, source.locate(node), annotation))
            except NpuError as error:
                error.at(source.locate(node))
                raise
        return tuple(parameters)

    def _chip(self) -> chips.Chip:
        chip, arch = chips.current_chip(), self._options.arch
        if arch is None or (wanted := chips.find_chip(_FAMILIES[arch])).arch is chip.arch:
            return chip
        if settings.SOC.is_set():
            raise SignatureError(
                f"the kernel is for arch {arch!r}, but the chip is an {chip.name}",
                hint=f"leave `arch` out, or run with --soc {_FAMILIES[arch]}",
            )
        return wanted

    def _build(self, variant: Variant, statics: object, args: tuple[Any, ...], chip: chips.Chip) -> Build:
        device.ensure_device()
        options, source = self._options, Source.of(self._function)
        if options.pipeline is not None:
            raise UnsupportedFeatureError(
                "pl.jit(pipeline=...) is not supported: this front end has no automatic pipeline",
                hint="order the stages yourself, with pl.system.set_cross_core and wait_cross_core",
                location=source.locate(source.tree),
            )
        folder = build_folder.folder_for(
            self._name, options.arch or chip.arch, statics, variant.dtypes, variant.packed_key
        )
        extras = {"build_folder": str(folder)}
        if options.sanitizer:
            _require_sanitizer()
            extras["sanitize"] = "1"
        names = ChainMap(self._captured, dict(visible_names(self._function)))
        program = Program(source, names, dict(variant.constants), chip, options.auto_mutex)
        parameters = self._parameters[variant]
        return Build(translate(self._name, program, parameters, args), parameters, core.Options(chip, extras=extras))


def _free_names(code: Any) -> set[str]:
    inner = (_free_names(constant) for constant in code.co_consts if inspect.iscode(constant))
    return {*code.co_names, *code.co_freevars}.union(*inner)


def _require_sanitizer() -> None:
    if not any(name.startswith("npu-debug ") for name in plugins.manager().distributions.values()):
        raise PluginError("pl.jit(sanitizer=True) needs the debug plugin", hint="install npu-toolkit[debug]")
