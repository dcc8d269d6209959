"""What the core knows of the sanitizer, which a plugin provides."""

from __future__ import annotations

from npu_core import plugins, settings
from npu_core.base import extras
from npu_core.diagnostics import Diagnostic

SANITIZE = settings.Setting("NPU_SANITIZE", settings.FLAG, False, "Run every kernel under the sanitizer.")
"""The plugin that provides the sanitizer offers this setting."""

EQUAL_STORES = "equal_stores"
"""A key of `Options.extras`: in this language it is usual for cores to store the same values to the same place."""

pending_errors: dict[Diagnostic, None] = {}
"""The errors that checks of first launches have found. They fail the process, unless a test runner takes them out."""


def require_sanitizer(asked_by: str) -> None:
    """Without this, a run that nothing checked would pass for a clean one."""
    if all(setting.variable != SANITIZE.variable for setting in plugins.manager().collect("npu_settings")):
        raise extras.missing(asked_by, "debug")
