"""Puts work off until a module that is slow to import has been imported by someone else."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def after_import(name: str, action: Callable[[], object]) -> None:
    """Call `action` as the last step of importing the module `name`, or now if it is imported already."""
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(name, lambda module: None, action))


def before_import(name: str, prepare: Callable[[ModuleType], object]) -> None:
    """Give `prepare` the module `name` before its code runs, unless it is imported already."""
    if name not in sys.modules:
        sys.meta_path.insert(0, _Watcher(name, prepare, lambda: None))


class _Watcher:
    def __init__(self, name: str, prepare: Callable[[ModuleType], object], action: Callable[[], object]) -> None:
        self.name, self.prepare, self.action = name, prepare, action

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.name or name in sys.modules:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            self.prepare(module)
            execute(module)
            self.action()

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
