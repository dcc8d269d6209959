"""The private names of torch that watching operators takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.autograd import profiler as profiler_state
from torch.utils import _python_dispatch

from npu_core.torch_compat.schemas import below_autograd

__all__ = ["QuietMode", "profiler_state", "run_kernel_of"]


class QuietMode(_python_dispatch.TorchDispatchMode):
    """A dispatch mode under which `torch.compile` works as ever. It sees the operators that compiled code calls."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch's way imports Dynamo, which takes seconds. Subclasses use `never_compiled`.

    def leave(self) -> None:
        """End the mode, even if others were entered after it. In another thread than its own, this does nothing."""
        stack = _python_dispatch._get_current_dispatch_mode_stack()
        if self in stack:
            later = [_python_dispatch._pop_mode() for _ in stack[stack.index(self) + 1 :]]
            self.__exit__(None, None, None)  # type: ignore[no-untyped-call]
            for mode in reversed(later):
                _python_dispatch._push_mode(mode)


def run_kernel_of(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call an operator's kernel for the npu. Dispatch modes see what the kernel calls, but not the operator again."""
    with torch.overrides.enable_reentrant_dispatch(), below_autograd():
        return operator.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.PrivateUse1), *args, **kwargs)
