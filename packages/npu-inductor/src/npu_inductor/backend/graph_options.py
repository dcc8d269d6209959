"""Compiles graphs that have npu tensors with options of their own. Inductor has none by device."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch._functorch import config as aot_config
from torch._inductor import compile_fx as inductor
from torch._inductor import config
from torch.fx import GraphModule, Node

from npu_core import settings
from npu_core.errors import UnsupportedError
from npu_core.logs import log


def register_graph_options() -> None:
    stock = inductor.compile_fx

    @functools.wraps(stock)
    def compile_fx(model_: GraphModule, example_inputs_: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        if _uses_npu(model_, example_inputs_):
            return _compile_for_npu(stock, model_, example_inputs_, *args, **kwargs)
        return stock(model_, example_inputs_, *args, **kwargs)

    inductor.compile_fx = compile_fx


def _compile_for_npu(
    stock: Callable[..., Any], model: GraphModule, inputs: Sequence[Any], /, *args: Any, **kwargs: Any
) -> Any:
    if config.cpp_wrapper:
        hint = "leave the option `cpp_wrapper` and TORCHINDUCTOR_CPP_WRAPPER off"
        raise UnsupportedError("npu graphs have no C++ wrapper, and so no AOTInductor", hint=hint)
    if any(_is_npu_tensor(value) and value.is_neg() for value in inputs):
        # Inductor would read its memory as it lies, with the wrong sign.
        log.warning("A graph runs eagerly, because an input is lazily negated. Call `resolve_neg()` on it first.")
        return model.forward
    # As `config_patches` they also reach the backward graph. Inductor applies them, and then comes back here.
    if any(getattr(config, name) != value for name, value in _options().items()):
        kwargs["config_patches"] = {**(kwargs.get("config_patches") or {}), **_options()}
    # AOTAutograd may fix a Python float in the graph, and its cache would not know that the entry is for one value.
    with aot_config.patch(enable_autograd_cache=False) if _takes_floats(model) else contextlib.nullcontext():
        return stock(model, inputs, *args, **kwargs)


def _options() -> dict[str, bool]:
    # Convolutions run eagerly, so changing their layout only adds copies.
    options = {"layout_optimization": False}
    if settings.CHECK_PRECISION.get():
        options["fx_graph_cache"] = False  # The check needs the FX graph, which that cache does not keep.
    return options


def _takes_floats(model: torch.nn.Module) -> bool:
    return any(isinstance(node.meta.get("example_value"), torch.SymFloat) for node in _nodes(model))


def _uses_npu(model: torch.nn.Module, inputs: Sequence[Any]) -> bool:
    examples = (node.meta.get("example_value", node.meta.get("val")) for node in _nodes(model))
    return any(map(_is_npu_tensor, (*inputs, *examples)))


def _nodes(model: torch.nn.Module) -> Iterable[Node]:
    return model.graph.nodes if isinstance(model, GraphModule) else ()


def _is_npu_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "npu"
