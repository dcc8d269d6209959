"""The places where a device joins `torch.compile` late. torch has no hooks for them. Needed for torch 2.10 to 2.14.

Dynamo and Inductor take seconds to import, so each function imports only the part that its caller has waited for.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch

from npu_core.torch_compat.patching import around, install

DYNAMO = "torch._dynamo"
INDUCTOR = "torch._inductor.compile_fx"
INDUCTOR_CONFIG = "torch._inductor.config"


def add_inductor_option(name: str, kind: type, default: object) -> None:
    """Make `name` known to `torch._inductor.config`, and so to `torch.compile(options=...)`."""
    from torch._inductor import config
    from torch.utils._config_module import Config, _ConfigEntry

    named = {"name": name} if "name" in inspect.signature(_ConfigEntry).parameters else {}  # From torch 2.12 on.
    entries = config._config  # type: ignore[attr-defined]
    entries[name] = _ConfigEntry(Config(default=default, value_type=kind), **named)
    setattr(config, name, default)  # torch remembers the dictionary of its options until one is set.


def add_to_torch_compiler(name: str, function: Callable[..., Any]) -> None:
    setattr(torch.compiler, name, function)


def add_backend(name: str, backend: Callable[..., Any]) -> None:
    from torch._dynamo import register_backend

    register_backend(backend, name)


def before_each_trace(action: Callable[[], object]) -> None:
    """Call `action` when Dynamo starts on a frame, whichever backend the graph is for."""
    from torch._dynamo.output_graph import OutputGraph

    def start(stock: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        action()
        stock(*args, **kwargs)

    install(around(OutputGraph, "__init__")(start)())


def before_each_npu_graph(action: Callable[[dict[str, Any]], object]) -> None:
    """Call `action` with Inductor's options when Inductor is given a graph that has npu tensors."""
    from torch._inductor import compile_fx, config

    from npu_core.torch_compat.dynamo_graphs import uses_npu

    def compile_graph(
        stock: Callable[..., Any], /, model_: Any, example_inputs_: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if uses_npu(model_, example_inputs_):
            action(config.get_config_copy() | (kwargs.get("config_patches") or {}))
        return stock(model_, example_inputs_, *args, **kwargs)

    install(around(compile_fx, "compile_fx")(compile_graph)())


def inductor_has_npu_backend() -> bool:
    from torch._inductor.codegen.common import get_scheduling_for_device

    return get_scheduling_for_device("npu") is not None
