"""Lets `flex_attention` take npu tensors. torch lists the devices by name. Needed for torch 2.10 to 2.14.

Its eager form is made of ordinary operators, so nothing else is missing but the casts of autocast.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from npu_core.torch_compat.patching import around, install

MODULE = "torch.nn.attention.flex_attention"
_AUTOCAST = torch._C.DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]


def allow_npu() -> None:
    from torch._higher_order_ops.flex_attention import flex_attention as forward
    from torch._higher_order_ops.flex_attention import flex_attention_backward as backward
    from torch.nn.attention import flex_attention

    install(around(flex_attention, "_validate_device")(_validate_device)())
    # As in torch_npu, autocast casts the query, key and value, and stays out of the rest and of the gradient.
    forward.py_impl(_AUTOCAST)(lambda *args: _without_autocast(forward, *map(_cast, args[:3]), *args[3:]))
    backward.py_impl(_AUTOCAST)(lambda *args: _without_autocast(backward, *args))


def _validate_device(stock: Callable[..., None], query: torch.Tensor, *others: torch.Tensor) -> None:
    if query.device.type != "npu":
        stock(query, *others)


def _without_autocast(operator: Callable[..., Any], *args: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_AUTOCAST)):
        return operator(*args)


def _cast(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.dtype is torch.float64 else tensor.to(torch.get_autocast_dtype("npu"))
