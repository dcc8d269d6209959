"""Keeps `print(x)` from warning about a cast to float64 that the user did not write. Needed for torch 2.10 to 2.14."""

from __future__ import annotations

from typing import Any

import torch
from torch import _tensor_str

from npu_core.torch_compat.patching import around


@around(_tensor_str, "tensor_totype")
def patch(stock: Any, tensor: torch.Tensor) -> Any:
    return tensor.to(tensor.device, torch.float64) if tensor.device.type == "npu" else stock(tensor)
