"""Streams and events. All streams share one task queue, so they keep only identity and time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

import torch

from npu_core.device.npu.devices import DeviceLike, current_device, device_index, set_device

P = ParamSpec("P")
T = TypeVar("T")


class Event(torch.Event):
    """A point in a stream. Times are the host's wall-clock times, not a chip's."""

    _timer: torch.Event

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Self:
        event = super().__new__(cls, "npu", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess)
        # torch's own `elapsed_time` refuses subclasses.
        event._timer = torch.Event("npu", enable_timing=enable_timing)
        return event

    def record(self, stream: torch.Stream | None = None) -> None:
        stream = _plain(stream)
        super().record(stream)
        self._timer.record(stream)

    def wait(self, stream: torch.Stream | None = None) -> None:
        super().wait(_plain(stream))

    def elapsed_time(self, end_event: torch.Event) -> float:
        """Milliseconds from this event to a later one."""
        return self._timer.elapsed_time(end_event._timer if isinstance(end_event, Event) else end_event)


class Stream(torch.Stream):
    def __new__(cls, device: DeviceLike = None, priority: int = 0, **identity: int) -> Self:
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, torch.device("npu", device_index(device)), priority=priority)

    @property
    def npu_stream(self) -> int:
        """The handle that kernel launchers take."""
        return _handle(self)

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(_plain(self))
        return event

    def wait_event(self, event: torch.Event) -> None:
        event.wait(_plain(self))

    def wait_stream(self, stream: torch.Stream) -> None:
        done = torch.Event("npu")
        done.record(_plain(stream))
        done.wait(_plain(self))

    def __repr__(self) -> str:
        return f"<torch.npu.Stream device={self.device} npu_stream={self.npu_stream:#x}>"


class ExternalStream(Stream):
    """The stream whose handle `npu_stream` gave. The simulated device has no streams but its own."""

    def __new__(cls, stream_ptr: int, device: DeviceLike = None) -> Self:
        if stream_ptr <= 0 or not stream_ptr & 0xFF:
            raise ValueError(f"{stream_ptr!r} is not the handle of a stream: pass a stream's `npu_stream`")
        current = current_stream(device_index((stream_ptr & 0xFF) - 1))
        return super().__new__(cls, **_identity(current) | {"stream_id": stream_ptr >> 8})


def _identity(stream: torch.Stream) -> dict[str, Any]:
    return {"stream_id": stream.stream_id, "device_index": stream.device_index, "device_type": stream.device_type}


def _plain(stream: torch.Stream | None) -> torch.Stream:
    return torch.Stream(**_identity(current_stream() if stream is None else stream))


def _handle(stream: torch.Stream) -> int:
    # A handle is never null, and differs between the default streams of different devices.
    return stream.stream_id << 8 | stream.device_index + 1


def _untraced(function: Callable[P, T]) -> Callable[P, T]:
    """Dynamo would run the function while it traces, and so read or change the current stream only that once."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        chosen: Callable[P, T] = torch.compiler.disable(function) if torch.compiler.is_dynamo_compiling() else function
        return chosen(*args, **kwargs)

    return call


@_untraced
def current_stream(device: DeviceLike = None) -> Stream:
    return Stream(**_identity(torch._C._accelerator_getStream(device_index(device))))


def current_raw_stream(device: DeviceLike = None) -> int:
    return _handle(torch._C._accelerator_getStream(device_index(device)))


def default_stream(device: DeviceLike = None) -> Stream:
    return Stream(**_identity(current_stream(device)) | {"stream_id": 0})


@_untraced
def set_stream(stream: torch.Stream | None) -> None:
    """Make a stream, and its device, the current ones."""
    if stream is not None:
        torch._C._accelerator_setStream(stream)


def set_stream_by_id(stream_id: int, device_index: int, device_type: int) -> None:
    set_stream(torch.Stream(stream_id=stream_id, device_index=device_index, device_type=device_type))


class StreamContext:
    """Makes a stream the current one inside a `with` block. None changes nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._outer: list[tuple[int, Stream]] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._outer.append((current_device(), current_stream(self.stream.device)))
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            device, stream = self._outer.pop()
            set_stream(stream)
            set_device(device)


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)
