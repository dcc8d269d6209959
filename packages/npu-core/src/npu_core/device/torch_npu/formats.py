"""The one function of torch_npu about formats that is more than its operator."""

from __future__ import annotations

import torch

from npu_core.storage_formats import Format

__all__ = ["Format", "get_npu_format"]


def get_npu_format(tensor: torch.Tensor) -> Format:
    return Format(torch.ops.npu.get_npu_format(tensor))
