"""`torch_npu.utils`."""

from __future__ import annotations

from npu_core.device.missing import missing_names
from npu_core.device.npu.utils import get_cann_version
from npu_core.device.torch_npu.utils import _dynamo as _dynamo
from npu_core.device.torch_npu.utils.combine_tensors import (
    get_part_combined_tensor,
    is_combined_tensor_valid,
    npu_combine_tensors,
)
from npu_core.device.torch_npu.utils.flops_count import FlopsCounter
from npu_core.device.torch_npu.utils.host import reset_thread_affinity, save_async, set_thread_affinity

__all__ = [
    "FlopsCounter",
    "get_cann_version",
    "get_part_combined_tensor",
    "is_combined_tensor_valid",
    "npu_combine_tensors",
    "reset_thread_affinity",
    "save_async",
    "set_thread_affinity",
]

__getattr__ = missing_names("torch_npu.utils")
