"""Lets DLPack exchange npu tensors. Needed for torch 2.10 to 2.14.

torch exchanges the tensors of an external device, but does not recognise one that has been given a name.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from npu_core.torch_compat.patching import around


@around(torch.Tensor, "__dlpack_device__")
def patch(stock: Any, tensor: torch.Tensor) -> Any:
    return (DLDeviceType.kDLExtDev, tensor.device.index) if tensor.device.type == "npu" else stock(tensor)
