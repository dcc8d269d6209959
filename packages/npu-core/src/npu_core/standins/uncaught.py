"""Shows an uncaught NpuError as its diagnostic, at the user's lines, in place of a traceback."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would double the cost of starting Python.
if TYPE_CHECKING:
    from types import FrameType, TracebackType

    from npu_core.diagnostics import Location
    from npu_core.errors import NpuError

_SHOWN_FRAMES = 10
_TOOLKIT = (
    "npu_core",
    "npu_inductor",
    "inductor_npu_ext",
    "npu_pypto",
    "pypto_pro",
    "npu_tilelang_migrate",
    "npu_triton",
    "npu_debug",
)
_MACHINERY = (*_TOOLKIT, "torch", "pluggy")


def install() -> None:
    """Put our hook in front of the present `sys.excepthook`, which still gets every other error."""
    previous = sys.excepthook
    if getattr(previous, "__module__", None) == __name__:
        return

    def excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        ours = _missing_extra(error) or (_unwrap(error) if "npu_core.errors" in sys.modules else None)
        # Read directly, because the error to show may be that this setting is bad.
        if ours is None or os.environ.get("NPU_LOG_LEVEL", "").strip().casefold() == "debug":
            previous(kind, error, traceback)
        else:
            print(ours.at(_user_location(traceback)), *getattr(ours, "__notes__", ()), sep="\n", file=sys.stderr)

    sys.excepthook = excepthook


def _missing_extra(error: BaseException) -> NpuError | None:
    """The import itself fails as any other does, so that scripts can still test for a module."""
    if not isinstance(error, ModuleNotFoundError):
        return None
    from npu_core.base.extras import for_module

    return for_module(error.name)


def _unwrap(error: BaseException | None) -> NpuError | None:
    """The NpuError that `error` is, or that torch wrapped in it. One that the user wrapped is theirs to show."""
    from npu_core.errors import NpuError

    seen = set()
    while error is not None and not isinstance(error, NpuError) and id(error) not in seen:
        seen.add(id(error))
        frames = _frames(error.__traceback__)
        raised_by_torch = bool(frames) and _package(frames[-1][0]) == "torch"
        error = getattr(error, "inner_exception", None) or (error.__cause__ if raised_by_torch else None)
    return error if isinstance(error, NpuError) else None


def _user_location(traceback: TracebackType | None) -> Location | None:
    from npu_core.diagnostics import Location

    theirs = [
        (frame.f_code, line)
        for frame, line in _frames(traceback)
        if _package(frame) not in _MACHINERY and _package(frame) not in sys.stdlib_module_names
    ]
    location = None
    for code, line in theirs[-_SHOWN_FRAMES:]:
        location = Location(code.co_filename, line, function=code.co_name, caller=location)
    return location


def _frames(traceback: TracebackType | None) -> list[tuple[FrameType, int]]:
    from traceback import walk_tb

    return list(walk_tb(traceback))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
