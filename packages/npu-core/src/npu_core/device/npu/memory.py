"""The caching allocator's statistics."""

from __future__ import annotations

from typing import Any

import torch

from npu_core.device.npu.devices import DeviceLike, device_index


def empty_cache() -> None:
    torch.accelerator.empty_cache()


def memory_stats(device: DeviceLike = None) -> dict[str, Any]:
    return torch.accelerator.memory_stats(device_index(device))


def memory_stats_as_nested_dict(device: DeviceLike = None) -> dict[str, Any]:
    return torch._C._accelerator_getDeviceStats(device_index(device))


def _bytes(device: DeviceLike, kind: str, figure: str) -> int:
    return int(memory_stats_as_nested_dict(device)[f"{kind}_bytes"]["all"][figure])


def memory_allocated(device: DeviceLike = None) -> int:
    return _bytes(device, "allocated", "current")


def max_memory_allocated(device: DeviceLike = None) -> int:
    return _bytes(device, "allocated", "peak")


def memory_reserved(device: DeviceLike = None) -> int:
    return _bytes(device, "reserved", "current")


def max_memory_reserved(device: DeviceLike = None) -> int:
    return _bytes(device, "reserved", "peak")


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    torch.accelerator.reset_peak_memory_stats(device_index(device))


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    torch.accelerator.reset_accumulated_memory_stats(device_index(device))


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """The host's memory less what this device has reserved, and the host's memory."""
    return torch._C._accelerator_getMemoryInfo(device_index(device))


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    figures = ("current", "peak", "allocated", "freed")
    rows = [[f"npu:{device_index(device)} (bytes)", *figures]]
    rows += [[kind, *(f"{_bytes(device, kind, figure):,}" for figure in figures)] for kind in ("allocated", "reserved")]
    return "".join(f"{name:<16}{''.join(cell.rjust(20) for cell in cells)}\n" for name, *cells in rows)


memory_cached = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
