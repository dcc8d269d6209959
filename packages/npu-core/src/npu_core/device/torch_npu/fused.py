"""The small fused operators that model code calls by name, computed in float32 with ordinary operators.

torch_npu's code generator renames each parameter `self` of its schemas to `input`.
"""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.device.operators.checks import require_floats, require_npu


def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The input normalised over the dimensions of `gamma`, and the reciprocal of its root mean square."""
    require_floats(input=input, gamma=gamma)
    if input.shape[-gamma.ndim :] != gamma.shape:
        raise ValueError(f"gamma has shape {tuple(gamma.shape)}, which is not the end of {tuple(input.shape)}")
    x = input.float()
    rstd = (x.square().mean(tuple(range(-gamma.ndim, 0)), keepdim=True) + epsilon).rsqrt()
    return (x * rstd * gamma).to(input.dtype), rstd


def npu_rotary_mul(
    input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    """Rotary position embedding, with the cosines `r1` and the sines `r2`. A matrix `rotate` replaces the mode."""
    require_floats(input=input, rotate=rotate)
    require_npu(r1=r1, r2=r2)
    if rotary_mode not in ("half", "interleave"):
        raise ValueError(f"rotary_mode is {rotary_mode!r}, but must be 'half' or 'interleave'")
    for name, tensor in (("input", input), ("r1", r1), ("r2", r2)):
        if tensor.ndim not in (3, 4):
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but must have 3 or 4 axes")
    x = input.float()
    if rotate is None:
        shape, pair = ((2, -1), -2) if rotary_mode == "half" else ((-1, 2), -1)
        first, second = torch.unflatten(x, -1, shape).unbind(pair)
        rotated = torch.stack((-second, first), pair).flatten(-2)
    elif rotate.shape != (x.shape[-1], x.shape[-1]):
        raise ValueError(f"rotate has shape {tuple(rotate.shape)}, but must be {x.shape[-1]} x {x.shape[-1]}")
    else:
        with torch.autocast("npu", enabled=False):
            rotated = x @ rotate.float()
    # torch_npu rounds both to the input's dtype first.
    cos, sin = (factor.to(input.dtype).expand_as(x) for factor in (r1, r2))
    return (x * cos + rotated * sin).to(input.dtype)
