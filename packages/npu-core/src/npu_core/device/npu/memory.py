"""Device memory: its statistics, and the limits that the chip and the script set. csrc/ledger.h keeps the books."""

from __future__ import annotations

import ctypes
import itertools
from typing import Any

import torch

# vLLM's Ascend plugin points these names of `torch.accelerator` at the functions below, so the originals are kept.
from torch.accelerator import empty_cache as _empty_cache
from torch.accelerator import memory_stats as _memory_stats
from torch.accelerator import reset_accumulated_memory_stats as _reset_accumulated_memory_stats
from torch.accelerator import reset_peak_memory_stats as _reset_peak_memory_stats

from npu_core.chips import Arch, current_chip
from npu_core.device.library import load_library
from npu_core.device.npu.devices import DeviceLike, device_index
from npu_core.device.npu.pools import MemPool, memory_snapshot, use_mem_pool  # noqa: F401

_PADDING = {Arch.A3: 32, Arch.A5: 0}
"""The bytes that torch_npu adds to each request before it rounds (`AddPadSize` in NPUCachingAllocator.cpp)."""
_FIGURES = ("current", "peak", "allocated", "freed")

_fractions: dict[int, float] = {}
_raw_blocks: dict[int, torch.Tensor] = {}


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    """Make an allocation fail that would take the device's tensors past this share of its memory."""
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    index = device_index(device)
    _fractions[index] = fraction
    _apply_limits(index)


def get_per_process_memory_fraction(device: DeviceLike = None) -> float:
    return _fractions[device_index(device)]


def _apply_limits(index: int) -> None:
    chip = current_chip()
    limits = chip.gm_bytes, int(chip.gm_bytes * _fractions[index]), _PADDING[chip.arch]
    load_library().npu_device_set_memory_limits(index, *map(ctypes.c_size_t, limits))


def caching_allocator_alloc(size: int, device: DeviceLike = None, stream: torch.Stream | int | None = None) -> int:
    """The address of a new block, which lives until `caching_allocator_delete`. All streams share their blocks."""
    if not isinstance(stream, torch.Stream | int | None):
        raise TypeError("Invalid type for stream argument, must be `torch_npu.npu.Stream` or `int`")
    block = torch.empty(size, dtype=torch.uint8, device=torch.device("npu", device_index(device)))
    _raw_blocks[block.data_ptr()] = block
    return block.data_ptr()


def caching_allocator_delete(mem_ptr: int) -> None:
    if _raw_blocks.pop(mem_ptr, None) is None and mem_ptr:
        raise RuntimeError(f"invalid device pointer: {mem_ptr:#x} is not from caching_allocator_alloc, or was deleted")


def get_allocator_backend() -> str:
    return "native"


def empty_cache() -> None:
    _empty_cache()


def memory_stats(device: DeviceLike = None) -> dict[str, Any]:
    return _memory_stats(device_index(device))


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
    _reset_peak_memory_stats(device_index(device))


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    _reset_accumulated_memory_stats(device_index(device))


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """The chip's memory less what this process has reserved, and the chip's memory."""
    index = device_index(device)
    _apply_limits(index)  # The script may have chosen another chip since the device started.
    return torch._C._accelerator_getMemoryInfo(index)


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    rows = [[f"npu:{device_index(device)} (bytes)", *_FIGURES]]
    kinds = ("allocated", "requested", "reserved")
    rows += [[kind, *(f"{_bytes(device, kind, figure):,}" for figure in _FIGURES)] for kind in kinds]
    rows += [["failed requests", str(memory_stats_as_nested_dict(device)["num_ooms"])]]
    return "".join(f"{name:<16}{''.join(cell.rjust(20) for cell in cells)}\n" for name, *cells in rows)


def host_memory_stats() -> dict[str, int]:
    """The statistics of pinned memory."""
    names = itertools.product(("allocations", "allocated_bytes", "active_requests", "active_bytes"), _FIGURES)
    return dict(zip(map(".".join, names), torch.ops.npu_device.list_pinned_stats(), strict=True))


def reset_peak_host_memory_stats() -> None:
    load_library().npu_device_reset_pinned_stats(True)


def reset_accumulated_host_memory_stats() -> None:
    load_library().npu_device_reset_pinned_stats(False)


host_empty_cache = empty_cache
memory_cached = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
