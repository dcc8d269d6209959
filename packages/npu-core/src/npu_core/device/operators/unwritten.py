"""Results that the chip leaves unwritten. They hold poison, like `torch.empty`, so that reading them fails a test."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def poison_like(tensor: Tensor) -> Tensor:
    return poison_unless(tensor.new_zeros((), dtype=torch.bool), tensor)


def poison_unless(written: Tensor, tensor: Tensor) -> Tensor:
    """`written` is a mask over the first axes of `tensor`."""
    written = written.reshape((*written.shape, *[1] * (tensor.ndim - written.ndim)))
    if tensor.element_size() == 1:
        return torch.where(written, tensor.view(torch.int8), -1).view(tensor.dtype)
    return torch.where(written, tensor, math.nan if tensor.is_floating_point() else -1)
