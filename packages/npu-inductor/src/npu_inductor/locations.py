"""The user's source lines, from the stack traces that Dynamo leaves on FX nodes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

import torch
from torch.fx import Node

from npu_core.diagnostics import Location

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+), in (.+)$', re.MULTILINE)
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def location_of(origins: Iterable[Node]) -> Location | None:
    """The innermost line outside torch that led to the last of these nodes that has one."""
    for origin in sorted(origins, reverse=True):
        place = None
        for file, line, function in _FRAME.findall(origin.meta.get("stack_trace") or ""):
            if not file.startswith(_TORCH_FOLDER):
                place = Location(file, int(line), function=function, caller=place)
        if place is not None:
            return place
    return None
