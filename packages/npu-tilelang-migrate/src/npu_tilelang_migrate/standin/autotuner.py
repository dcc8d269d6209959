"""`tilelang.autotuner`. Time on the simulator says nothing of a device, so the first configuration is taken."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from npu_tilelang_migrate.errors import TileLangError
from npu_tilelang_migrate.runtime.compiled import JITKernel
from npu_tilelang_migrate.runtime.jit import Jitted, compile
from npu_tilelang_migrate.runtime.profiler import Profiler

__all__ = ["AutoTuner", "autotune", "set_autotune_inputs"]

Configs = Sequence[Mapping[str, Any]] | Callable[..., Sequence[Mapping[str, Any]]]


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


def _first(configs: Configs, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> dict[str, Any]:
    for config in configs(*args, **(kwargs or {})) if callable(configs) else configs:
        return {name: value for name, value in config.items() if name != "pass_configs"}
    raise TileLangError("the autotuner was given no configuration")


class Autotuned:
    """A jitted function whose missing arguments come from the first configuration."""

    def __init__(self, function: Jitted, configs: Configs, ref_prog: Callable[..., Any] | None) -> None:
        if not isinstance(function, Jitted):
            raise TileLangError("`autotune` needs a jitted function", hint="put `@tilelang.jit` below it")
        functools.update_wrapper(self, function.func)
        self.jit_impl, self._configs, self._ref_prog = function, configs, ref_prog

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.jit_impl.is_eager:
            return self.jit_impl(*args, **self._config(args, kwargs), **kwargs)
        return self.compile(*args, **kwargs)

    def compile(self, *args: Any, **kwargs: Any) -> Tuned:
        config = self._config(args, kwargs)
        return Tuned(self.jit_impl.compile(*args, **config, **kwargs), config, self._ref_prog)

    def _config(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        parameters = self.jit_impl.signature.parameters
        given = {*list(parameters)[: len(args)], *kwargs}
        if self.jit_impl.is_for_npu:  # There, a function of configurations takes the arguments packed.
            config = _first(self._configs, (tuple(args), tuple(sorted(kwargs.items()))))
        else:
            config = _first(self._configs, args, kwargs)
        if given.isdisjoint(config):
            return config
        # A caller who chooses one tunable value has switched tuning off, and the others keep their defaults.
        required = {name for name, parameter in parameters.items() if parameter.default is inspect.Parameter.empty}
        return {name: value for name, value in config.items() if name in required - given}


def autotune(
    *, configs: Configs, ref_prog: Callable[..., Any] | None = None, **_: Any
) -> Callable[[Jitted], Autotuned]:
    return lambda function: Autotuned(function, configs, ref_prog)


class AutoTuner:
    """Tunes a function that returns a `T.prim_func`."""

    def __init__(self, fn: Callable[..., Any], configs: Configs) -> None:
        self._function, self._configs = fn, configs
        self._options: dict[str, Any] = {}
        self._ref_prog: Callable[..., Any] | None = None

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Configs) -> Self:
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: Any = None, **options: Any) -> Self:
        self._options = {"out_idx": out_idx, **options}
        return self

    def set_profile_args(self, *, ref_prog: Callable[..., Any] | None = None, **_: Any) -> Self:
        self._ref_prog = ref_prog
        return self

    def run(self, *args: Any, **kwargs: Any) -> Tuned:
        config = _first(self._configs)
        return Tuned(compile(self._function(**config), **self._options), config, self._ref_prog)


def set_autotune_inputs(*inputs: Any) -> contextlib.AbstractContextManager[None]:
    """No configuration is tried out, so none needs inputs."""
    return contextlib.nullcontext()
