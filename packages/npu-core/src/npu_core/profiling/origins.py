"""Where in the user's program a piece of the device's work comes from."""

from __future__ import annotations

import functools
import importlib.util
import json
import linecache
import os
import sysconfig
from typing import NamedTuple

from npu_core.diagnostics import Location

_PACKAGES = "torch", "npu_core", "npu_debug", "npu_inductor", "npu_pypto", "npu_tilelang_migrate", "npu_triton"
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
_MARK = "# Origin: "


class Origin(NamedTuple):
    module: str = ""
    """Such as `GPT.blocks.0.attention`. One that starts with a dot, or is one, is relative to the module that runs."""
    file: str = ""
    line: int = 0
    is_backward: bool = False
    """If so, the module and the line are those of the forward operator."""
    fallback: str = ""
    """Why an operator runs eagerly under `torch.compile`."""

    def to_comment(self) -> str:
        """A line for generated code. It covers the lines below it, and costs the compiled model no time."""
        return _MARK + json.dumps(self)


@functools.cache
def origin_of_generated_line(file: str, line: int) -> Origin | None:
    """What the nearest comment of `Origin.to_comment` above that line says, within its function."""
    for text in map(str.strip, reversed(linecache.getlines(file)[:line])):
        if text.startswith(_MARK):
            return Origin(*json.loads(text.removeprefix(_MARK)))
        if text.startswith("def "):
            break
    return None


def users_place(location: Location | None) -> Location | None:
    """The innermost call that leads to a location and lies in a user's file."""
    return next((place for place in location.chain() if is_users_file(place.file)), None) if location else None


@functools.cache
def is_users_file(file: str) -> bool:
    """Libraries of models count as the user's. Python, torch, the toolkit and text with no file, as `<ir>`, do not."""
    is_standard = file.startswith(_STANDARD_LIBRARY) and not file.startswith(f"{_STANDARD_LIBRARY}site-packages")
    return not (is_standard or file.startswith(("<", *_package_folders())))


@functools.cache
def _package_folders() -> tuple[str, ...]:
    specs = filter(None, map(importlib.util.find_spec, _PACKAGES))
    return tuple(os.path.join(folder, "") for spec in specs for folder in spec.submodule_search_locations or ())
