"""The small fused operators that model code calls by name, computed in float32 with ordinary operators."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.device.torch_npu.quantization import hifloat8, to_hifloat8


def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The input normalised over the dimensions of `gamma`, and the reciprocal of its root mean square."""
    if self.shape[-gamma.ndim :] != gamma.shape:
        raise ValueError(f"gamma has shape {tuple(gamma.shape)}, which is not the end of {tuple(self.shape)}")
    x = self.float()
    rstd = (x.square().mean(tuple(range(-gamma.ndim, 0)), keepdim=True) + epsilon).rsqrt()
    return (x * rstd * gamma).to(self.dtype), rstd


def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    """SiLU of the first half along `dim`, times the second half."""
    if self.shape[dim] % 2:
        raise ValueError(f"dimension {dim} has the odd size {self.shape[dim]}, and cannot be halved")
    gate, up = self.float().chunk(2, dim)
    return (torch.nn.functional.silu(gate) * up).to(self.dtype)


def npu_rotary_mul(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    """Rotary position embedding, with the cosines `r1` and the sines `r2`."""
    if rotary_mode not in ("half", "interleave"):
        raise ValueError(f"rotary_mode is {rotary_mode!r}, but must be 'half' or 'interleave'")
    x = self.float()
    shape, pair = ((2, -1), -2) if rotary_mode == "half" else ((-1, 2), -1)
    first, second = torch.unflatten(x, -1, shape).unbind(pair)
    return (x * r1 + torch.stack((-second, first), pair).flatten(-2) * r2).to(self.dtype)


def npu_dtype_cast(self: Tensor, dtype: torch.dtype | int) -> Tensor:
    if isinstance(dtype, torch.dtype):
        return self.to(dtype)
    if dtype != hifloat8:
        raise NotImplementedError(f"the simulated device has no cast to the type {dtype}")
    return to_hifloat8(self)
