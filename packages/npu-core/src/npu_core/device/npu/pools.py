"""Pools of device memory, and the list of the blocks in them."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import torch

from npu_core.device.library import load_library
from npu_core.device.npu.devices import DeviceLike, device_index

PoolId: TypeAlias = tuple[int, int]
"""The default pool is (0, 0)."""

_SMALL_BYTES = 1 << 20
_numbers = itertools.count(1)


def graph_pool_handle() -> PoolId:
    """A new pool. Graphs that are captured into the same one share the memory of their temporaries."""
    return 0, next(_numbers)


class MemPool:
    """Marks the tensors that are made under `use_mem_pool`. Its `id` also serves as the pool of a graph."""

    def __init__(self, allocator: object = None, use_on_oom: bool = False, no_split: bool = False) -> None:
        if allocator is not None:
            raise NotImplementedError("a pool with an allocator of its own needs CANN's runtime, and so a chip")
        self.id = graph_pool_handle()
        self._users = 1

    def use_count(self) -> int:
        return self._users

    def snapshot(self) -> list[dict[str, Any]]:
        return memory_snapshot(self.id)


@contextlib.contextmanager
def use_mem_pool(pool: MemPool, device: DeviceLike = None) -> Iterator[None]:
    """Put the tensors that this thread makes into a pool."""
    device_index(device)
    exchange = load_library().npu_device_exchange_pool
    outer = exchange(ctypes.c_int64(pool.id[1]))
    pool._users += 1
    try:
        yield
    finally:
        pool._users -= 1
        exchange(ctypes.c_int64(outer))


def memory_snapshot(mempool_id: PoolId | None = None) -> list[dict[str, Any]]:
    """The segments of all devices, or those of one pool. Each holds the one block of a live storage."""
    numbers = iter(torch.ops.npu_device.list_blocks())
    segments = [_segment(*row) for row in sorted(zip(*[numbers] * 5, strict=True))]
    return [segment for segment in segments if mempool_id in (None, (0, 0), segment["segment_pool_id"])]


def _segment(device: int, address: int, size: int, requested: int, pool: int) -> dict[str, Any]:
    common = {"address": address, "requested_size": requested, "frames": []}
    return common | {
        "device": device,
        "stream": 0,
        "total_size": size,
        "allocated_size": size,
        "active_size": size,
        "segment_type": "small" if size <= _SMALL_BYTES else "large",
        "segment_pool_id": (0, pool),
        "is_expandable": False,
        "blocks": [common | {"size": size, "state": "active_allocated"}],
    }
