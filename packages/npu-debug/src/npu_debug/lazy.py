"""Public names that load at first use: every `npu` command imports the tools, and must not wait for torch."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


def names_from(package: str, **modules: tuple[str, ...]) -> Callable[[str], Any]:
    """A package's `__getattr__`, from the names that each of its modules holds."""
    homes = {name: module for module, names in modules.items() for name in names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return find
