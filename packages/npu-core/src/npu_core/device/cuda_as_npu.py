"""Importing this makes the npu pass for a GPU: `transfer_to_npu`, and what else GPU scripts count on."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import torch
from torch.utils._device import DeviceContext

from npu_core.device import is_simulated

_CAPABILITY = (8, 0)
"""The newest without TMA and warp groups, so that scripts that choose by it take their portable kernels."""


def _on_npu(device: torch.device | str) -> torch.device:
    named = torch.device(device)
    return torch.device("npu", named.index) if named.type == "cuda" else named


class _GeneratorType(type):
    def __call__(cls, device: torch.device | str = "cpu") -> torch.Generator:
        return torch._C.Generator(_on_npu(device))

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


def _unprofiled(*_: object) -> int:
    return 0


def _disguise() -> None:
    import_module(f"{'npu_core.device.' if is_simulated() else ''}torch_npu.contrib.transfer_to_npu")
    start_context = DeviceContext.__init__
    replacements: list[tuple[object, str, Any]] = [
        (DeviceContext, "__init__", lambda self, device: start_context(self, _on_npu(device))),
        (torch, "Generator", _GeneratorType("Generator", (), {})),
        (torch.cuda, "get_device_capability", lambda device=None: _CAPABILITY),
        *((torch.cuda.profiler, name, _unprofiled) for name in ("start", "stop")),
        *((torch.cuda.nvtx, name, _unprofiled) for name in ("mark", "range_push", "range_pop")),
        *((torch.cuda.nvtx, name, _unprofiled) for name in ("range_start", "range_end")),
    ]
    for owner, name, value in replacements:
        setattr(owner, name, value)


_disguise()
