"""Makes `is_npu` and `is_cuda` the constants to Dynamo that they are in eager. Needed for torch 2.10 to 2.14.

Dynamo would break the graph at `is_npu`. It works `is_cuda` out from the device's name, but `transfer_to_npu` changes
that property.
"""

from __future__ import annotations

from typing import Any
from unittest import mock

from torch._dynamo.variables import ConstantVariable, TensorVariable

from npu_core.torch_compat.patching import Patch


def patch() -> Patch:
    stock_is_cuda = TensorVariable.method_attr_is_cuda

    def is_npu(tensor: TensorVariable, _translator: Any) -> Any:
        return None if tensor.device is None else ConstantVariable.create(tensor.device.type == "npu")

    def is_cuda(tensor: TensorVariable, translator: Any) -> Any:
        if tensor.device is None or tensor.device.type != "npu":
            return stock_is_cuda(tensor, translator)
        return ConstantVariable.create(tensor.as_proxy().node.meta["example_value"].is_cuda)

    return mock.patch.multiple(TensorVariable, create=True, method_attr_is_npu=is_npu, method_attr_is_cuda=is_cuda)
