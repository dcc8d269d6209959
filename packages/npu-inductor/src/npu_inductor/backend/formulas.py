"""ATen operators that Inductor leaves to eager kernels, written in those that are lowered."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _addbmm(start: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return torch.addmm(start, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


def _angle(x: Tensor) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


FORMULAS: dict[str, Callable[..., Any]] = {"aten::addbmm": _addbmm, "aten::angle": _angle}
"""As a plugin's `npu_lowerings` would give them."""
