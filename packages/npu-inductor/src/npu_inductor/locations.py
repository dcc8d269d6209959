"""The user's source lines and modules, from the stacks that Dynamo leaves on FX nodes."""

from __future__ import annotations

import os
import re
import site
from collections.abc import Iterable

import torch
from torch.fx import Node

import npu_core
from npu_core.diagnostics import Location

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+), in (.+)$', re.MULTILINE)
_KEY = re.compile(r"""(?:\._modules)?\[['"]?(.*?)['"]?\]""")
_RUNNING_MODULE = re.compile(r"L\['(?:self|fn)'\]")
"""Dynamo's names for the module whose `forward` it traces. It calls one of torch's own modules as `fn`."""
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_LIBRARY_FOLDERS = tuple(
    folder + os.sep for folder in (*site.getsitepackages(), site.getusersitepackages(), *npu_core.__path__)
)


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


def users_line(node: Node) -> str:
    """The innermost line that led to a node and is in no installed library. If a library was compiled, its line."""
    if (place := location_of([node])) is None:
        return ""
    return str(next((call for call in place.chain() if not call.file.startswith(_LIBRARY_FOLDERS)), place))


def module_of(node: Node) -> str:
    """The innermost module that led to a node, or to its forward node, in the form of `Origin.module`."""
    stack = list((node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}).values())
    if not stack:
        return "."
    path = stack[-1][0]
    if running := _RUNNING_MODULE.match(path):
        return _KEY.sub(r".\1", path[running.end() :]) or "."
    # As in an eager model, the outermost module goes by its class.
    root, kind = next((outer, kind) for outer, kind in stack if path.startswith(outer))
    return getattr(kind, "__name__", str(kind)) + _KEY.sub(r".\1", path.removeprefix(root))
