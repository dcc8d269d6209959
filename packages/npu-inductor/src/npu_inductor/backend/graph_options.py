"""Compiles graphs that have npu tensors with options of their own. Inductor has none by device."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch import config as aot_config
from torch._inductor import compile_fx as inductor
from torch._inductor import config
from torch.fx import GraphModule

from npu_core import settings
from npu_core.device.compiling.notices import say_once
from npu_core.errors import UnsupportedError
from npu_core.torch_compat.dynamo_graphs import eager_form, is_npu_tensor, nodes_of, stream_of, uses_npu
from npu_inductor.backend.call_guard import graph_inputs, guard_calls, log_eager
from npu_inductor.backend.stride_dependence import has_write_that_depends_on_strides
from npu_inductor.errors import NeedsEager
from npu_inductor.locations import location_of, module_of
from npu_inductor.torch_compat import overlapping_inputs, scopes, stream_blocks


def compile_graph(
    stock: Callable[..., Any], /, model_: GraphModule, example_inputs_: Sequence[Any], *args: Any, **kwargs: Any
) -> Any:
    """Stands in for Inductor's `compile_fx`, which is `stock`, and so has its parameters' names."""
    model, inputs = model_, example_inputs_
    if not uses_npu(model, inputs):
        return stock(model, inputs, *args, **kwargs)
    if config.cpp_wrapper:
        hint = "leave the option `cpp_wrapper` and TORCHINDUCTOR_CPP_WRAPPER off"
        raise UnsupportedError("npu graphs have no C++ wrapper, and so no AOTInductor", hint=hint)
    # As `config_patches` they also reach the backward graph. Inductor applies them, and then comes back here.
    patches, options = kwargs.get("config_patches") or {}, _options(model)
    if patches.get("triton.cudagraphs", config.triton.cudagraphs):
        say_once("npu-inductor stands in for the graph capture of this mode: it launches its kernels one by one.")
    if patches or any(getattr(config, name) != value for name, value in options.items()):
        return stock(model, inputs, *args, **kwargs | {"config_patches": patches | options})
    try:
        _check_graph(model, inputs)
        return _compile_with_patches(stock, model, inputs, *args, **kwargs)
    except NeedsEager as error:
        log_eager(error.reason)
        return eager_form(model)


def _check_graph(model: GraphModule, inputs: Sequence[Any]) -> None:
    if any(is_npu_tensor(value) and value.is_neg() for value in inputs):
        # Inductor would read its memory as it lies, with the wrong sign.
        raise NeedsEager("an input is lazily negated. Call `resolve_neg()` on it first")
    if any(map(stream_blocks.is_lost_in_compiling, nodes_of(model))):
        raise NeedsEager("it uses streams or events, which Inductor keeps only from torch 2.12 on")
    on_streams = (node.meta.get("example_value") for node in nodes_of(model) if stream_of(node) is not None)
    if any(isinstance(value, torch.Tensor) and value.grad_fn for value in on_streams):
        # A backward graph finds its streams in one table of Dynamo's, which each compiled call overwrites.
        raise NeedsEager("it needs gradients of what it computes inside `with stream`")
    if has_write_that_depends_on_strides(nodes_of(model)):
        raise NeedsEager("a write depends on whether `contiguous` or `reshape` copies. Use `clone` or `view` instead")


def _compile_with_patches(
    stock: Callable[..., Any],
    model: GraphModule,
    inputs: Sequence[Any],
    /,
    inner_compile: Callable[..., Any] = inductor.compile_fx_inner,
    *args: Any,
    **kwargs: Any,
) -> Any:
    tagged = functools.partial(torch.compiler.config.patch, cache_key_tag=_cache_tag(model))  # type: ignore[attr-defined]

    def lower(*args: Any, **kwargs: Any) -> Any:
        with tagged(), scopes.while_lowering():
            return inner_compile(*args, **kwargs)

    inputs_of = graph_inputs(model, inputs)
    offsets = _fixed_offsets(model, inputs_of(inputs))
    # AOTAutograd may fix a Python float in the graph, and its cache would not know that the entry is for one value.
    is_cached = aot_config.enable_autograd_cache and not _escapes_cache_keys(model) and not _takes_floats(model)
    with (
        tagged(),
        aot_config.patch(enable_autograd_cache=is_cached),
        scopes.while_tracing(),
        overlapping_inputs.patch() as written,
    ):
        compiled = stock(model, inputs, lower, *args, **kwargs)
    return guard_calls(compiled, eager_form(model), inputs_of, written, offsets)


def _options(model: GraphModule) -> dict[str, bool]:
    options = {
        # It is what the modes `reduce-overhead` and `max-autotune` switch on, and needs CUDA.
        "triton.cudagraphs": False,
        # Convolutions run eagerly, so changing their layout only adds copies.
        "layout_optimization": False,
        # It turns `x * 0` into zeros, though x may hold NaN, and `x + zeros` into x itself.
        "joint_graph_constant_folding": False,
    }
    # The precision check needs the FX graph, which Inductor's cache does not keep.
    if settings.CHECK_PRECISION.get() or _escapes_cache_keys(model):
        options["fx_graph_cache"] = False
    return options


def _cache_tag(model: GraphModule) -> str:
    """A cached graph names the user's lines and modules, and torch's keys do not hold them."""
    graphs = (part for part in model.modules() if isinstance(part, GraphModule))
    nodes = [node for graph in graphs for node in nodes_of(graph)]
    calls = (call for node in nodes if (place := location_of([node])) for call in place.chain())
    lines = " ".join((*map(str, calls), *map(module_of, nodes)))
    return f"{torch.compiler.config.cache_key_tag} {hashlib.sha256(os.fsencode(lines)).hexdigest()}"


def _escapes_cache_keys(model: GraphModule) -> bool:
    """The keys of torch's caches hold neither the streams of a graph's nodes nor the storage offsets of its inputs."""
    return _uses_as_strided(model) or any(stream_of(node) is not None for node in nodes_of(model))


def _uses_as_strided(model: torch.nn.Module) -> bool:
    return any("as_strided" in str(node.target) for node in nodes_of(model) if node.op.startswith("call_"))


def _fixed_offsets(model: torch.nn.Module, inputs: Sequence[Any]) -> dict[int, int]:
    """The inputs' storage offsets, if the graph may name a place in a storage. Inductor takes them for constants."""
    if not _uses_as_strided(model):
        return {}
    offsets = {at: value.storage_offset() for at, value in enumerate(inputs) if is_npu_tensor(value)}
    return {at: offset if isinstance(offset, int) else offset.node.hint for at, offset in offsets.items()}


def _takes_floats(model: torch.nn.Module) -> bool:
    return any(isinstance(node.meta.get("example_value"), torch.SymFloat) for node in nodes_of(model))
