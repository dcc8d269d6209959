"""The memory behind tensors: how much of it they span, and copies of it on another device."""

from __future__ import annotations

from collections.abc import Iterable

import torch


def span_in_bytes(tensor: torch.Tensor) -> int:
    """From the first element of a tensor to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0


def is_readable(tensor: torch.Tensor) -> bool:
    """False where the storage was shrunk or freed under a tensor. To read that one would kill the process."""
    if tensor.layout is not torch.strided or not tensor.numel():
        return True
    start = int(tensor.storage_offset()) * tensor.element_size()
    return start + span_in_bytes(tensor) <= tensor.untyped_storage().nbytes()


class Copies:
    """Copies each storage once, so that tensors keep their strides and go on sharing memory."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._storages: dict[tuple[torch.device, int], tuple[torch.Tensor, torch.Tensor]] = {}

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        if _key(tensor) not in self._storages:
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
            self._storages[_key(tensor)] = whole, whole.to(self._device, copy=True)
        storage = self._storages[_key(tensor)][1].untyped_storage()
        copy = torch.empty(0, dtype=tensor.dtype, device=self._device)
        if not is_readable(tensor):  # torch would grow the storage again, and the kernel's fault would be gone.
            return copy.set_(storage, 0, (0,), (1,))
        return copy.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def write_back(self, originals: Iterable[torch.Tensor]) -> None:
        """Give these tensors what was written to their copies."""
        for key in set(map(_key, originals)):
            original, copy = self._storages[key]
            original.copy_(copy)


def _key(tensor: torch.Tensor) -> tuple[torch.device, int]:
    return tensor.device, tensor.untyped_storage().data_ptr()
