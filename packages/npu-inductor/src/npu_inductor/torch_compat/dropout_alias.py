"""Makes a dropout that drops nothing return its input, as in eager. Needed for torch 2.10 to 2.13.

torch traces it as a clone, so a write through its result is lost, and a later write to its input is not seen.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from unittest import mock

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import decompositions

from npu_core.torch_compat.release import TORCH


@contextlib.contextmanager
def patch() -> Iterator[None]:
    if TORCH >= (2, 14):
        yield
        return
    operator = torch.ops.aten.dropout.default
    kernels = dict.fromkeys((DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd), _dropout)
    try:
        with mock.patch.dict(operator.py_kernels, kernels):
            operator._dispatch_cache.clear()
            yield
    finally:
        operator._dispatch_cache.clear()


def _dropout(input: Tensor, p: float, train: bool | None) -> Tensor:
    if input.device.type == "npu" and not (train and p != 0):
        return input
    result: Tensor = decompositions.dropout(input, p, train)
    return result
