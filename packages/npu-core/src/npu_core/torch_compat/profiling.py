"""The private names of torch that watching operators takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.autograd import profiler as profiler_state
from torch.utils import _python_dispatch

from npu_core.torch_compat.schemas import below_autograd

__all__ = ["QuietMode", "profiler_state", "run_kernel_of"]

MODULE_CALL = "_wrapped_call_impl"
"""The function through which each call of a module goes. Its `self` is the module."""
COMPILED_CALL = "compile_wrapper"
"""The function that `torch.compile` returns."""
BACKWARD_CALL = "_engine_run_backward"
GENERATED_MODULES = "torch._inductor.runtime.compile_tasks."
"""How the name of each module that Inductor has written begins."""
COMPILED_CHILD = "_orig_mod"
"""The name under which the module that `torch.compile` returns holds the user's."""


class QuietMode(_python_dispatch.TorchDispatchMode):
    """A dispatch mode under which `torch.compile` works as ever. It sees the operators that compiled code calls."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch's way imports Dynamo, which takes seconds. Subclasses use `never_compiled`.

    def modes_below(self) -> list[Any]:
        """Within `__torch_dispatch__`, the modes that were entered before this one."""
        return list(_python_dispatch._get_current_dispatch_mode_stack())

    def leave(self) -> None:
        """End the mode, even if others were entered after it. In another thread than its own, this does nothing."""
        stack = _python_dispatch._get_current_dispatch_mode_stack()
        if self in stack:
            later = [_python_dispatch._pop_mode() for _ in stack[stack.index(self) + 1 :]]
            self.__exit__(None, None, None)  # type: ignore[no-untyped-call]
            for mode in reversed(later):
                _python_dispatch._push_mode(mode)


def has_own_dispatch(kind: type) -> bool:
    """A plain subclass, such as `Parameter`, has none, though torch may list it among an operator's types."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__  # type: ignore[attr-defined]


def run_kernel_of(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call an operator's kernel for the npu. Dispatch modes see what the kernel calls, but not the operator again."""
    with torch.overrides.enable_reentrant_dispatch(), below_autograd():
        return operator.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1), *args, **kwargs)


def autograd_nodes_made() -> int:
    """Autograd numbers the nodes of each thread from 0, and makes an operator's node before the operator runs."""
    return int(torch._C._autograd._get_sequence_nr())


def running_autograd_node() -> int | None:
    """The number of the node whose backward this thread runs."""
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def is_tracing() -> bool:
    """Whether operators now run for the compiler's sake, or on fake tensors, and not for the program."""
    fake_mode = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return fake_mode is not None or torch._guards.CompileContext.try_get() is not None
