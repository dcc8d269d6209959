"""Graph capture: work is recorded once, and replayed on the same memory. Errors begin with torch_npu's words."""

from __future__ import annotations

import contextlib
import functools
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch

from npu_core import settings
from npu_core.device import observing
from npu_core.device.npu.devices import synchronize
from npu_core.device.npu.memory import empty_cache
from npu_core.device.npu.pools import PoolId, graph_pool_handle
from npu_core.device.npu.streams import Stream, StreamContext
from npu_core.device.recording import streams
from npu_core.device.recording.capture import Capture, GroupUpdate, Recording, TaskGroup, capture_of
from npu_core.device.recording.events import Flag
from npu_core.device.recording.tasks import StreamId, WeakTensor, freeze
from npu_core.profiling import listening
from npu_core.torch_compat.uncompiled import never_compiled

_ERROR_MODES = ("global", "thread_local", "relaxed")


def is_current_stream_capturing() -> bool:
    return bool(streams.recorders) and capture_of(StreamId.current()) is not None


class NPUGraph:
    def __init__(self) -> None:
        self.auto_dispatch_capture = False
        self._capture: Capture | None = None
        self._recording: Recording | None = None
        self._pool, self._device = (0, 0), 0

    def capture_begin(self, pool: PoolId | None = None, capture_error_mode: str = "global") -> None:
        """From now on, record the work of the current stream, and of each stream that waits for it."""
        stream = StreamId.current()
        if capture_error_mode not in _ERROR_MODES:
            raise RuntimeError(f"Unknown capture error mode {capture_error_mode!r}: it must be one of {_ERROR_MODES}")
        if pool is not None and not (isinstance(pool, tuple) and len(pool) == 2):
            raise TypeError(f"pool must be from graph_pool_handle(), NPUGraph.pool() or MemPool.id, not {pool!r}")
        if settings.queue_level() == 2:
            raise RuntimeError("Do not support TASK_QUEUE_ENABLE = 2 during NPU graph capture. Set it to 1 or 0.")
        if self._recording is not None or self._capture is not None:
            raise RuntimeError("This NPUGraph instance already owns a captured graph. Call reset(), or make another.")
        if stream.number == 0:
            raise RuntimeError("NPU graphs must be captured on a non-default stream. `torch.npu.graph` chooses one.")
        if stream in streams.recorders:
            raise RuntimeError(f"{stream} is capturing already, and captures cannot be nested")
        self._pool, self._device = pool if pool is not None and pool[1] else graph_pool_handle(), stream.device
        self._capture = Capture(stream, self._pool[1], capture_error_mode, self.auto_dispatch_capture)

    def capture_end(self) -> None:
        if (capture := self._capture) is None:
            raise RuntimeError("capture_end() called before capture_begin().")
        if StreamId.current() != capture.origin:
            raise RuntimeError("Capture must end on the same stream it began on.")
        self._capture = None
        self._recording = capture.finish()

    @never_compiled
    def replay(self) -> None:
        """Run the tasks on the current stream. At an `ExternalEvent` that is not recorded yet, they wait for it."""
        recording, stream = self._captured("replay"), StreamId.current(self._device)
        if stream in streams.recorders:
            raise RuntimeError(f"a graph cannot be replayed during NPU graph capture, on {stream}")
        if observing.observer is not None and stream not in streams.backlogs:
            reads, writes = _still_alive(recording.reads), _still_alive(recording.writes)
            observing.note_access("NPUGraph::replay", *stream, reads, writes)
        for notify in recording.on_replay:
            notify()
        with listening.hidden():
            streams.run_in_order(stream, recording.tasks)

    def update(self, cpu_update_input: Sequence[Mapping[str, Any]]) -> None:
        """Give the attention operators new lengths: one dict for all, or one for each. A replay waits for this call."""
        if not self.auto_dispatch_capture:
            raise RuntimeError(
                "The current graph configuration does not support update. Capture it with auto_dispatch_capture=True."
            )
        calls = self._captured("update").updatable
        changes = list(cpu_update_input) * len(calls) if len(cpu_update_input) == 1 else cpu_update_input
        if len(changes) != len(calls):
            raise RuntimeError(
                f"there are {len(calls)} operators that need to be updated by capture, and there are only "
                f"{len(changes)} elements in the incoming cpu_update_input list"
            )
        for call, change in zip(calls, changes, strict=True):
            # torch_npu ignores the names of arguments that the captured call did not give.
            call.arguments |= freeze({name: change[name] for name in change if call.arguments.get(name) is not None})
            streams.run_in_order(_update_stream(self._device), [call.flag.setting()])

    def reset(self) -> None:
        """Drop the graph, and give back the memory that only it has kept."""
        if self._capture is not None:
            self._capture.abandon()
        self._capture = self._recording = None

    def pool(self) -> PoolId:
        self._captured("pool()")
        return self._pool

    def register_generator_state(self, generator: torch.Generator) -> None:
        """No call is needed: a task draws from its own generator at each replay."""

    def enable_debug_mode(self) -> None:
        """No call is needed before `debug_dump`."""

    def debug_dump(self, debug_path: str) -> None:
        """Write the names of the tasks, in their order, as JSON."""
        if self._recording is None:
            warnings.warn("Called NPUGraph::debug_dump without a preceding successful capture.", stacklevel=2)
            return
        tasks = [{"name": task.name} for task in self._recording.tasks]
        Path(debug_path).write_text(json.dumps(tasks, indent=1), encoding="utf-8")

    def _captured(self, method: str) -> Recording:
        if self._recording is None:
            raise RuntimeError(f"Called NPUGraph::{method} without a preceding successful capture.")
        return self._recording


class graph:
    """Captures the work of a `with` block, on a side stream. If the block raises, the graph is left empty."""

    default_capture_stream: ClassVar[Stream | None] = None

    def __init__(
        self,
        npu_graph: NPUGraph,
        pool: PoolId | None = None,
        stream: torch.Stream | None = None,
        auto_dispatch_capture: bool = False,
        capture_error_mode: str = "global",
    ) -> None:
        if stream is None:
            stream = graph.default_capture_stream = graph.default_capture_stream or Stream()
        self.npu_graph, self.pool, self.capture_stream = npu_graph, pool, stream
        self.capture_error_mode = capture_error_mode
        npu_graph.auto_dispatch_capture = auto_dispatch_capture

    def __enter__(self) -> None:
        synchronize()
        empty_cache()
        with contextlib.ExitStack() as entered:
            entered.enter_context(StreamContext(self.capture_stream))
            self.npu_graph.capture_begin(self.pool, self.capture_error_mode)
            self._entered = entered.pop_all()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._entered:
            if error_type is None:
                self.npu_graph.capture_end()
            else:
                self.npu_graph.reset()


class ExternalEvent:
    """An event that may be waited for before it is recorded, and from inside a graph. Each wait takes one record."""

    def __init__(self) -> None:
        self._flag, self._is_awaited = Flag(), False

    def record(self, stream: torch.Stream | None = None) -> None:
        self._is_awaited = False
        streams.give(on := _id_of(stream), self._flag.setting(on))

    def wait(self, stream: torch.Stream | None = None) -> None:
        if self._is_awaited:
            raise RuntimeError(
                "External event: A single record operation cannot be associated with multiple wait operations."
            )
        self._is_awaited = True
        streams.give(_id_of(stream), self._flag.taking())

    def reset(self, stream: torch.Stream | None = None) -> None:
        streams.give(_id_of(stream), self._flag.clearing())


def graph_task_group_begin(stream: torch.Stream) -> None:
    """Make the next tasks of a capturing stream a group, which an update can replace."""
    _required_capture(stream).begin_group(StreamId.of(stream))


def graph_task_group_end(stream: torch.Stream) -> TaskGroup:
    return _required_capture(stream).end_group(StreamId.of(stream))


def graph_task_update_begin(stream: torch.Stream, handle: TaskGroup) -> None:
    """Have the next tasks of a stream replace those of a group. They do not run until a replay."""
    if not isinstance(handle, TaskGroup):
        raise TypeError(f"handle must be from graph_task_group_end, not {handle!r}")
    if (updating := StreamId.of(stream)) in streams.recorders:
        raise RuntimeError(f"{updating} is capturing or updating already, so it cannot begin an update")
    GroupUpdate(updating, handle)


def graph_task_update_end(stream: torch.Stream) -> None:
    if not isinstance(update := streams.recorders.get(StreamId.of(stream)), GroupUpdate):
        raise RuntimeError(f"{StreamId.of(stream)} is in no update. Call graph_task_update_begin first.")
    update.finish()


def _required_capture(stream: torch.Stream) -> Capture:
    if (capture := capture_of(StreamId.of(stream))) is None:
        raise RuntimeError(f"a task group needs a stream that is capturing, and {StreamId.of(stream)} is not")
    return capture


def _id_of(stream: torch.Stream | None) -> StreamId:
    return StreamId.current() if stream is None else StreamId.of(stream)


@functools.cache
def _update_stream(device: int) -> StreamId:
    return StreamId.of(Stream(device))


def _still_alive(tensors: Sequence[WeakTensor]) -> list[torch.Tensor]:
    return [tensor for weak in tensors if (tensor := weak.get()) is not None]
