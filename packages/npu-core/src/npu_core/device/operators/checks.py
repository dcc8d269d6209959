"""What torch_npu's fused operators ask of their tensors."""

from __future__ import annotations

import torch
from torch import Tensor

_FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def require_npu(**tensors: Tensor | None) -> None:
    """The operators have no CPU kernel."""
    for name, tensor in tensors.items():
        if tensor is not None and tensor.device.type not in ("npu", "meta"):
            raise NotImplementedError(f"torch_npu's operators run only on the npu, but {name} is on {tensor.device}")


def require_floats(**tensors: Tensor | None) -> None:
    require_npu(**tensors)
    for name, tensor in tensors.items():
        if tensor is not None and tensor.dtype not in _FLOATS:
            raise RuntimeError(f"{name} is {tensor.dtype}, but the chip takes only float16, bfloat16 or float32 here")
