"""Lets a plugin follow what a chip would do on its streams. csrc/observing.h is the other half."""

from __future__ import annotations

import atexit
import ctypes
import threading
from collections.abc import Sequence
from typing import Any, Protocol

import torch

from npu_core import plugins
from npu_core.device.inside_kernel import is_inside_kernel
from npu_core.device.library import load_library
from npu_core.torch_compat.uncompiled import never_compiled

HOST = -1
"""In place of a device's index, for a read of pinned memory on the host."""
_BEFORE_TORCHS_TAGGERS = 1


class StreamObserver(Protocol):
    """Any thread may call it. A stream is a device's index and a number, which is 0 for the default stream."""

    def access(
        self, name: str, device: int, stream: int, reads: Sequence[torch.Tensor], writes: Sequence[torch.Tensor]
    ) -> None:
        """An operator, such as `aten::add`, or a kernel has been given to a stream."""

    def record_event(self, event: int, device: int, stream: int) -> None: ...

    def wait_event(self, event: int, device: int, stream: int) -> None: ...

    def synchronize_event(self, event: int) -> None: ...

    def synchronize_stream(self, device: int, stream: int) -> None: ...

    def synchronize_device(self, device: int) -> None: ...


observer: StreamObserver | None = None
_lock = threading.Lock()
_operators = torch.library.Library("npu_device", "FRAGMENT")


def register_observing() -> None:
    """The device calls Python through operators, so that an error or an interrupt reaches the user."""
    for schema, function in (
        ("start_observing() -> ()", start),
        ("access(str name, int device, int stream, Tensor[] reads, Tensor[] writes) -> ()", note_access),
        ("order(str what, int[] numbers) -> ()", note_order),
    ):
        _operators.impl(_operators.define(schema), never_compiled(function), "CPU")
    torch.serialization.register_package(_BEFORE_TORCHS_TAGGERS, _note_saved, lambda storage, location: None)


def _note_saved(storage: Any) -> None:
    """`torch.save` reads a storage with no operator, but first asks each tagger where it lies."""
    if observer is not None and isinstance(storage, torch.UntypedStorage) and storage.device.type == "cpu":
        note_access("torch::save", HOST, 0, [torch.empty(0, dtype=torch.uint8).set_(storage)], [])


def note_launch(name: str, reads: Sequence[torch.Tensor | None], writes: Sequence[torch.Tensor | None]) -> None:
    """A kernel or an operator with tensors on the npu has been given to their device's current stream."""
    if observer is None:
        return
    read, written = ([x for x in tensors if x is not None and x.device.type == "npu"] for tensors in (reads, writes))
    if (tensors := read or written) and not is_inside_kernel():
        device = tensors[0].get_device()
        note_access(name, device, torch._C._accelerator_getStream(device).stream_id, read, written)


def was_in_flight(storage: torch.UntypedStorage) -> bool:
    """Whether a default stream wrote it before the observer started, and the host had not waited since."""
    ask = load_library().npu_device_was_in_flight
    ask.restype = ctypes.c_bool
    return bool(ask(ctypes.c_void_p(storage.data_ptr())))


def stop() -> None:
    """Drop the observer. The next new stream, or non-blocking copy to the host, asks the plugins for another."""
    global observer
    load_library().npu_device_set_observed(False)
    observer = None


def start() -> None:
    """Ask the plugins for an observer, unless there is one."""
    global observer
    with _lock:
        if observer is None and (found := plugins.manager().hook.npu_stream_observer()) is not None:
            observer = found
            load_library().npu_device_set_observed(True)
            atexit.register(stop)


def note_access(*arguments: Any) -> None:
    if observer is not None:
        observer.access(*arguments)


def note_order(what: str, numbers: Sequence[int]) -> None:
    if observer is not None:
        getattr(observer, what)(*numbers)
