"""RMS normalisation, alone and after the sum with a residual."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.device.operators import checks
from npu_core.device.operators.definition import operator


@operator(
    "npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)", gradients=("input", "gamma")
)
def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """The input normalised over the axes of `gamma` and scaled by it, and the reciprocal of its root mean square.

    `gamma` has the input's dtype, or is float32.
    """
    checks.require_floats(input=input)
    checks.require_dtype(dict.fromkeys((input.dtype, torch.float32)), gamma=gamma)
    require_last_axes(gamma, input=input)
    y, reciprocal = rms_norm(input, gamma, epsilon)
    return y.to(input.dtype), reciprocal


@operator("npu_gemma_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)")
def npu_gemma_rms_norm(input: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """`npu_rms_norm` with `1 + gamma` as the scale.

    Both tensors have one dtype, and are not empty.
    """
    checks.require_floats(input=input)
    checks.require_same_dtype(input=input, gamma=gamma)
    checks.require_elements(input=input)
    require_last_axes(gamma, input=input)
    y, reciprocal = rms_norm(input, 1 + gamma.float(), epsilon)
    return y.to(input.dtype), reciprocal


@operator("npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor, Tensor)")
def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The two results of `npu_rms_norm` for `x1 + x2`, and that sum.

    All three tensors have one dtype. `x1` and `x2` have one shape, and are not empty.
    """
    checks.require_floats(x1=x1)
    require_summands(x1, x2, gamma)
    total = x1 + x2
    y, reciprocal = rms_norm(total, gamma, epsilon)
    return y.to(x1.dtype), reciprocal, total


def rms_norm(x: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Both results are float32."""
    x = x.float()
    reciprocal = (x.square().mean(tuple(range(-gamma.ndim, 0)), keepdim=True) + epsilon).rsqrt()
    return x * reciprocal * gamma.float(), reciprocal


def require_last_axes(gamma: Tensor, **normalised: Tensor) -> None:
    checks.require_rank(range(1, 9), **normalised, gamma=gamma)
    for x in normalised.values():
        checks.require_shape(x.shape[-gamma.ndim :], gamma=gamma)


def require_summands(x1: Tensor, x2: Tensor, gamma: Tensor) -> None:
    checks.require_same_dtype(x1=x1, x2=x2, gamma=gamma)
    checks.require_shape(x1.shape, x2=x2)
    checks.require_elements(x1=x1)
    require_last_axes(gamma, x1=x1)
