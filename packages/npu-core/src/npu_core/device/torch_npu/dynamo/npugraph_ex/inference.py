"""`npugraph_ex.inference`."""

from __future__ import annotations

from typing import NoReturn

from npu_core.device.compiling.graph_backends import NPUGRAPH_EX
from npu_core.device.missing import not_provided

cache_compile = NPUGRAPH_EX.cache_compile


def __getattr__(name: str) -> NoReturn:
    raise not_provided("npugraph_ex.inference", name)
