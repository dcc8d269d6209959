"""`torch.npu.utils`: CANN's version and the checks for overflow. It also has the names of devices and streams."""

# ruff: noqa: F401

from __future__ import annotations

import math
import re
import warnings

import torch

from npu_core.device.missing import missing_names
from npu_core.device.npu.amp import is_bf16_supported
from npu_core.device.npu.devices import current_device, device, device_of, set_device, synchronize
from npu_core.device.npu.streams import StreamContext, current_stream, default_stream, set_stream, stream

_CANN_VERSION = "9.1.0"
"""The release whose rules the stand-in follows."""
_MODULES = ("CANN", "RUNTIME", "COMPILER", "HCCL", "TOOLKIT", "OPP", "OPP_KERNEL")


def get_cann_version(module: str = "CANN") -> str:
    """It is empty for what is not installed, such as the driver."""
    return _CANN_VERSION if module in _MODULES else ""


def _is_gte_cann_version(version: str, module: str = "CANN") -> bool:
    own, other = ([*map(int, re.findall(r"\d+", text)[:2])] for text in (get_cann_version(module), version))
    patch = re.fullmatch(r"\d+\.\d+\.(\d+)", version)  # A candidate, such as 9.1.RC1, comes before its release.
    return (*own, 0) >= (*other, int(patch[1]) if patch else 0)


def is_support_inf_nan() -> bool:
    """All simulated chips overflow to infinity."""
    return True


def npu_check_overflow(grad: float | torch.Tensor) -> bool:
    if not isinstance(grad, float | torch.Tensor):
        raise RuntimeError(f"npu_check_overflow takes a float or a tensor, not {type(grad).__name__}")
    return not math.isfinite(grad if isinstance(grad, float) else grad.detach().float().sum().item())


def get_npu_overflow_flag() -> bool:
    raise RuntimeError("chips from the 910B on have no overflow flag: use npu_check_overflow")


def clear_npu_overflow_flag() -> None:
    warnings.warn("chips from the 910B on have no overflow flag to clear", stacklevel=2)


__getattr__ = missing_names("torch.npu.utils")
