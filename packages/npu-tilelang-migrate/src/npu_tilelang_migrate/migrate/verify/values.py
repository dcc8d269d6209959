"""The arguments of a case, as they travel between processes and devices."""

from __future__ import annotations

import io
import pickle
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from npu_tilelang_migrate import model as m

_PLAIN = (int, float, bool, str, type(None), torch.dtype, m.DType)
_ALIGNMENT = 64
_UNWRITTEN_FLOAT, _UNWRITTEN_INTEGER = -12288.0, 85


@dataclass(frozen=True)
class Pickled:
    """An object of the project's own, such as a dataclass of settings. Each side rebuilds it from its own classes."""

    data: bytes

    def load(self, module: types.ModuleType) -> Any:
        class Unpickler(pickle.Unpickler):
            def find_class(self, home: str, name: str) -> Any:
                return super().find_class(module.__name__ if home == "__main__" else home, name)

        return Unpickler(io.BytesIO(self.data)).load()


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` applied to all that is inside plain lists, tuples and dictionaries."""
    if type(value) in (list, tuple, torch.Size):
        return (list if type(value) is list else tuple)(map_leaves(item, change) for item in value)
    if type(value) is dict:
        return {key: map_leaves(item, change) for key, item in value.items()}
    return change(value)


def map_tensors(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    return map_leaves(value, lambda leaf: change(leaf) if isinstance(leaf, torch.Tensor) else leaf)


def leaves_in(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(value, found.append)
    return found


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves_in(value) if isinstance(leaf, torch.Tensor)]


def elements_in(value: Any) -> int:
    return sum(tensor.numel() for tensor in tensors_in(value))


def packed(value: Any) -> Any:
    """In types that a process can load without the project. It raises for what cannot be pickled, such as a lambda."""
    return map_leaves(
        value,
        lambda leaf: leaf if isinstance(leaf, torch.Tensor) or type(leaf) in _PLAIN else Pickled(pickle.dumps(leaf)),
    )


def unpacked(value: Any, module: types.ModuleType) -> Any:
    return map_leaves(value, lambda leaf: leaf.load(module) if isinstance(leaf, Pickled) else leaf)


def copied(value: Any, device: str) -> Any:
    """With its tensors copied to a device. They keep their strides, and those that overlap still do."""
    spans: dict[int, tuple[int, int]] = {}
    for tensor in (tensor for tensor in tensors_in(value) if tensor.numel()):
        first = int(tensor.storage_offset()) * tensor.itemsize
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        span = first - first % _ALIGNMENT, first + (last + 1) * tensor.itemsize
        other = spans.get(key := tensor.untyped_storage().data_ptr(), span)
        spans[key] = min(span[0], other[0]), max(span[1], other[1])
    copies: dict[tuple[int, torch.dtype], torch.Tensor] = {}

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.numel():
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
        address = tensor.untyped_storage().data_ptr()
        first, end = (place // tensor.itemsize for place in spans[address])
        if (key := (address, tensor.dtype)) not in copies:  # `torch.save` refuses one storage under two dtypes.
            copies[key] = tensor.detach().as_strided((end - first,), (1,), first).to(device, copy=True)
        return copies[key].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset() - first)

    return map_tensors(value, copy)


def as_numbers(tensor: torch.Tensor) -> torch.Tensor:
    """In a dtype that torch can compute with. Floats that are packed several to a byte stand for their bytes."""
    return tensor.view(torch.uint8) if str(tensor.dtype).endswith("_x2") else tensor


def nudged(tensor: torch.Tensor) -> torch.Tensor:
    """A float32 tensor with its last bits changed. The step of a narrower float is no small change."""
    if tensor.dtype is not torch.float32 or not tensor.is_contiguous():
        return tensor
    return torch.where(tensor.isfinite() & (tensor != 0), (tensor.view(torch.int32) ^ 1).view(tensor.dtype), tensor)


def mark_unwritten(tensor: torch.Tensor) -> torch.Tensor:
    """Fill a new tensor with a value that results hardly have, so that elements that only one side writes show."""
    if tensor.itemsize == 1 and tensor.dtype is not torch.bool:
        tensor.view(torch.uint8).fill_(_UNWRITTEN_INTEGER)
    else:
        tensor.fill_(_UNWRITTEN_FLOAT if tensor.is_floating_point() else _UNWRITTEN_INTEGER)
    return tensor


def is_written(tensor: torch.Tensor) -> torch.Tensor:
    """Which elements do not have that value. A bool has no value to spare, so each counts as written."""
    if tensor.dtype is torch.bool:
        return torch.ones_like(tensor)
    if tensor.itemsize == 1:
        return tensor.view(torch.uint8) != _UNWRITTEN_INTEGER
    return tensor != (_UNWRITTEN_FLOAT if tensor.is_floating_point() else _UNWRITTEN_INTEGER)


def mark_poison(tensor: torch.Tensor) -> None:
    """Put that value where a copy of a tensor holds what the simulated `torch.empty` leaves: a NaN of all ones."""
    if tensor.is_floating_point() and tensor.itemsize in (2, 4):
        poison = tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int32) == -1
        if poison.any():
            tensor[poison] = _UNWRITTEN_FLOAT
