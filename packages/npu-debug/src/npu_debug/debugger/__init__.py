"""Stops inside kernels, finds the origin of a NaN, and records tiles.

>>> with record("softmax.py:16") as recording:
...     softmax(x, out)
>>> verdict = recording.compare(lambda at: {"result": expected[at["row"]]})
>>> assert verdict.ok, verdict
"""

from typing import TYPE_CHECKING

from npu_debug import lazy

if TYPE_CHECKING:
    from npu_debug.debugger.errors import NonFiniteError, RecordingError
    from npu_debug.debugger.recording import Recording, Snapshot, Verdict, record

__all__ = ["NonFiniteError", "Recording", "RecordingError", "Snapshot", "Verdict", "record"]

__getattr__ = lazy.names_from(
    __name__, errors=("NonFiniteError", "RecordingError"), recording=("Recording", "Snapshot", "Verdict", "record")
)
