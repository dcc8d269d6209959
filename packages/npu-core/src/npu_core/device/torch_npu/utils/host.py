"""The functions of `torch_npu.utils` that concern the host."""

from __future__ import annotations

import functools
import os
from typing import Any

import torch


@functools.cache
def _first_affinity() -> set[int]:
    return os.sched_getaffinity(0)


def set_thread_affinity(core_range: list[Any] | None = None) -> None:
    """Bind this thread to `[first, last]`, or to a list of such ranges. With None, torch_npu chooses: here, all."""
    allowed = _first_affinity()
    if core_range is None:
        os.sched_setaffinity(0, allowed)
        return
    ranges = [core_range] if all(isinstance(bound, int) for bound in core_range) else core_range
    if not all(isinstance(pair, list) and len(pair) == 2 and 0 <= pair[0] <= pair[1] for pair in ranges):
        raise ValueError(f"Invalid core range: {core_range}")
    # A script names the cores of its server, which this machine may lack.
    os.sched_setaffinity(0, {core for core in allowed if any(low <= core <= high for low, high in ranges)} or allowed)


def reset_thread_affinity() -> None:
    set_thread_affinity(None)


def save_async(obj: object, f: Any, *args: Any, model: torch.nn.Module | None = None, **kwargs: Any) -> None:
    """`torch.save`. It has ended when it returns, so `model` need not be held back."""
    torch.save(obj, f, *args, **kwargs)
