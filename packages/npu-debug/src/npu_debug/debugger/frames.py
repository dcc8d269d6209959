"""Python frames for a kernel's functions, which pdb can list, walk and evaluate in. Python never ran those lines."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import linecache
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

import torch

from npu_core.diagnostics import Location
from npu_debug.debugger.switches import real_path

_LIBRARIES = ("npu_core", "npu_debug", "npu_inductor", "npu_pypto", "npu_tilelang_migrate", "npu_triton")
_PLUMBING = ("torch", "contextlib", "runpy", "pluggy", "typer", "click", "inductor_npu_ext")
"""The packages whose frames a user does not want to see between their own."""


def frame_at(place: Location, variables: Mapping[str, Any], identity: Mapping[str, Any]) -> FrameType:
    """A frame that stands at a line of the user's. Its globals are those of the file's module, and `identity`."""
    first_line = _first_line(tuple(place.file_lines()), place.line)
    code = compile("\n" * (place.line - first_line) + "capture()", place.file, "eval")
    code = code.replace(co_firstlineno=first_line, co_name=place.function or "<kernel>", co_names=("<capture>",))
    names = {"torch": torch, **_globals_of(place.file), **identity, "<capture>": inspect.currentframe}
    frame: FrameType = eval(code, names, dict(variables))
    del names["<capture>"]
    return frame


def host_frames() -> list[FrameType]:
    """The user's own frames that have led to the launch, outermost first."""
    frames, frame = [], inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__spec__") and frame.f_globals["__spec__"].name
        package = str(module or frame.f_globals.get("__name__")).partition(".")[0]
        if package == "_pytest":  # All further frames are the runner's.
            break
        if package not in (*_LIBRARIES, *_PLUMBING) and not frame.f_code.co_filename.endswith("/bin/npu"):
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def show_source(file: str, lines: tuple[str, ...] | None) -> None:
    """Have pdb list a file as it was when the kernel was built, even if it has changed or gone since."""
    if lines and [line.rstrip("\n") for line in linecache.getlines(file)] != [line.rstrip("\n") for line in lines]:
        linecache.cache[file] = 0, None, [line.rstrip("\n") + "\n" for line in lines], file


@functools.lru_cache(maxsize=256)
def _first_line(lines: tuple[str, ...], line: int) -> int:
    """Where the innermost function around a line starts. `longlist` lists from there."""
    starts = [1]
    with contextlib.suppress(SyntaxError, ValueError):
        functions = (node for node in ast.walk(_parsed(lines)) if isinstance(node, ast.FunctionDef))
        starts += [node.lineno for node in functions if node.lineno <= line <= (node.end_lineno or 0)]
    return min(max(starts), line)


@functools.lru_cache(maxsize=8)
def _parsed(lines: tuple[str, ...]) -> ast.Module:
    return ast.parse("\n".join(line.rstrip("\n") for line in lines))


@functools.cache
def _globals_of(file: str) -> dict[str, Any]:
    wanted = real_path(file)
    for module in list(sys.modules.values()):
        names = vars(module) if inspect.ismodule(module) else {}
        if isinstance(path := names.get("__file__"), str) and real_path(path) == wanted:
            return names
    return {}
