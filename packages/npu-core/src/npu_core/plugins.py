"""Finds plugins through the entry-point group `npu`, and fingerprints their code."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import pkgutil
import sys
import time
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import pluggy

from npu_core import hookspecs
from npu_core.base.logs import log

__all__ = ["PluginManager", "fingerprint", "manager", "registered"]

_SOURCE_SUFFIXES = {".py", ".h", ".hpp", ".cpp"}
_TOOLKIT = ("npu_core", "npu_debug", "npu_inductor", "npu_pypto", "npu_tilelang_migrate", "npu_triton")
_STARTED = time.time_ns()
_ITEM_TYPES: dict[str, str | tuple[str]] = {
    "npu_targets": "builtins:str",
    "npu_libraries": "npu_core.libraries:Library",
    "npu_instructions": "npu_core.ops:Instruction",
    "npu_passes": "npu_core.pipeline:Pass",
    "npu_settings": "npu_core.settings:Setting",
    "npu_standins": ("builtins:str",),
    "npu_lowerings": ("collections.abc:Callable",),
    "npu_operators": "npu_core.device.operators:Operator",
    "npu_pl_names": ("builtins:object",),
    "npu_tilelang_names": ("builtins:object",),
}
"""The class of the items that each hook returns. A tuple stands for pairs of a name and a value of that class.

For a hook that is not listed, the code that calls it checks the items.
"""


class PluginManager(pluggy.PluginManager):
    """pluggy's manager, which also remembers the plugins that failed to load."""

    def __init__(self) -> None:
        super().__init__("npu")
        self.add_hookspecs(hookspecs)
        self.failures: dict[str, str] = {}
        self.distributions: dict[str, str] = {}
        self._skipped: set[tuple[str, str]] = set()

    def load_installed(self) -> None:
        # pluggy calls the latest plugin first, so the built-in ones go in before those that may override them.
        found = metadata.entry_points(group="npu")
        for entry in sorted(found, key=lambda entry: (_rank(entry.module), entry.name)):
            if self.has_plugin(entry.name):
                self._note_failure(entry, "another plugin has the same name")
                continue
            try:
                self.register(entry.load(), entry.name)
                self.check_pending()
            except (Exception, SystemExit) as error:
                if self.has_plugin(entry.name):
                    self.unregister(name=entry.name)
                self._note_failure(entry, f"{type(error).__name__}: {error}")
            else:
                self.distributions[entry.name] = f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""

    def collect(self, hook: str, **arguments: Any) -> list[Any]:
        """Everything that a registration hook offers, the toolkit's own first."""
        return [item for _, item in self.offers(hook, **arguments)]

    def offers(self, hook: str, **arguments: Any) -> Iterator[tuple[str, Any]]:
        """As `collect`, each item with the name of its plugin.

        Plugins import their code inside their hooks, so this is where a broken one shows. It is named in a warning,
        once, and skipped. The toolkit's own hooks that shape kernels raise instead: kernels would come out wrong.
        """
        for implementation in getattr(self.hook, hook).get_hookimpls():
            name = implementation.plugin_name
            try:
                items = _items_of(hook, implementation.function(*(arguments[key] for key in implementation.argnames)))
            except (Exception, SystemExit) as error:
                if hook in hookspecs.SHAPING_HOOKS and is_built_in(implementation.function.__module__):
                    raise
                if (name, hook) not in self._skipped:
                    self._skipped.add((name, hook))
                    what, reason = hook.removeprefix("npu_").replace("_", " "), f"{type(error).__name__}: {error}"
                    log.warning(f"The {what} of plugin {name!r} are skipped: {reason}", plugin=name)
            else:
                yield from ((name, item) for item in items)

    def _note_failure(self, entry: metadata.EntryPoint, reason: str) -> None:
        self.failures[entry.name] = reason
        log.warning(f"Plugin {entry.name!r} ({entry.value}) did not load and is skipped: {reason}", plugin=entry.name)


def _items_of(hook: str, result: Any) -> list[Any]:
    """A hook's items. A wrong one would otherwise fail far from its plugin, and stop work that does not need it."""
    if isinstance(result, str | Mapping):
        raise TypeError(f"the hook must return a list, not a {type(result).__name__}")
    items, wanted = list(result or ()), _ITEM_TYPES.get(hook, "builtins:object")
    kind = pkgutil.resolve_name(wanted if isinstance(wanted, str) else wanted[0])
    for item in items:
        match wanted, item:
            case (str(), value) | ([_], [str(), value]) if isinstance(value, kind):
                pass
            case _:
                pair = "" if isinstance(wanted, str) else "pair of a name and any "
                raise TypeError(f"{item!r} is no {pair}`{kind.__name__}`")
    return items


def is_built_in(module: str) -> bool:
    return _rank(module) < len(_TOOLKIT)


def _rank(module: str) -> int:
    package = module.partition(".")[0]
    return _TOOLKIT.index(package) if package in _TOOLKIT else len(_TOOLKIT)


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


def shaping_hooks() -> tuple[pluggy.HookImpl, ...]:
    """The hooks that can shape a kernel. Within a process they are a key that, unlike `fingerprint`, reads no file."""
    hooks = (getattr(manager().hook, name) for name in hookspecs.SHAPING_HOOKS)
    return tuple(impl for hook in hooks for impl in hook.get_hookimpls())


def fingerprint() -> str:
    """A hash of the code of every plugin that can shape a kernel."""
    modules = (inspect.getmodule(impl.function) for impl in shaping_hooks())
    packages = sorted({module.__name__.partition(".")[0] for module in modules if module is not None})
    return hashlib.sha256("".join(map(_package_digest, packages)).encode()).hexdigest()


def _package_digest(name: str) -> str:
    """After an edit, nothing tells which text this process has imported. What it builds then is for itself alone."""
    changes = tuple(map(_last_change, _source_files(name)))
    is_edited = any(_STARTED <= change <= time.time_ns() for change in changes)
    return _content_digest(name, changes) + (f"edited since {_STARTED}" if is_edited else "")


def _last_change(path: Path) -> int:
    try:
        return path.stat().st_ctime_ns
    except OSError:
        return _STARTED


@functools.cache
def _source_files(name: str) -> list[Path]:
    """The source files of an imported top-level package or module."""
    module = sys.modules[name]
    folders = [Path(folder) for folder in getattr(module, "__path__", [])]
    files = [path for folder in folders for path in sorted(folder.rglob("*")) if path.suffix in _SOURCE_SUFFIXES]
    if not folders and (single := getattr(module, "__file__", None)):
        files = [Path(single)]
    return list(filter(Path.is_file, files))


@functools.cache
def _content_digest(name: str, _changes: tuple[int, ...]) -> str:
    digest = hashlib.sha256(name.encode())
    for path in _source_files(name):
        with contextlib.suppress(FileNotFoundError):
            digest.update(path.read_bytes())
    return digest.hexdigest()
