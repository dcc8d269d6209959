"""Offers the `triton` stand-in."""

from __future__ import annotations

from collections.abc import Iterable

from npu_core.hookspecs import hookimpl


@hookimpl
def npu_standins() -> Iterable[tuple[str, str]]:
    return [("triton", "npu_triton.standin")]
