"""Activations, plain and gated."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from npu_core.device.operators import checks
from npu_core.device.operators.definition import operator
from npu_core.device.operators.unwritten import poison_unless


@operator("npu_gelu(Tensor self, *, str approximate='none') -> Tensor", gradients=("input",))
def npu_gelu(input: Tensor, approximate: str) -> Tensor:
    """GELU, exact or with `approximate="tanh"`."""
    checks.require_floats(input=input)
    checks.require_rank(range(9), input=input)
    checks.require_choice(("none", "tanh"), approximate=approximate)
    return functional.gelu(input.float(), approximate=approximate).to(input.dtype)


@operator("npu_gelu_backward(Tensor grad_output, Tensor self, *, str approximate='none') -> Tensor")
def npu_gelu_backward(grad_output: Tensor, input: Tensor, approximate: str) -> Tensor:
    """The gradient of `npu_gelu` with respect to its input."""
    checks.require_floats(grad_output=grad_output, input=input)
    checks.require_choice(("none", "tanh"), approximate=approximate)
    gradient: Tensor = torch.ops.aten.gelu_backward(grad_output.float(), input.float(), approximate=approximate)
    return gradient.to(torch.result_type(grad_output, input))


@operator("npu_fast_gelu(Tensor self) -> Tensor", gradients=("input",))
def npu_fast_gelu(input: Tensor) -> Tensor:
    """The approximation `x * sigmoid(1.702 * x)` of GELU."""
    checks.require_floats(input=input)
    checks.require_rank(range(9), input=input)
    x = input.float()
    return (x * (1.702 * x).sigmoid()).to(input.dtype)


@operator("npu_swiglu(Tensor self, int dim=-1) -> Tensor", gradients=("input",))
def npu_swiglu(input: Tensor, dim: int) -> Tensor:
    """SiLU of the first half along `dim`, times the second half.

    The input has 1 to 8 axes and is not empty.
    """
    checks.require_floats(input=input)
    checks.require_rank(range(1, 9), input=input)
    checks.require_elements(input=input)
    _require_halves(input, dim)
    gate, up = input.float().chunk(2, dim)
    return (functional.silu(gate) * up).to(input.dtype)


@operator(
    "npu_clipped_swiglu(Tensor x, *, Tensor? group_index=None, int dim=-1, float alpha=1.702, float limit=7.0, "
    "float bias=1.0, bool interleaved=True) -> Tensor"
)
def npu_clipped_swiglu(
    x: Tensor, group_index: Tensor | None, dim: int, alpha: float, limit: float, bias: float, interleaved: bool
) -> Tensor:
    """GPT-OSS's SwiGLU, `gate * sigmoid(alpha * gate) * (up + bias)`, with both clipped to `limit`.

    The axes from `dim` on make one row. Its even and odd elements are the gate and `up`, or without `interleaved` its
    halves. `x` has at least 2 axes. Rows beyond the sum of `group_index` (int64) hold poison.
    """
    checks.require_floats(x=x)
    checks.require_rank(range(2, 9), x=x)
    checks.require_dtype((torch.int64,), group_index=group_index)
    checks.require_rank(1, group_index=group_index)
    _require_halves(x, dim)
    dim %= x.ndim
    rows = x.float().reshape(math.prod(x.shape[:dim]), math.prod(x.shape[dim:]))
    gate, up = (rows[:, 0::2], rows[:, 1::2]) if interleaved else rows.chunk(2, 1)
    gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    y = gate * (alpha * gate).sigmoid() * (up + bias)
    if group_index is not None:
        y = poison_unless(torch.arange(y.shape[0], device=x.device) < group_index.sum(), y)
    return y.to(x.dtype).reshape(*x.shape[:dim], x.shape[dim] // 2, *x.shape[dim + 1 :])


def _require_halves(x: Tensor, dim: int) -> None:
    checks.require_choice(range(-x.ndim, x.ndim), dim=dim)
    checks.require_multiple(2, **{f"the size of axis {dim}": x.shape[dim]})
