"""Finds plugins through the entry-point group `npu`, and fingerprints their code."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import pluggy

from npu_core import hookspecs
from npu_core.logs import log

__all__ = ["PluginManager", "fingerprint", "manager", "registered"]

_SOURCE_SUFFIXES = {".py", ".h", ".hpp", ".cpp"}


class PluginManager(pluggy.PluginManager):
    """pluggy's manager, which also remembers the plugins that failed to load."""

    def __init__(self) -> None:
        super().__init__("npu")
        self.add_hookspecs(hookspecs)
        self.failures: dict[str, str] = {}
        self.distributions: dict[str, str] = {}

    def load_installed(self) -> None:
        # pluggy calls the latest plugin first, so the built-in ones go in before those that may override them.
        found = metadata.entry_points(group="npu")
        for entry in sorted(found, key=lambda entry: (not entry.module.startswith("npu_core."), entry.name)):
            if self.has_plugin(entry.name):
                self._note_failure(entry, "another plugin has the same name")
                continue
            try:
                self.register(entry.load(), entry.name)
                self.check_pending()
            except Exception as error:
                if self.has_plugin(entry.name):
                    self.unregister(name=entry.name)
                self._note_failure(entry, f"{type(error).__name__}: {error}")
            else:
                self.distributions[entry.name] = f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""

    def collect(self, hook: str) -> list[Any]:
        """Everything that a registration hook offers, the built-in plugins' first."""
        return [item for items in reversed(getattr(self.hook, hook)()) for item in items]

    def offers(self, hook: str) -> Iterator[tuple[str, Any]]:
        """As `collect`, each item with its plugin's name. A plugin whose hook fails is named in a warning and skipped.

        Plugins import their code inside their hooks, so this is where a broken one shows.
        """
        for implementation in getattr(self.hook, hook).get_hookimpls():
            name = implementation.plugin_name
            try:
                items = list(implementation.function() or ())
            except Exception as error:
                what = hook.removeprefix("npu_").replace("_", " ")
                log.warning(f"The {what} of plugin {name!r} are skipped: {type(error).__name__}: {error}", plugin=name)
            else:
                yield from ((name, item) for item in items)

    def _note_failure(self, entry: metadata.EntryPoint, reason: str) -> None:
        self.failures[entry.name] = reason
        log.warning(f"Plugin {entry.name!r} ({entry.value}) did not load and is skipped: {reason}", plugin=entry.name)


@functools.cache
def manager() -> PluginManager:
    """The process's plugins, loaded at first use."""
    plugins = PluginManager()
    plugins.load_installed()
    return plugins


@contextlib.contextmanager
def registered(plugin: object) -> Iterator[None]:
    """Add a plugin that is not installed, for the length of a `with` block."""
    manager().register(plugin)
    try:
        yield
    finally:
        manager().unregister(plugin)


def fingerprint() -> str:
    """A hash of the code of every plugin that can shape a kernel."""
    plugins = manager()
    hooks = (getattr(plugins.hook, name) for name in hookspecs.SHAPING_HOOKS)
    modules = (inspect.getmodule(impl.function) for hook in hooks for impl in hook.get_hookimpls())
    packages = sorted({module.__name__.partition(".")[0] for module in modules if module is not None})
    return hashlib.sha256("".join(map(package_digest, packages)).encode()).hexdigest()


@functools.cache
def package_digest(name: str) -> str:
    """A hash of the source files of an imported top-level package or module."""
    module = sys.modules[name]
    folders = [Path(folder) for folder in getattr(module, "__path__", [])]
    files = [path for folder in folders for path in sorted(folder.rglob("*")) if path.suffix in _SOURCE_SUFFIXES]
    if not folders and (single := getattr(module, "__file__", None)):
        files = [Path(single)]
    digest = hashlib.sha256(name.encode())
    for path in files:
        if path.is_file():
            digest.update(path.read_bytes())
    return digest.hexdigest()
