"""`pl.jit`, and the kernels that it makes."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from types import FunctionType, MethodType
from typing import Any

import torch

from npu_core import chips, device, ir, plugins, settings
from npu_core import pipeline as core
from npu_core.base.extras import missing
from npu_core.tracing import marks
from npu_core.tracing.dynamo import untraced
from npu_core.tracing.functions import visible_names
from npu_core.tracing.keys import RecentTable
from npu_core.tracing.outer import warn_of_rebuild
from npu_core.tracing.source import definition_of
from npu_core.tracing.texts import keep_function
from npu_pypto.errors import LaunchArgumentError, ParserSyntaxError, SignatureError
from npu_pypto.pipeline.names import PipelineConfig
from npu_pypto.pipeline.translation import pipelined
from npu_pypto.reporting import Warnings, entry_point
from npu_pypto.runtime import build_folder
from npu_pypto.runtime.brackets import Brackets, Variant
from npu_pypto.runtime.outer_names import OuterNames
from npu_pypto.runtime.parameters import Parameter
from npu_pypto.runtime.signature import is_kernel, parse_parameters
from npu_pypto.runtime.specialisation import Build, Translation, translate
from npu_pypto.runtime.tiling_key import TilingKeySchema
from npu_pypto.tracing.kernel import Program
from npu_pypto.tracing.language import PyPTO

_FAMILIES = {"a2": "Ascend910B", "a3": "Ascend910_93", "a5": "Ascend950"}
_FLAG_ARGUMENTS = "(set_pipe=pl.PipeType.{0}, wait_pipe=pl.PipeType.{1}, event_id=id)"
_SPELLINGS = {
    "spelling.set_flag": "pl.system.sync_src" + _FLAG_ARGUMENTS,
    "spelling.wait_flag": "pl.system.sync_dst" + _FLAG_ARGUMENTS,
    "spelling.barrier": "pl.system.bar_{lower[0]}()",
    "spelling.memory_barrier": "vf.mem_bar()",
    **{
        f"spelling.{name}": f"pl.system.{name}"
        for name in ("mutex_lock", "set_cross_core", "wait_cross_core", "sync_all", "dcci")
    },
}
"""How the sanitizer's hints write these instructions."""


@dataclass(frozen=True)
class JitOptions:
    arch: str | None
    auto_mutex: bool
    name: str | None
    pipeline: PipelineConfig | None
    tiling_key: TilingKeySchema | None
    datatype: Mapping[str, str] | None
    sanitizer: bool


@entry_point
def jit(
    target: Callable[..., Any] | None = None,
    *,
    arch: str | None = None,
    auto_mutex: bool = True,
    name: str | None = None,
    pipeline: PipelineConfig | None = None,
    tiling_key: type | None = None,
    datatype: Mapping[str, str] | None = None,
    compile_timeout: float | None = None,
    sanitizer: bool = False,
) -> Any:
    """Make a function a kernel, which is launched as `kernel[stream, block_dim](*args)` and built at first use.

    `arch` is "a2", "a3" or "a5"; by default the device's. `auto_mutex` locks the tiles of tile groups around
    each instruction. `name` names the build folder. `tiling_key` is a class of `TilingKeyField`s, and
    `datatype` maps parameters to the names under which the kernel sees their dtypes; each adds a dict to the
    brackets. `pipeline` overlaps the kernel's stages.
    `sanitizer` checks every access. `compile_timeout` is accepted, and has no effect on the simulator.
    """
    if arch is not None and str(arch).lower() not in (*_FAMILIES, "auto"):
        raise SignatureError(f"there is no arch {arch!r}", hint=f"use one of {', '.join(_FAMILIES)}, or leave it out")
    if pipeline is not None and not isinstance(pipeline, PipelineConfig):
        raise SignatureError(f"`pipeline` cannot be {pipeline!r}", hint="give a pl.pipeline.PipelineConfig")
    if not isinstance(name, str | None):
        raise SignatureError(f"`name` cannot be {name!r}", hint="give a string, or leave it out")
    if target is not None and not callable(target):
        raise SignatureError(f"pl.jit takes a function, not {target!r}", hint='name its options, as in arch="a5"')
    schema = None if tiling_key is None else TilingKeySchema(tiling_key)
    chosen = None if arch is None or arch.lower() == "auto" else arch.lower()
    options = JitOptions(chosen, auto_mutex, name, pipeline, schema, datatype, sanitizer)
    # Annotations that are left as text can name locals of the function that defines the kernel.
    enclosing = dict(sys._getframe(2).f_locals)

    def decorate(function: Callable[..., Any]) -> Any:
        if not isinstance(function, FunctionType):
            return function
        return (Kernel if is_kernel(function) else _KernelOrHostFunction)(function, options, enclosing)

    return entry_point(decorate) if target is None else decorate(target)


class Kernel:
    """Launch it as `kernel[stream, block_dim, tiling_key, dtypes](*args)`, leaving out the dicts that it lacks."""

    def __init__(self, function: FunctionType, options: JitOptions, enclosing: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._options = function, options
        self._name = options.name or function.__name__
        self._code, self._signature = function.__code__, inspect.signature(function, follow_wrapped=False)
        keep_function(function)
        self._outer = OuterNames(function)
        texts = " ".join(kind for kind in function.__annotations__.values() if isinstance(kind, str))
        self._enclosing = {name: enclosing[name] for name in re.findall(r"\w+", texts) if name in enclosing}
        self._parameters: dict[Variant, tuple[Parameter, ...]] = {}
        # Huawei's own tests count and clear the builds through these two names.
        self._kernel_def_by_static_signature: RecentTable[Hashable, Translation] = RecentTable()
        self._compiled_by_signature: RecentTable[Hashable, Build] = RecentTable()
        self._outdated: tuple[str, dict[Hashable, Translation]] = "", {}
        """The outer name that changed last, and the translations from before."""
        self._has_warned = False
        self._warnings = Warnings()
        self._building = threading.Lock()
        self._brackets = Brackets(function.__name__, self._signature.parameters, options.tiling_key, options.datatype)

    @entry_point
    def __getitem__(self, brackets: Any) -> Callable[..., None]:
        return entry_point(functools.partial(self._launch, *self._brackets.read(brackets)))

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        self._launch(*self._brackets.read(1), *args, **kwargs)

    @untraced
    def _launch(self, variant: Variant, stream: Any, block_dim: int, /, *args: Any, **kwargs: Any) -> None:
        if (changed := self._outer.take_change()) is not None:
            self._forget_builds(changed)
        if (parameters := self._parameters.get(variant)) is None:
            names = {**visible_names(self._function), **self._enclosing, **dict(variant.constants)}
            source = definition_of(self._function, ParserSyntaxError)
            parameters = self._parameters[variant] = parse_parameters(source, names)
        if kwargs or len(args) != len(parameters):
            args = self._arrange(args, kwargs)
        statics = tuple(parameter.check(value) for parameter, value in zip(parameters, args, strict=True))
        key, builds = (variant, statics, core.settings_key()), self._compiled_by_signature
        if (build := builds.find(key)) is None:
            with self._building:
                build = builds.find(key) or builds.add(
                    key, self._build(variant, statics if any(statics) else None, args)
                )
        if stream is None:
            build.launch(args, block_dim)
            return
        # Every target launches on the current stream of the tensors' device.
        _require_device_of(stream, args)
        with torch.npu.stream(stream):  # type: ignore[attr-defined]
            build.launch(args, block_dim)

    def _forget_builds(self, changed: str) -> None:
        with self._building:
            self._outdated = changed, dict(self._kernel_def_by_static_signature)
            self._kernel_def_by_static_signature.clear()
            self._compiled_by_signature.clear()
            if self._function.__code__ is not self._code:  # A reloader has replaced the kernel's own code.
                self._code, self._parameters = self._function.__code__, {}
                self._signature = inspect.signature(self._function, follow_wrapped=False)

    def _arrange(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            hint = f"the parameters are {', '.join(self._signature.parameters)}"
            raise LaunchArgumentError(f"{self._function.__name__}(): {error}", hint=hint) from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _chip(self) -> chips.Chip:
        chip, arch = chips.current_chip(), self._options.arch
        if arch is None or (wanted := chips.find_chip(_FAMILIES[arch])).arch is chip.arch:
            return chip
        if settings.SOC.is_decided():
            raise SignatureError(
                f"the kernel is for arch {arch!r}, but the chip is an {chip.name}",
                hint=f"leave `arch` out, or run with --soc {_FAMILIES[arch]}",
            )
        return wanted

    def _build(self, variant: Variant, statics: object, args: tuple[Any, ...]) -> Build:
        device.ensure_device()
        options, chip = self._options, self._chip()
        folder = build_folder.folder_for(
            self._name, options.arch or chip.arch, statics, variant.dtypes, variant.packed_key
        )
        extras = {"build_folder": str(folder), **_SPELLINGS}
        if options.sanitizer:
            _require_sanitizer()
            extras["sanitize"] = "1"
        # All targets and modes build from one translation, so they cannot disagree about what the kernel means.
        for_debugger = marks.marking_key(self._function, PyPTO.libraries)
        key, translations = (variant, statics, chip, for_debugger), self._kernel_def_by_static_signature
        if (translation := translations.find(key)) is None:
            translation = translations.add(key, self._translate(variant, args, chip))
            self._warn_if_outdated(key, translation)
        return Build(translation, self._parameters[variant], core.Options(chip, extras=extras), self._warnings)

    def _translate(self, variant: Variant, args: tuple[Any, ...], chip: chips.Chip) -> Translation:
        options, source, outer = self._options, definition_of(self._function, ParserSyntaxError), self._outer
        reads = outer.watch()
        program = Program(source, outer.values(), dict(variant.constants), chip, options.auto_mutex, outer.kept_globals)
        run = functools.partial(translate, self._name, parameters=self._parameters[variant], args=args)
        listing = None
        if options.pipeline:
            program, listing = pipelined(program, options.pipeline, lambda serial: run(serial).kernel)
        translation = replace(run(program), listing=listing)
        reads.ignore_own_changes()
        return translation

    def _warn_if_outdated(self, key: Hashable, translation: Translation) -> None:
        changed, earlier = self._outdated
        if key in earlier and not self._has_warned:
            before, now = (ir.to_text(each.kernel, locations=False) for each in (earlier.pop(key), translation))
            if before != now:
                self._has_warned = True
                warn_of_rebuild(self._name, changed, translation.kernel.location, "Huawei's PyPTO Pro")


class _KernelOrHostFunction(Kernel):
    """A function that shows no sign of being a kernel. A plain call runs it on the host, and brackets launch it."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self._function, instance)


def _require_device_of(stream: Any, args: tuple[Any, ...]) -> None:
    for value in args:
        if isinstance(value, torch.Tensor) and value.device.type == "npu" and value.device != stream.device:
            message = f"the stream is one of {stream.device}, but a tensor is on {value.device}"
            raise LaunchArgumentError(message, hint="pass a stream of the tensors' device, or None for its current one")


def _require_sanitizer() -> None:
    if not any(name.startswith("npu-debug ") for name in plugins.manager().distributions.values()):
        raise missing("pl.jit(sanitizer=True)", "debug")
