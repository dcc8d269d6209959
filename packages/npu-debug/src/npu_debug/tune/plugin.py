"""The hook through which `npu tune` joins the toolkit."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from npu_core.hookspecs import hookimpl


@hookimpl
def npu_commands() -> Iterable[tuple[str, Any]]:
    from npu_debug.tune.command import tune

    return [("tune", tune)]
