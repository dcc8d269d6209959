"""`torch_npu.optim`: the fused optimizers. They keep torch_npu's formulas and rules, and update tensor by tensor."""

from npu_core.device.missing import missing_names
from npu_core.device.torch_npu.optim.as_in_torch import (
    NpuFusedAdadelta,
    NpuFusedAdam,
    NpuFusedAdamW,
    NpuFusedRMSprop,
    NpuFusedSGD,
)
from npu_core.device.torch_npu.optim.base import NpuFusedOptimizerBase
from npu_core.device.torch_npu.optim.others import NpuFusedAdamP, NpuFusedBertAdam, NpuFusedLamb, NpuFusedRMSpropTF

__all__ = [
    "NpuFusedAdadelta",
    "NpuFusedAdam",
    "NpuFusedAdamP",
    "NpuFusedAdamW",
    "NpuFusedBertAdam",
    "NpuFusedLamb",
    "NpuFusedOptimizerBase",
    "NpuFusedRMSprop",
    "NpuFusedRMSpropTF",
    "NpuFusedSGD",
]

__getattr__ = missing_names("torch_npu.optim")
