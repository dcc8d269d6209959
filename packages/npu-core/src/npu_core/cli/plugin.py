"""The built-in commands and the core's settings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from npu_core import settings
from npu_core.hookspecs import hookimpl


@hookimpl
def npu_settings() -> Iterable[settings.Setting[Any]]:
    return settings.CORE_SETTINGS


@hookimpl
def npu_commands() -> Iterable[tuple[str, Any]]:
    from npu_core.cli import cache, doctor, enable, plugins, run

    return [
        ("run", run.run),
        ("enable", enable.enable),
        ("disable", enable.disable),
        ("doctor", doctor.doctor),
        ("plugins", plugins.list_plugins),
        ("cache", cache.commands),
    ]
