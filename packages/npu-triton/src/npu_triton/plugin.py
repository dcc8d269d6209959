"""Offers the `triton` stand-in, and declares its setting."""

from __future__ import annotations

from collections.abc import Iterable

from npu_core.hookspecs import hookimpl
from npu_core.settings import Setting
from npu_triton.settings import CHECK_UB


@hookimpl
def npu_standins() -> Iterable[tuple[str, str]]:
    return [("triton", "npu_triton.standin")]


@hookimpl
def npu_settings() -> Iterable[Setting[bool]]:
    return [CHECK_UB]
