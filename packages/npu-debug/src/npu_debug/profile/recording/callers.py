"""Finds the module and the user's line on whose behalf the device now works.

It reads the Python stack. Hooks on modules would do too, but Dynamo would trace them, and compile another model.
"""

from __future__ import annotations

import sys
import threading
from collections import ChainMap
from dataclasses import dataclass, field
from types import FrameType

from torch.fx import GraphModule
from torch.nn import Module

from npu_core.profiling.origins import Origin, is_users_file, origin_of_generated_line
from npu_core.torch_compat import profiling as torch_names
from npu_debug.profile.recording.modules import ModuleNames

_NODES_KEPT = 1 << 18
"""A backward pass finds the origins of this many of the latest forward operators."""
_UNCOMPILED = "it is in no graph that Inductor compiled"


@dataclass
class _Stack:
    file: str = ""
    line: int = 0
    modules: list[Module] = field(default_factory=list)
    """The outermost is first."""
    generated: Origin | None = None
    """What a compiled graph says of its line that runs."""
    is_compiled: bool = False
    is_in_backward_call: bool = False


class _Thread(threading.local):
    def __init__(self) -> None:
        self.nodes_seen = 0
        self.recomputed: dict[int, Origin] = {}
        """The nodes that a backward pass has made, as a checkpoint does. Their numbers repeat other threads'."""


class Callers:
    def __init__(self) -> None:
        self._names, self._thread = ModuleNames(), _Thread()
        self._by_node: dict[int, Origin] = {}

    def note_forward(self) -> None:
        """Remember the origin of the nodes that autograd has made since the last call, for their backward."""
        made, seen = torch_names.autograd_nodes_made(), self._thread.nodes_seen
        if made > seen:
            origin = self._outside_graph(_read_stack(sys._getframe()))
            known = self._thread.recomputed if origin.is_backward else self._by_node
            known |= {node % _NODES_KEPT: origin for node in range(max(seen, made - _NODES_KEPT), made)}
            self._thread.nodes_seen = made

    def origin(self, *, is_eager: bool) -> Origin:
        stack = _read_stack(sys._getframe())
        outer = self._outside_graph(stack)
        if (inner := stack.generated) is None:
            return outer._replace(fallback=_UNCOMPILED if is_eager and stack.is_compiled else "")
        module = (outer.module + inner.module).strip(".") if inner.module.startswith(".") else inner.module
        file, line = (inner.file, inner.line) if inner.file else (outer.file, outer.line)
        # Inductor also calls some operators of its own accord, such as to copy an input.
        fallback = (inner.fallback or "Inductor calls it") if is_eager else ""
        return Origin(module, file, line, outer.is_backward, fallback)

    def _outside_graph(self, stack: _Stack) -> Origin:
        module = self._names.of(stack.modules)
        if (node := torch_names.running_autograd_node()) is None:
            return Origin(module, stack.file, stack.line)
        # A node that adds up a parameter's gradient has no forward operator, and the largest number there is.
        known = ChainMap(self._thread.recomputed if stack.is_in_backward_call else {}, self._by_node)
        forward = known.get(node % _NODES_KEPT) if node < sys.maxsize else None
        place = stack if stack.file else forward or _call_of_backward()
        return Origin(module or (forward.module if forward else ""), place.file, place.line, is_backward=True)


def _read_stack(frame: FrameType | None, *, past_backward: bool = False) -> _Stack:
    """What called `backward()` says nothing of the operator, so reading ends there."""
    stack = _Stack()
    while frame is not None:
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if str(frame.f_globals.get("__name__")).startswith(torch_names.GENERATED_MODULES):
            if not stack.file and not stack.generated:  # A user's own operator, which the graph calls, has its line.
                stack.generated = origin_of_generated_line(file, frame.f_lineno)
        elif is_users_file(file):
            if not stack.file:
                stack.file, stack.line = file, frame.f_lineno
        elif function == torch_names.MODULE_CALL:
            if isinstance(module := frame.f_locals.get("self"), Module) and not isinstance(module, GraphModule):
                stack.modules.insert(0, module)
        elif function == torch_names.COMPILED_CALL:
            stack.is_compiled = True
        elif function == torch_names.BACKWARD_CALL and not past_backward:
            stack.is_in_backward_call = True
            break
        frame = frame.f_back
    return stack


def _call_of_backward() -> _Stack:
    """Autograd's threads have no Python frames. Most likely the main thread is in `backward()`."""
    return _read_stack(sys._current_frames().get(threading.main_thread().ident or 0), past_backward=True)
