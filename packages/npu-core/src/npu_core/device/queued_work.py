"""Makes whatever reads a simulated tensor wait for the kernels that are queued."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

import torch

from npu_core.device.library import load_library

_operators = torch.library.Library("npu_device", "FRAGMENT")  # type: ignore[no-untyped-call, unused-ignore]


def attach_queue(wait: Callable[[], None]) -> ctypes.c_int:
    """Have the device call `wait` whenever the flag that this returns is set.

    The call goes through an operator, so that an error of `wait` reaches the user as it was raised.
    """
    _operators.define("wait() -> ()")  # type: ignore[no-untyped-call, unused-ignore]
    _operators.impl("wait", wait, "CPU")
    locate = load_library().npu_device_queue_flag
    locate.restype = ctypes.c_void_p
    return ctypes.c_int.from_address(locate())
