"""Gives a bare `npu` its index while Dynamo traces, and guards on the current device. Needed for torch 2.10 to 2.14.

A compiled graph has no current device. torch would fix the one that was current at some earlier trace, which its cache
of fake tensors remembers, and keep it for every later call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.output_graph import SubgraphTracer
from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource

from npu_core.torch_compat.patching import around


def traced_current_device(tx: Any) -> int:
    """The current device's index. The function is compiled again when it is called with another one."""
    function = AttrSource(AttrSource(tx.import_source("torch"), "accelerator"), "current_device_index")
    install_guard(CallFunctionNoArgsSource(function).make_guard(GuardBuilder.EQUALS_MATCH))
    return torch.accelerator.current_device_index()


@around(SubgraphTracer, "create_proxy")
def patch(
    stock: Callable[..., Any], tracer: Any, kind: str, target: Any, args: Any, kwargs: Any, *more: Any, **options: Any
) -> Any:
    def current() -> torch.device:
        return torch.device("npu", traced_current_device(tracer.output_graph.current_tx))

    method = target if kind == "call_method" else None
    if _is_bare(kwargs.get("device")):
        kwargs = {**kwargs, "device": current()}
    elif method in ("to", "npu") and len(args) > 1 and _is_bare(args[1]):
        args = (args[0], current(), *args[2:])
    elif method == "npu" and len(args) == 1 and kwargs.get("device") is None:
        kwargs = {**kwargs, "device": current()}
    return stock(tracer, kind, target, args, kwargs, *more, **options)


def _is_bare(value: object) -> bool:
    return isinstance(value, str | torch.device) and str(value) == "npu"
