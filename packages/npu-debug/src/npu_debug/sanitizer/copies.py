"""Host copies of a device's tensors, for the simulator to run on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch


class HostCopies:
    """The arguments of a launch, with each storage copied once, so that strides and aliasing are kept."""

    def __init__(self, args: Sequence[Any]) -> None:
        self._originals = args
        self._storages: dict[tuple[torch.device, int], tuple[torch.Tensor, torch.Tensor]] = {}
        self.args = [self._copy(value) if isinstance(value, torch.Tensor) else value for value in args]

    def write_back(self, positions: Iterable[int]) -> None:
        """Give the device what was written to these arguments."""
        outputs = (self._originals[position] for position in positions)
        for key in {_key(tensor) for tensor in outputs if isinstance(tensor, torch.Tensor)}:
            original, copy = self._storages[key]
            original.copy_(copy)

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if _key(tensor) not in self._storages:
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
            self._storages[_key(tensor)] = whole, whole.to("cpu", copy=True)
        storage = self._storages[_key(tensor)][1].untyped_storage()
        copy = torch.empty(0, dtype=tensor.dtype, device="cpu")
        return copy.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _key(tensor: torch.Tensor) -> tuple[torch.device, int]:
    return tensor.device, tensor.untyped_storage().data_ptr()
