"""Gated activations."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.device.operators.checks import require_floats
from npu_core.device.operators.definition import operator


@operator("npu_swiglu(Tensor self, int dim=-1) -> Tensor", gradients=("input",))
def npu_swiglu(input: Tensor, dim: int) -> Tensor:
    """SiLU of the first half along `dim`, times the second half."""
    require_floats(input=input)
    if input.shape[dim] % 2:
        raise RuntimeError(f"dimension {dim} has the odd size {input.shape[dim]}, and cannot be halved")
    gate, up = input.float().chunk(2, dim)
    return (torch.nn.functional.silu(gate) * up).to(input.dtype)
