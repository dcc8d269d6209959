"""Gives a kernel the memory behind the addresses in its tables of `T.ptr`."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Iterable

import torch

from npu_core.errors import LaunchError
from npu_tilelang_migrate.dialects.gpu.pointers import AddressedTensor


def addressed_memory(uses: Iterable[tuple[AddressedTensor, torch.Tensor | None, int]]) -> tuple[torch.Tensor, int]:
    """The bytes from the lowest address to the end of the highest tensor, and that address.

    Each use is a tensor that the kernel makes, its table, and its size in bytes. The simulator's memory is the host's,
    so a wrong address would corrupt the process. Each is therefore checked to lead into a tensor that exists.
    """
    live, spans = _live_storages(), []
    for tensor, table, size in uses:
        for address in filter(None, [] if table is None or not size else table.flatten().tolist()):
            is_inside = any(start <= address and address + size <= end for start, end in live)
            if not is_inside or address % tensor.dtype.bytes:
                raise LaunchError(
                    f"`{tensor.table}` holds an address at which no tensor has the {size} bytes of `{tensor}`",
                    hint="fill it with the `data_ptr()` of tensors on the device, and keep those alive",
                    location=tensor.location,
                )
            spans.append((address, address + size))
    if not spans:
        return torch.empty(0, dtype=torch.uint8), 0
    start, end = min(start for start, _ in spans) // 8 * 8, max(end for _, end in spans)
    return torch.frombuffer((ctypes.c_char * (end - start)).from_address(start), dtype=torch.uint8), start


def _live_storages() -> set[tuple[int, int]]:
    tensors = (found for found in gc.get_objects() if type(found) in (torch.Tensor, torch.nn.Parameter))
    storages = (found.untyped_storage() for found in tensors if found.device.type == "npu" and not found.is_sparse)
    return {(storage.data_ptr(), storage.data_ptr() + storage.nbytes()) for storage in storages}
