"""A piece of recorded work, and the memory that it refers to."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch

from npu_core.storage_formats import share_label
from npu_core.torch_compat.schemas import tree_map_only


class StreamId(NamedTuple):
    device: int
    number: int
    """0 for the default stream."""

    @classmethod
    def of(cls, stream: torch.Stream) -> Self:
        return cls(stream.device_index, stream.stream_id)

    @classmethod
    def current(cls, device: int | None = None) -> Self:
        return cls.of(torch.accelerator.current_stream(device))

    def __str__(self) -> str:
        name = f"stream {self.number}" if self.number else "the default stream"
        return f"{name} of npu:{self.device}"


class WeakTensor:
    """A tensor's place in its storage. It keeps neither alive."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._storage = weakref.ref(storage := tensor.untyped_storage())
        self._address, self._dtype = storage.data_ptr(), tensor.dtype
        self._layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def get(self) -> torch.Tensor | None:
        """None once the storage has been freed, or has moved."""
        if (storage := self._storage()) is None or storage.data_ptr() != self._address:
            return None
        return torch.empty(0, dtype=self._dtype, device=storage.device).set_(storage, *self._layout)


def hold(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor on the memory that another has now. No eager operator gets that memory for as long as this lives."""
    alias: torch.Tensor = torch.ops.npu_device.held_alias(tensor.detach())
    share_label(tensor, alias)
    return alias


def freeze(arguments: Any) -> Any:
    """Arguments as a chip's task keeps them: device tensors by address, and all that is on the host by value."""
    return tree_map_only(torch.Tensor, lambda x: x.detach().clone() if x.is_cpu else hold(x), arguments)


@dataclass(frozen=True)
class Task:
    name: str
    run: Callable[[], object]
    is_ready: Callable[[], bool] | None = None
    """Only a wait for an event has one. Until it gives True, the task holds up its stream."""


class Accesses(NamedTuple):
    """What the observer of streams is told of a task."""

    reads: Sequence[torch.Tensor] = ()
    writes: Sequence[torch.Tensor] = ()
