"""The C++ libraries that are built once for a user, and building them ahead of their use.

A build ahead runs in a process of its own, which takes the entry's lock as any other user of the cache does. So
whoever needs the library just fetches it: that waits for the lock and, if the build has failed, builds again and
raises the error where it belongs. No thread is left in this process to trouble a fork or an import.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from npu_core import cache
from npu_core.base import children
from npu_core.cache.layout import MANIFEST
from npu_core.toolchain import find_compiler

# GCC spends a tenth of its time on collecting garbage, and frees little. Clang ignores this.
_QUICKER_BUILD = ("--param=ggc-min-heapsize=1000000",)
_LOWER_PRIORITY = 3
"""This halves a build's share of a busy core, and so cannot starve it."""

_builders: dict[cache.Entry, subprocess.Popen[str]] = {}


@dataclass(frozen=True)
class Library:
    """A shared library in the cache."""

    entry: cache.Entry
    file: str
    sources: Sequence[Path]
    list_flags: Callable[[], Sequence[str]]
    """It is called only for a build."""

    def is_built(self) -> bool:
        return os.path.exists(self.entry.path / MANIFEST)

    def fetch(self) -> Path:
        """The library's file, which is built first if it has to be."""
        folder = cache.fetch(self.entry, self._build)
        if builder := _builders.pop(self.entry, None):
            children.stop(builder)
        return folder / self.file

    def build_ahead(self, *, is_urgent: bool = False) -> None:
        """Start the build beside this process, if it is still to do and there is a second core. It ends with it."""
        if self.entry in _builders or self.is_built() or len(os.sched_getaffinity(0)) < 2:
            return
        entry, niceness = self.entry, 0 if is_urgent else _LOWER_PRIORITY
        order = [entry.name, entry.digest, entry.root, self.file, self.sources, self.list_flags(), niceness]
        with contextlib.suppress(OSError):  # Then `fetch` builds it.
            _builders[entry] = children.start([sys.executable, "-P", "-m", __name__, json.dumps(order, default=str)])

    def _build(self, folder: Path) -> None:
        # As one unit, the headers are read once.
        (folder / "unit.cpp").write_text("")
        includes = [flag for source in self.sources for flag in ("-include", str(source))]
        find_compiler().build_library(["unit.cpp"], self.file, [*includes, *_QUICKER_BUILD, *self.list_flags()], folder)


def _build_for_parent(order: str) -> None:
    children.end_with_parent()
    name, digest, root, file, sources, flags, niceness = json.loads(order)
    os.nice(niceness)
    Library(cache.Entry(name, digest, Path(root)), file, sources, lambda: flags).fetch()


if __name__ == "__main__":
    _build_for_parent(sys.argv[1])
