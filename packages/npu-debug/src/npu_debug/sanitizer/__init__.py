"""The sanitizer: runs a kernel step by step on the simulator and reports its silent faults.

The names below are loaded at first use, because every `npu` command imports this package for its plugin.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npu_debug.sanitizer.checker import Outcome, check
    from npu_debug.sanitizer.findings import Finding
    from npu_debug.sanitizer.records import writers_of
    from npu_debug.sanitizer.writers import Writer, Writers

__all__ = ["Finding", "Outcome", "Writer", "Writers", "check", "writers_of"]

_HOMES = {
    "Finding": "findings",
    "Outcome": "checker",
    "Writer": "writers",
    "Writers": "writers",
    "check": "checker",
    "writers_of": "records",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
