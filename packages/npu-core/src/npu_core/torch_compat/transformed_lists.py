"""Lets `tolist` read an npu tensor under `torch.func`. Needed for torch 2.10; 2.11 could not be tried.

torch unwraps the tensor, but the transform wraps its copy on the CPU again, and a wrapper has no memory to read.
"""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from npu_core.torch_compat.patching import Patch
from npu_core.torch_compat.release import TORCH


def patch() -> Patch:
    """It holds in this thread only."""
    return _PlainLists() if TORCH <= (2, 11) else contextlib.nullcontext()


class _PlainLists(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.Tensor.tolist:
            return func(*args, **kwargs or {})
        with torch._C._DisableFuncTorch():
            return torch.func.debug_unwrap(args[0]).tolist()
