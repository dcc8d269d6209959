"""Finds the tensors that a kernel reaches through addresses which it is given as integers.

The simulator checks each access against a tensor, so a launch passes these along with its own.
"""

from __future__ import annotations

import bisect
import gc
from collections.abc import Sequence
from typing import Any

import torch

from npu_triton.errors import BadLaunchError
from npu_triton.torch_compat.storages import has_storage

MOST_REACHED = 256
"""Each access through such a pointer is compiled once for each tensor."""


def reached_by(passed: Sequence[Any]) -> list[torch.Tensor]:
    """As bytes: the storage of each argument, and each other one that an integer among the arguments points into."""
    tensors = [one for one in passed if isinstance(one, torch.Tensor)]
    tables = (one.cpu().view(torch.int64) for one in tensors if one.dtype in (torch.int64, torch.uint64))
    numbers = {number for table in tables for number in table.flatten().unique().tolist()}
    numbers.update(one for one in passed if isinstance(one, int))
    addresses = sorted(numbers.union(tensor.data_ptr() for tensor in tensors))
    found: dict[int, torch.Tensor] = {}
    for tensor in filter(_is_in_device_memory, gc.get_objects()):
        storage = tensor.untyped_storage()
        start = storage.data_ptr()
        if start not in found and bisect.bisect_left(addresses, start) < bisect.bisect_left(
            addresses, start + storage.nbytes()
        ):
            found[start] = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
    if len(found) > MOST_REACHED:
        message = f"this launch reaches {len(found)} tensors by their addresses, and the toolkit takes {MOST_REACHED}"
        raise BadLaunchError(message, hint="make them views of one tensor, or launch for a part of them at a time")
    return list(found.values())


def _is_in_device_memory(value: object) -> bool:
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    assert isinstance(value, torch.Tensor)
    return value.device.type == "npu" and value.layout is torch.strided and has_storage(value)
