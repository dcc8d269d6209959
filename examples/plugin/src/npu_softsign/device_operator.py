"""An operator that the simulated device offers as `torch_npu.npu_softsign`."""

import torch

from npu_core.device.operators import checks, operator


@operator("npu_softsign(Tensor self, float scale=1.0) -> Tensor", gradients=("input",))
def npu_softsign(input: torch.Tensor, scale: float) -> torch.Tensor:
    checks.require_floats(input=input)
    x = input.float() * scale
    return (x / (x.abs() + 1)).to(input.dtype)
