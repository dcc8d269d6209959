"""`torchair.inference`."""

from __future__ import annotations

from typing import NoReturn

from npu_core.device.compiling.graph_backends import TORCHAIR
from npu_core.device.missing import not_provided

cache_compile = TORCHAIR.cache_compile


def set_dim_gears(t: object, dim_gears: dict[int, list[int]]) -> None:
    """The graph engine builds a graph for each of these sizes. The stand-in runs any size."""


def __getattr__(name: str) -> NoReturn:
    raise not_provided("torchair.inference", name)
