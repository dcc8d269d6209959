"""`tilelang.autotuner`. The core chooses among the configurations, but `autotune` gives a GPU kernel its first."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any, Self

from npu_core import autotuning, pipeline
from npu_core.diagnostics import Location
from npu_core.errors import LaunchError
from npu_core.tracing.keys import NoKeyError, RecentTable, value_key
from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.runtime.compiled import JITKernel
from npu_tilelang_migrate.runtime.jit import Jitted
from npu_tilelang_migrate.runtime.parameters import KernelParam
from npu_tilelang_migrate.runtime.profiler import Profiler, TensorSupplyType

__all__ = ["AutoTuner", "autotune", "set_autotune_inputs"]

Config = dict[str, Any]
Configs = Sequence[Mapping[str, Any]] | Callable[..., Sequence[Mapping[str, Any]]]

_given_inputs: ContextVar[Sequence[Any] | None] = ContextVar("autotune_inputs", default=None)


class Tuned:
    """A kernel with the configuration that it was built for."""

    def __init__(self, kernel: JITKernel, config: Mapping[str, Any], ref_prog: Callable[..., Any] | None) -> None:
        self.kernel, self.config, self._ref_prog = kernel, dict(config), ref_prog

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.kernel(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.kernel, name)

    def get_tuner_result(self) -> dict[str, Any]:
        return {"latency": self.latency, "config": self.config, "ref_latency": self.ref_latency}

    @functools.cached_property
    def latency(self) -> Any:
        return Profiler(self.kernel).do_bench()

    @functools.cached_property
    def ref_latency(self) -> Any:
        return self._ref_prog and Profiler(self.kernel).do_bench(self._ref_prog)


@dataclass(frozen=True)
class _Benchmark:
    """The options that say on which inputs a configuration is tried, and how its result is checked."""

    supply_type: TensorSupplyType = TensorSupplyType.Auto
    supply_prog: Callable[..., Any] | None = None
    ref_prog: Callable[..., Any] | None = None
    manual_check_prog: Callable[..., Any] | None = None
    skip_check: bool = False
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> Self:
        return cls(**{field.name: options[field.name] for field in fields(cls) if field.name in options})

    def run(self, kernel: JITKernel, config: Config) -> None:
        profiler = Profiler(kernel, self.supply_type)
        if (inputs := self._inputs(profiler, config)) is None:
            return
        if self.ref_prog is None or self.skip_check:
            kernel(*inputs)
        elif self.manual_check_prog is not None:
            profiler.manual_assert_close(self.ref_prog, inputs, manual_check_prog=self.manual_check_prog)
        else:
            try:
                profiler.assert_allclose(self.ref_prog, inputs, self.atol, self.rtol, self.max_mismatched_ratio)
            except AssertionError as mismatch:
                raise AssertionError(f"the result is not that of `ref_prog`: {mismatch}") from None

    def _inputs(self, profiler: Profiler, config: Config) -> Sequence[Any] | None:
        if (given := _given_inputs.get()) is not None:
            return given
        if self.supply_prog is not None:
            extra = {"config": config} if "config" in inspect.signature(self.supply_prog).parameters else {}
            return list(self.supply_prog([KernelParam.of(param) for param in profiler.func.inputs], **extra))
        try:
            return profiler._get_inputs()
        except LaunchError:  # Symbolic sizes and scalars cannot be made up. The script's own launches have them.
            return None


def _listed(configs: Configs, /, *args: Any, **kwargs: Any) -> list[Config]:
    found: Iterable[Mapping[str, Any]] = configs(*args, **kwargs) if callable(configs) else configs
    if listed := [{name: value for name, value in config.items() if name != "pass_configs"} for config in found]:
        return listed
    raise TileLangError("the autotuner was given no configuration")


def _choose(
    function: Callable[..., Any],
    key: str,
    configs: list[Config],
    build: Callable[..., JITKernel],
    benchmark: _Benchmark,
) -> Config:
    code = getattr(inspect.unwrap(function), "__code__", None)
    search = autotuning.Search(
        function=getattr(function, "__name__", "kernel"),
        location=Location(code.co_filename, code.co_firstlineno) if code else None,
        key=key,
        configs=configs,
        build=lambda index: build(**configs[index]),
        benchmark=lambda index: benchmark.run(build(**configs[index]), configs[index]),
    )
    return configs[autotuning.choose(search)]


class Autotuned:
    """A jitted function whose missing arguments come from one of the configurations."""

    def __init__(self, function: Jitted, configs: Configs, benchmark: _Benchmark) -> None:
        if not isinstance(function, Jitted):
            raise TileLangError("`autotune` needs a jitted function", hint="put `@tilelang.jit` below it")
        functools.update_wrapper(self, function.func)
        self.jit_impl, self._configs, self._benchmark = function, configs, benchmark
        self._chosen: RecentTable[Hashable, Config] = RecentTable()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.jit_impl.is_eager:
            return self.jit_impl(*args, **self._config(args, kwargs), **kwargs)
        return self.compile(*args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> Tuned:
        config = self._config(args, kwargs)
        return Tuned(self.jit_impl.compile(*args, **config, **kwargs), config, self._benchmark.ref_prog)

    def _config(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        parameters = self.jit_impl.signature.parameters
        given = {*list(parameters)[: len(args)], *kwargs}
        if self.jit_impl.is_for_npu:  # There, a function of configurations takes the arguments packed.
            configs = _listed(self._configs, tuple(args), tuple(sorted(kwargs.items())))
        else:
            configs = _listed(self._configs, *args, **kwargs)
        if given.isdisjoint(configs[0]):
            return self._search(configs, args, kwargs) if self.jit_impl.is_for_npu else configs[0]
        # A caller who chooses one tunable value has switched tuning off, and the others keep their defaults.
        required = {name for name, parameter in parameters.items() if parameter.default is inspect.Parameter.empty}
        return {name: value for name, value in configs[0].items() if name in required - given}

    def _search(self, configs: list[Config], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
        arguments = self.jit_impl.signature.bind_partial(*args, **kwargs).arguments
        try:
            key: Hashable = value_key((arguments, configs)), pipeline.settings_key()
        except NoKeyError:
            key = None
        if (config := self._chosen.find(key)) is None:
            text = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
            build = functools.partial(self.jit_impl.compile, *args, **kwargs)
            config = _choose(self.jit_impl.func, text, configs, build, self._benchmark)
            if key is not None:
                self._chosen.add(key, config)
        return config


def autotune(*, configs: Configs, **options: Any) -> Callable[[Jitted], Autotuned]:
    return lambda function: Autotuned(function, configs, _Benchmark.among(options))


class AutoTuner:
    """Tunes a function that returns a `T.prim_func`."""

    def __init__(self, fn: Callable[..., Any], configs: Configs) -> None:
        self._function, self._configs = fn, configs
        self._options: dict[str, Any] = {}
        self._benchmark = _Benchmark()

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Configs) -> Self:
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: Any = None, **options: Any) -> Self:
        self._options = {"out_idx": out_idx, **options}
        return self

    def set_profile_args(self, **options: Any) -> Self:
        self._benchmark = _Benchmark.among(options)
        return self

    def run(self, *args: Any, **kwargs: Any) -> Tuned:
        configs = _listed(self._configs)
        jitted = Jitted(self._function, self._options)  # It keeps the kernel that the search has built.
        config = _choose(self._function, "", configs, jitted.compile, self._benchmark)
        return Tuned(jitted.compile(**config), config, self._benchmark.ref_prog)


@contextlib.contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """The inputs on which `npu tune` tries the autotuners that are called in the block. They may come as one list."""
    token = _given_inputs.set(inputs[0] if len(inputs) == 1 and isinstance(inputs[0], list | tuple) else inputs)
    try:
        yield
    finally:
        _given_inputs.reset(token)
