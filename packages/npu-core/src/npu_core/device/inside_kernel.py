"""Makes many of torch's operators count as the one kernel that a chip runs in their place."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from npu_core.device.library import load_library


@contextlib.contextmanager
def inside_kernel() -> Iterator[None]:
    """What runs here takes none of the device's memory, and is hidden from autograd, autocast and the streams."""
    exchange = load_library().npu_device_exchange_inside_kernel
    outer = exchange(True)
    try:
        # The flag is this thread's, so a formula that differentiates must not hand its work to autograd's threads.
        with torch.no_grad(), torch.autocast("npu", enabled=False), torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        exchange(outer)


def is_inside_kernel() -> bool:
    return bool(load_library().npu_device_is_inside_kernel())
