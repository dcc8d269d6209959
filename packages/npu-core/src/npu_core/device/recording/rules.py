"""What a chip does with events and waits while a stream records. The device calls these through operators.

The refusals are those of CANN's runtime, in its guide to stream capture and in `ApiImpl::StreamWaitEvent`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

import torch

from npu_core.device.recording import streams
from npu_core.device.recording.capture import Capture, all_captures, capture_of
from npu_core.device.recording.events import Flag
from npu_core.device.recording.tasks import Accesses, StreamId, Task
from npu_core.torch_compat.uncompiled import never_compiled

_operators = torch.library.Library("npu_device", "FRAGMENT")
_pending: dict[int, Flag] = {}
"""The events that were recorded on a stream that was held up."""


def register_recording() -> None:
    for schema, function in (
        ("record_task(str name, int device, Capsule task, Tensor[] reads, Tensor[] writes) -> ()", _record_task),
        ("apply_rule(str what, int[] numbers) -> bool", _apply_rule),
        ("before_host_access(str name, int device) -> ()", before_host_access),
    ):
        _operators.impl(_operators.define(schema), never_compiled(function), "CPU")


def before_host_access(name: str, device: int) -> None:
    """The host is about to wait for the current stream and then copy, as `item()`, `cpu()` and `nonzero()` do."""
    stream, attempt = StreamId.current(device), f"`{name}`" if "::" in name else name
    if capture_of(stream):
        raise RuntimeError(
            f"{attempt} makes the host wait for the device, which is not allowed during NPU graph capture: nothing "
            "runs until the replay. Move it out of the capture, or copy with non_blocking=True and pinned memory."
        )
    for capture in all_captures():
        is_own_thread = capture.thread == threading.get_ident()
        if capture.error_mode == "global" or (capture.error_mode == "thread_local" and is_own_thread):
            raise RuntimeError(
                f"{attempt} is not allowed during NPU graph capture, even on another stream, unless the capture has "
                'capture_error_mode="relaxed"'
            )
    streams.wait_until(lambda: stream not in streams.backlogs, attempt)


def _record_task(name: str, device: int, task: object, reads: list[torch.Tensor], writes: list[torch.Tensor]) -> None:
    run_task = torch.ops.npu_device.run_task.default
    streams.give(StreamId.current(device), Task(name, lambda: run_task(task)), Accesses(reads, writes))


def _apply_rule(what: str, numbers: Sequence[int]) -> bool:
    return _RULES[what](*numbers) is not False


def _record_event(event: int, device: int, number: int) -> None:
    stream = StreamId(device, number)
    _pending.pop(event, None)
    if earlier := _capture_with(event):
        del earlier.events[event]
    if capture := capture_of(stream):
        capture.record_event(event, stream)
    elif stream in streams.backlogs:
        flag = _pending[event] = Flag()
        streams.run_in_order(stream, [flag.setting(), Task("event record", lambda: _forget(event, flag))])


def _forget(event: int, flag: Flag) -> None:
    if _pending.get(event) is flag:
        del _pending[event]


def _wait_event(event: int, device: int, number: int) -> None:
    stream = StreamId(device, number)
    of_event, of_stream = _capture_with(event), capture_of(stream)
    if of_stream and of_stream is not of_event:
        raise RuntimeError(
            f"{stream} is capturing, so it cannot wait for an event or a stream from outside its capture. Wait before "
            "the capture begins, or let that stream join it first, with `other.wait_stream(capturing)`."
        )
    if of_event:
        of_event.wait_event(event, stream)
    elif flag := _pending.get(event):
        streams.run_in_order(stream, [flag.waiting()])


def _query_event(event: int) -> bool:
    if _capture_with(event):
        raise _refusal("an event that the capture has recorded")
    return event not in _pending


def _synchronize_event(event: int) -> None:
    streams.wait_until(lambda: _query_event(event), "Event.synchronize()")


def _query_stream(device: int, number: int) -> bool:
    if capture_of(stream := StreamId(device, number)):
        raise _refusal(str(stream))
    return stream not in streams.backlogs


def _synchronize_stream(device: int, number: int) -> None:
    streams.wait_until(lambda: _query_stream(device, number), "Stream.synchronize()")


def _synchronize_device(device: int) -> None:
    if any(capture.origin.device == device for capture in all_captures()):
        raise _refusal(f"npu:{device}")
    streams.wait_until(lambda: all(stream.device != device for stream in streams.backlogs), "synchronize()")


def _capture_with(event: int) -> Capture | None:
    return next((capture for capture in all_captures() if event in capture.events), None)


def _refusal(target: str) -> RuntimeError:
    return RuntimeError(
        f"cannot synchronize or query {target} during NPU graph capture: nothing runs until the replay. "
        "Do it before or after the capture."
    )


_RULES: dict[str, Callable[..., bool | None]] = {
    "record_event": _record_event,
    "wait_event": _wait_event,
    "query_event": _query_event,
    "synchronize_event": _synchronize_event,
    "query_stream": _query_stream,
    "synchronize_stream": _synchronize_stream,
    "synchronize_device": _synchronize_device,
}
