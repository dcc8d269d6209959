"""Finds the line of the user's Python on whose behalf the device works."""

from __future__ import annotations

import linecache
import os
import sys
import threading
from types import FrameType
from typing import NamedTuple

import torch

from npu_core.diagnostics import Location

_CHECKER = ("npu_debug.sanitizer.streams.", "npu_core.device.observing")
_LIBRARIES = (
    "torch.",
    "npu_core.",
    "npu_debug.",
    "npu_inductor.",
    "npu_pypto.",
    "npu_triton.",
    "npu_tilelang_migrate.",
    "contextlib.",
)
_GENERATED = ("<eval_with_key>", os.path.join(os.path.dirname(torch.__file__), ""))
"""How the file names of torch's generated functions begin. They belong to no module."""
_TOOLS = ("npu_debug.", "npu_core.dumps.", "npu_inductor.checks.", "npu_core.device.operators.attention.dropout.")
"""These read tensors and wait for the device in order to check them, which a chip would not do."""


class Caller(NamedTuple):
    location: Location | None
    is_tool: bool
    """Whether a check or the compiler has made the call, and not the program."""


def find_caller() -> Caller:
    location, is_tool = _walk(sys._getframe())
    if location is None:  # Autograd's threads have no Python frames. Most likely the main thread is in `backward()`.
        location, _ = _walk(sys._current_frames().get(threading.main_thread().ident or 0))
    return Caller(location, is_tool or torch._guards.CompileContext.try_get() is not None)


def is_making_array() -> bool:
    """Whether the innermost line calls `numpy()`, which looks like `tolist()` to the device."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and _module(frame).startswith(_CHECKER):
        frame = frame.f_back
    return frame is not None and ".numpy(" in linecache.getline(frame.f_code.co_filename, frame.f_lineno)


def _walk(frame: FrameType | None) -> tuple[Location | None, bool]:
    is_tool = False
    while frame is not None:
        module, code = _module(frame), frame.f_code
        if not module.startswith(_LIBRARIES) and not code.co_filename.startswith(_GENERATED):
            return Location(code.co_filename, frame.f_lineno, function=code.co_name), is_tool
        is_tool = is_tool or (module.startswith(_TOOLS) and not module.startswith(_CHECKER))
        frame = frame.f_back
    return None, is_tool


def _module(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."
