"""Keeps `torch.compile` working after `transfer_to_npu` has made `cuda` mean the npu. Needed for torch 2.10 to 2.14."""

from __future__ import annotations

from typing import Any
from unittest import mock

import torch
from torch.utils import _triton

from npu_core.torch_compat.patching import around


def rule_out_triton() -> None:
    """torch asks once whether Triton can compile for `cuda`, and would then start CUDA's driver."""
    _triton.has_triton.cache_clear()
    with mock.patch.object(_triton, "has_triton_package", return_value=False):
        _triton.has_triton()


@around(torch, "compile")
def patch_is_cuda(stock: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Dynamo works `is_cuda` out from the device's name. It takes seconds to import, so it is told only when used."""
    from torch._dynamo.variables import ConstantVariable, TensorVariable

    def is_cuda(tensor: TensorVariable, _translator: object) -> Any:
        return None if tensor.device is None else ConstantVariable.create(tensor.device.type == "npu")

    setattr(TensorVariable, "method_attr_is_cuda", is_cuda)  # noqa: B010
    return stock(*args, **kwargs)
