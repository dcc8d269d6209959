"""`torchair.scope`: hints on where operators run, which change no result. The stand-in keeps program order."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

import torch

from npu_core.device.missing import not_provided


def npu_stream_switch(
    stream_tag: str, stream_priority: int = 0, enable_inner_parallel: bool = True
) -> AbstractContextManager[None]:
    return nullcontext()


def npu_wait_tensor(self: torch.Tensor, dependency: torch.Tensor) -> torch.Tensor:
    return self


def super_kernel(scope: str | None, options: str = "") -> AbstractContextManager[None]:
    return nullcontext()


def limit_core_num(op_aicore_num: int, op_vectorcore_num: int) -> AbstractContextManager[None]:
    return nullcontext()


def op_never_timeout(enable: bool = True) -> AbstractContextManager[None]:
    return nullcontext()


def __getattr__(name: str) -> NoReturn:
    raise not_provided("torchair.scope", name)
