"""`triton.autotune` and `triton.heuristics`, which add arguments to a launch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from npu_core import autotuning, pipeline
from npu_core.torch_compat.uncompiled import constant_in_trace
from npu_core.tracing.dynamo import untraced
from npu_triton.errors import BadLaunchError, OutOfResources, UnsupportedLanguageConstruct
from npu_triton.runtime import graphs
from npu_triton.runtime.jit import JITFunction, KernelInterface


class Config:
    """One choice of a kernel's compile-time arguments. Further keywords are options of the vendor's compiler."""

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[dict[str, Any]], object] | None = None,
        **options: Any,
    ) -> None:
        self.kwargs, self.pre_hook, self.maxnreg, self._options = kwargs, pre_hook, maxnreg, options
        self.num_warps, self.num_stages, self.num_ctas = num_warps, num_stages, num_ctas

    def all_kwargs(self) -> dict[str, Any]:
        threads = {"num_warps": self.num_warps, "num_ctas": self.num_ctas, "num_stages": self.num_stages}
        return self.kwargs | threads | self._options

    def __repr__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())


class _Wrapper(KernelInterface):
    def __init__(self, fn: JITFunction | _Wrapper) -> None:
        if not isinstance(fn, JITFunction | _Wrapper):
            raise BadLaunchError(f"{fn!r} is no Triton kernel", hint="put @triton.jit below this decorator")
        self.fn, self.arg_names = fn, fn.arg_names
        self.kernel: JITFunction = fn.kernel if isinstance(fn, _Wrapper) else fn
        self.base_fn, self.__name__ = self.kernel.fn, self.kernel.fn.__name__


class Heuristics(_Wrapper):
    def __init__(self, fn: JITFunction | _Wrapper, values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> None:
        super().__init__(fn)
        self.values = values

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        positional = dict(zip(self.arg_names, args, strict=False))
        for name, heuristic in self.values.items():
            kwargs[name] = heuristic(positional | kwargs)
        return self.fn.run(*args, grid=grid, warmup=warmup, **kwargs)


class Autotuner(_Wrapper):
    """It times nothing, so the kernel runs once for each launch, and no argument needs to be restored.

    flash-linear-attention and FlagGems derive their own tuners from it, so it has Triton's constructor and hooks.
    """

    def __init__(
        self,
        fn: JITFunction | _Wrapper,
        arg_names: Sequence[str],
        configs: Sequence[Config],
        key: Sequence[str],
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        pre_hook: Callable[..., object] | None = None,
        post_hook: Callable[..., object] | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        **timing: Any,
    ) -> None:
        super().__init__(fn)
        pruning = prune_configs_by or {}
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.pre_hook, self.post_hook = pre_hook or self._reset, post_hook or _no_hook
        self.user_defined_pre_hook, self.user_defined_post_hook = pre_hook is not None, post_hook is not None
        self.nargs: dict[str, Any] | None = None
        """The positional arguments by name, which a derived tuner sets before it calls `prune_configs`."""
        self.configs, self.keys, self._pruning = list(configs) or [Config({})], list(key), pruning
        self.cache: dict[Hashable, Config] = {}
        self.best_config: Config | None = None
        has_hooks = bool(pruning or reset_to_zero or pre_hook) or any(config.pre_hook for config in self.configs)
        self._needs_values = has_hooks or not isinstance(fn, JITFunction)
        """Whether a launch runs hooks or heuristics, which must see the real arguments."""

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() or self._needs_values:
            return self._run(args, kwargs, grid, warmup)
        named = dict(zip(self.arg_names, args, strict=False)) | kwargs
        fixed = [name for name in named if name not in self.kernel.run_time_names]
        config = self.configs[_index_for_graph(self, **graphs.placeholders(named, fixed))]
        return self.fn.run(*args, grid=grid, warmup=warmup, **config.all_kwargs() | kwargs)

    @untraced
    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, warmup: bool) -> Any:
        positional = dict(zip(self.arg_names, args, strict=False))
        named = positional | kwargs
        sizes = [f"{name}={_in_key(named[name])}" for name in self.keys if name in named]
        types = [str(value.dtype).removeprefix("torch.") for value in named.values() if isinstance(value, torch.Tensor)]
        text = ", ".join([*sizes, *dict.fromkeys(types)])
        if (key := (text, *types, pipeline.settings_key())) not in self.cache:
            configs = self._pruned(positional, kwargs)
            self.cache[key] = configs[self.choose(text, configs, args, kwargs)]
            if len(self.configs) > 1 and not warmup:
                # Triton clears the arguments after it has timed the configurations, so only at a key's first launch.
                self.pre_hook(named | self.cache[key].all_kwargs(), reset_only=True)
        self.best_config = config = self.cache[key]
        if config.pre_hook is not None and not warmup:
            config.pre_hook(named | config.all_kwargs())
        return self.fn.run(*args, grid=grid, warmup=warmup, **config.all_kwargs() | kwargs)

    def _reset(self, named: Mapping[str, Any], reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            if named.get(name) is not None:
                named[name].detach().zero_()

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        return self._pruned(self.nargs or {}, kwargs)

    def _pruned(self, positional: dict[str, Any], kwargs: dict[str, Any]) -> list[Config]:
        prune = self._pruning.get("early_config_prune")
        return list(prune(self.configs, positional, **kwargs)) if prune and len(self.configs) > 1 else self.configs

    def _bench(self, *args: Any, config: Config, **kwargs: Any) -> list[float]:
        """For a derived tuner's own search. All that fit get the same three times, so it takes the first of them."""
        keywords = config.all_kwargs() | {name: kwargs[name] for name in kwargs.keys() - {"grid", "warmup"}}
        try:
            self.fn.run(*args, grid=None, warmup=True, **keywords)
        except OutOfResources:
            return [math.inf] * 3
        return [1.0] * 3

    def choose(self, key: str, configs: list[Config], args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
        named = dict(zip(self.arg_names, args, strict=False)) | kwargs
        if both := {name for config in configs for name in config.kwargs} & named.keys():
            hint = "leave it out of the launch, or of the configurations"
            raise BadLaunchError(f"`{min(both)}` is both passed and tuned", hint=hint, location=self.kernel.location)

        def build(index: int) -> object:
            return self.fn.run(*args, grid=None, warmup=True, **configs[index].all_kwargs() | kwargs)

        # An option such as `multibuffer` is named only where it tells configurations apart.
        pairs = itertools.pairwise(config.all_kwargs() for config in configs)
        varied = {name for one, other in pairs for name in one | other if one.get(name) != other.get(name)}
        choices = [
            {name: value for name, value in config.all_kwargs().items() if name in varied or name in config.kwargs}
            for config in configs
        ]
        return autotuning.choose(autotuning.Search(self.__name__, self.kernel.location, key, choices, build))


@constant_in_trace
def _index_for_graph(tuner: Autotuner, /, **placeholders: Any) -> Any:
    return tuner.choose("in a compiled graph", tuner.configs, (), placeholders)


def _no_hook(*args: Any, **kwargs: Any) -> None:
    pass


def _in_key(value: Any) -> Any:
    return list(value.shape) if isinstance(value, torch.Tensor) else value


def autotune(
    configs: Sequence[Config], key: Sequence[str], prune_configs_by: Mapping[str, Any] | None = None, **timing: Any
) -> Callable[[Any], Autotuner]:
    """Take the first configuration that fits the chip, or the one that `npu tune` asks for."""

    def decorate(fn: Any) -> Autotuner:
        tuner = Autotuner(fn, getattr(fn, "arg_names", ()), configs, key, prune_configs_by=prune_configs_by, **timing)
        if not configs and (timing.get("hints") or isinstance(key, Mapping)):
            message = "the toolkit does not have the autotuner's own search for block sizes"
            raise UnsupportedLanguageConstruct(message, hint="list them in `configs`", location=tuner.kernel.location)
        return tuner

    return decorate


def heuristics(values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Callable[[Any], Heuristics]:
    return lambda fn: Heuristics(fn, values)
