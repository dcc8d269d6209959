"""Lets a checkpointed graph draw the same random numbers twice on the simulated device. Needed for torch 2.10 to 2.14.

torch's two operators for this know a fixed list of devices. torch_npu extends it for a real chip.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey
from torch._prims import rng_prims
from torch.utils import _pytree as pytree


def install_random_state() -> None:
    npu = torch.get_device_module("npu")
    stock_device: Callable[[Any, Any], Any] = rng_prims.get_device
    saving = rng_prims.run_and_save_rng_state.py_kernels
    restoring = rng_prims.run_with_rng_state.py_kernels
    stock_save, stock_restore = saving[DispatchKey.BackendSelect], restoring[DispatchKey.BackendSelect]

    def get_device(args: Any, kwargs: Any) -> Any:
        # Tracing needs only the shape of the state, which the simulated generator shares with the CPU's.
        return "cpu" if _npu_device(args, kwargs) else stock_device(args, kwargs)

    def run_and_save(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if device := _npu_device(args, kwargs):
            return npu.get_rng_state(device), op(*args, **kwargs)
        return stock_save(op, *args, **kwargs)

    def run_with(state: torch.Tensor, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not (device := _npu_device(args, kwargs)):
            return stock_restore(state, op, *args, **kwargs)
        current = npu.get_rng_state(device)
        npu.set_rng_state(state, device)
        try:
            return op(*args, **kwargs)
        finally:
            npu.set_rng_state(current, device)

    rng_prims.get_device = get_device
    saving[DispatchKey.BackendSelect], restoring[DispatchKey.BackendSelect] = run_and_save, run_with


def _npu_device(args: Any, kwargs: Any) -> torch.device | None:
    placed = (leaf for leaf in pytree.tree_leaves(args) if isinstance(leaf, torch.Tensor | torch.device))
    devices = (leaf.device if isinstance(leaf, torch.Tensor) else leaf for leaf in placed)
    device = torch.device(kwargs.get("device") or next(devices, "cpu"))
    return device if device.type == "npu" else None
