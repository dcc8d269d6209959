"""Matrix products with `out_dtype=`, for which torch has no CPU kernel."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from npu_core.device.operators.checks import FLOATS
from npu_core.device.substitutes.definition import substitute, write


def register_products() -> None:
    for name in ("mm", "bmm", "addmm", "baddbmm"):
        packet = getattr(torch.ops.aten, name)
        for overload in (packet.dtype, packet.dtype_out):
            substitute(overload, functools.partial(_product, name))


def _product(name: str, /, *, out_dtype: torch.dtype, out: Tensor | None = None, **arguments: Any) -> Tensor:
    """The cube unit sums in float32, and gives either that sum or the dtype of the factors."""
    tensors = {key: value for key, value in arguments.items() if isinstance(value, Tensor)}
    *addend, left, right = (tensor.dtype for tensor in tensors.values())
    if left != right or left not in FLOATS:
        raise RuntimeError(f"{name}: out_dtype needs factors of one float dtype, but got {left} and {right}")
    if out_dtype not in (left, torch.float32):
        raise RuntimeError(f"{name}: out_dtype must be float32 or the dtype of the factors, but got {out_dtype}")
    if addend and addend[0] not in (left, out_dtype):
        raise RuntimeError(f"{name}: input must have out_dtype or the dtype of the factors, but got {addend[0]}")
    wide = {key: tensor.float() for key, tensor in tensors.items()}
    return write(out, getattr(torch.ops.aten, name).default(**{**arguments, **wide}).to(out_dtype))
