"""Makes the calls of a case, and sees which kernels they launch."""

from __future__ import annotations

import contextlib
import importlib
import os
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.verify import values
from npu_tilelang_migrate.migrate.verify.plan import COMPILE, VARIABLES, Case
from npu_tilelang_migrate.runtime.compiled import JITKernel

_MAKERS = ((torch, "empty"), (torch, "empty_like"), (torch, "empty_strided"), (torch.Tensor, "new_empty"))


def play(module: types.ModuleType, case: Case, device: str, **options: Any) -> list[Any]:
    """What the last call returns, and then its arguments as it leaves them. `options` are for `tilelang.compile`."""
    target = vars(module)[case.entry]
    args: Sequence[Any] = ()
    kwargs: Any = {}
    with _marking_new_tensors(), contextlib.ExitStack() as stack:
        for method, args, kwargs in values.unpacked(values.copied(case.calls, device), module):
            if method == VARIABLES:
                stack.enter_context(mock.patch.dict(vars(module), kwargs))
            elif method == COMPILE:
                target = importlib.import_module("tilelang").compile(target, **kwargs, **options)
            else:
                target = (getattr(target, method) if method else target)(*args, **kwargs)
    # A kernel without results gives None or, in some releases of TileLang, an empty list.
    outputs = [*((target or [None]) if isinstance(target, list | tuple) else [target]), *args, *kwargs.values()]
    return [output.detach().cpu() if isinstance(output, torch.Tensor) else None for output in outputs]


@contextlib.contextmanager
def _marking_new_tensors() -> Iterator[None]:
    def marking(make: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        def marked(*args: Any, **kwargs: Any) -> torch.Tensor:
            made = make(*args, **kwargs)
            if made.device.type != "cpu":
                values.mark_unwritten(made.detach())
            return made

        return marked

    with contextlib.ExitStack() as stack:
        for owner, name in _MAKERS:
            stack.enter_context(mock.patch.object(owner, name, marking(getattr(owner, name))))
        yield


@contextlib.contextmanager
def launches() -> Iterator[list[JITKernel]]:
    """The kernels that are launched in the block: one public function may hold several."""
    launched: list[JITKernel] = []
    call = JITKernel.__call__

    def noting(self: JITKernel, *args: Any, **kwargs: Any) -> Any:
        launched.append(self)
        return call(self, *args, **kwargs)

    with mock.patch.object(JITKernel, "__call__", noting):
        yield launched


def kernel_behind(made: Any) -> object:
    """What the autotuner returns only passes its calls on to a kernel."""
    return made.kernel if hasattr(type(made), "get_tuner_result") else made


def place_of(kernel: m.Kernel) -> tuple[str, int]:
    """The real path of a kernel's file, and the line of its `def`."""
    assert kernel.location is not None and kernel.node is not None
    return os.path.realpath(kernel.location.file), kernel.node.lineno
