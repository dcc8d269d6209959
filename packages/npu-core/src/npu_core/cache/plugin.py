"""The built-in cache: folders on the local disk."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from npu_core.cache import store
from npu_core.cache.layout import Entry
from npu_core.hookspecs import hookimpl


@hookimpl(trylast=True)
def npu_cache(entry: Entry, build: Callable[[Path], None]) -> Path:
    return store.provide(entry, build)
