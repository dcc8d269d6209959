"""Tells a tensor with memory of its own from those that tracing leaves behind. It holds for torch 2.10 to 2.14."""

from __future__ import annotations

import torch


def has_storage(tensor: torch.Tensor) -> bool:
    return torch._C._has_storage(tensor) and not torch._is_functional_tensor(tensor)


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that one is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base
