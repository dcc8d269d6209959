"""The contents of a launch's tensors: their hashes, and copies of their storages on another device."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any, TypeGuard

import torch

from npu_core.base.tensor_memory import Span, group_by_memory, is_readable, storage_span


class Copies:
    """Copies whole storages, so that tensors keep their strides, and those that share memory go on sharing it."""

    def __init__(self, tensors: Iterable[torch.Tensor], device: str) -> None:
        self._device = device
        self._storages: dict[Span, torch.UntypedStorage] = {}
        originals = {storage_span(tensor): tensor for tensor in tensors}
        for (first, last), spans in group_by_memory(originals):
            memory = torch.zeros(last - first, dtype=torch.uint8, device=device).untyped_storage()
            for begin, end in spans:
                storage = memory if (begin, end) == (first, last) else memory[begin - first : end - first]
                _as_bytes(storage).copy_(_as_bytes(originals[begin, end].untyped_storage()))
                self._storages[begin, end] = storage

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        storage = self._storages[storage_span(tensor)]
        copy = torch.empty(0, dtype=tensor.dtype, device=self._device)
        if not is_readable(tensor):  # torch would grow the storage again, and the kernel's fault would be gone.
            return copy.set_(storage, 0, (0,), (1,))
        return copy.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def in_place_of(self, args: Iterable[Any]) -> list[Any]:
        """A launch's arguments, with each tensor's copy."""
        return [self.of(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]

    def write_back(self, originals: Iterable[torch.Tensor]) -> None:
        """Give these tensors what was written to their copies."""
        for span, tensor in {storage_span(tensor): tensor for tensor in originals}.items():
            _as_bytes(tensor.untyped_storage()).copy_(_as_bytes(self._storages[span]))


def has_elements(arg: object) -> TypeGuard[torch.Tensor]:
    """A tensor that cannot be read is left to the launch, which refuses it."""
    if not isinstance(arg, torch.Tensor) or arg.layout is not torch.strided or arg.is_meta:
        return False
    return arg.numel() > 0 and is_readable(arg)


def digest(tensor: torch.Tensor) -> str:
    return hashlib.sha256(bytes_of(tensor).numpy().data).hexdigest()


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """Those of its elements, in their logical order and on the host."""
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    flat.view(tensor.shape).copy_(tensor.detach())
    return flat.view(torch.uint8)


def _as_bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
