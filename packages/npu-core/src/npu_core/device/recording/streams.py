"""Takes a stream's tasks to its recorder, or runs them in order."""

from __future__ import annotations

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Protocol

import torch

from npu_core.device.inside_kernel import inside_kernel, is_inside_kernel
from npu_core.device.library import load_library
from npu_core.device.recording.tasks import Accesses, StreamId, Task
from npu_core.torch_compat.schemas import without_dispatch_modes

_NOT_RECORDING = -1
_PATIENCE_SECONDS = 5
"""How long the host waits for another thread to record an event that holds a stream up."""


class Recorder(Protocol):
    pool: int
    """The number of the graph pool that its streams allocate from, or 0."""

    def add(self, stream: StreamId, task: Task, accesses: Accesses) -> None: ...


recorders: dict[StreamId, Recorder] = {}
backlogs: dict[StreamId, deque[Task]] = {}
"""The tasks of each stream that a wait for an event holds up. The first is that wait."""
recording: set[StreamId] = set()
"""The streams that have a recorder or a backlog."""
_progress = threading.Condition()


def set_recorder(stream: StreamId, recorder: Recorder | None) -> None:
    with _progress:
        if recorder is None:
            del recorders[stream]
        else:
            recorders[stream] = recorder
        _publish(stream)


def recording_stream(tensors: Iterable[torch.Tensor]) -> StreamId | None:
    """The stream that work on these tensors goes to, if it records."""
    if not recording or is_inside_kernel():
        return None
    device = next((tensor.get_device() for tensor in tensors if tensor.device.type == "npu"), None)
    return stream if device is not None and (stream := StreamId.current(device)) in recording else None


def give(stream: StreamId, task: Task, accesses: Accesses = Accesses()) -> None:  # noqa: B008
    if (recorder := recorders.get(stream)) is None:
        run_in_order(stream, [task])
    else:
        recorder.add(stream, task, accesses)


def run_in_order(stream: StreamId, tasks: Iterable[Task]) -> None:
    """Run tasks after those that the stream has, as far as they are ready. Other streams may then go on too."""
    with _progress:
        backlogs.setdefault(stream, deque()).extend(tasks)
        try:
            while ready := [each for each, backlog in backlogs.items() if _can_go_on(backlog)]:
                _run_backlog(ready[0])
        finally:
            for each in list(backlogs):
                if not backlogs[each]:
                    del backlogs[each]
                _publish(each)
            _progress.notify_all()


def wait_until(is_done: Callable[[], bool], attempt: str) -> None:
    """Wait on the host for streams that are held up. Where a chip would hang, this raises."""
    with _progress:
        if not _progress.wait_for(is_done, _PATIENCE_SECONDS if threading.active_count() > 1 else 0):
            raise RuntimeError(
                f"{attempt} would never return: {' and '.join(map(str, backlogs))} waits for an ExternalEvent that "
                "nothing has recorded. Record it first. A graph that was captured with auto_dispatch_capture=True "
                "needs a call of `update` for each replay."
            )


def _can_go_on(backlog: deque[Task]) -> bool:
    return bool(backlog) and (backlog[0].is_ready is None or backlog[0].is_ready())


def _run_backlog(stream: StreamId) -> None:
    """A task that fails ends the backlog, since the later ones would compute with what it has not written."""
    backlog = backlogs[stream]
    with (
        torch.accelerator.device_index(stream.device),
        without_dispatch_modes(),
        torch.inference_mode(False),
        inside_kernel(),
    ):
        while _can_go_on(backlog):
            task = backlog.popleft()
            try:
                task.run()
            except BaseException as error:
                error.add_note(
                    f"  note: `{task.name}` was recorded earlier. The {len(backlog)} tasks after it have not run."
                )
                backlog.clear()
                raise


def _publish(stream: StreamId) -> None:
    pool = recorders[stream].pool if stream in recorders else 0 if stream in backlogs else _NOT_RECORDING
    if pool == _NOT_RECORDING:
        recording.discard(stream)
    else:
        recording.add(stream)
    load_library().npu_device_set_recording(stream.device, ctypes.c_int64(stream.number), ctypes.c_int64(pool))


def _forget_other_threads() -> None:
    """A forked child lacks the thread that was in a replay, so the lock would stay held and the rest run later."""
    global _progress
    _progress = threading.Condition()
    for stream, backlog in list(backlogs.items()):
        if not backlog or _can_go_on(backlog):
            del backlogs[stream]
            _publish(stream)


os.register_at_fork(after_in_child=_forget_other_threads)
