"""`npugraph_ex.scope`: a hint on where operators run, which changes no result."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

from npu_core.device.missing import not_provided


def limit_core_num(op_aicore_num: int, op_vectorcore_num: int, stream: object = None) -> AbstractContextManager[None]:
    return nullcontext()


def __getattr__(name: str) -> NoReturn:
    raise not_provided("npugraph_ex.scope", name)
