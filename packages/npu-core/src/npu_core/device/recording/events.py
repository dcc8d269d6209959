"""The tasks with which one stream holds up another."""

from __future__ import annotations

from npu_core.device import observing
from npu_core.device.recording.tasks import StreamId, Task


class Flag:
    """A word of device memory that one task sets and another waits for."""

    def __init__(self) -> None:
        self.is_set = False

    def setting(self, stream: StreamId | None = None) -> Task:
        """With a stream, the observer of streams learns of it when the task runs."""

        def run() -> None:
            self.is_set = True
            if stream is not None:
                observing.note_order("record_event", [id(self), *stream])

        return Task("event record", run)

    def waiting(self) -> Task:
        return Task("event wait", lambda: None, lambda: self.is_set)

    def taking(self) -> Task:
        """A wait that clears the flag again, as torch_npu's for an `ExternalEvent` does."""

        def run() -> None:
            self.is_set = False
            observing.note_order("wait_event", [id(self), *StreamId.current()])

        return Task("event wait", run, lambda: self.is_set)

    def clearing(self) -> Task:
        return Task("event reset", lambda: setattr(self, "is_set", False))
