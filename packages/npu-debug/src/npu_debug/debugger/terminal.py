"""Gives pdb the terminal under pytest, which captures it, and ends the program as its user expects."""

from __future__ import annotations

import bdb
import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    import pytest


class Quit(SystemExit, bdb.BdbQuit):
    """What pdb raises for `quit`. As a `SystemExit`, it prints no traceback through the toolkit's frames."""


def _running_pytest() -> pytest.Config | None:
    plugin = sys.modules.get("npu_core.pytest_plugin")  # Importing it would import pytest, which may be missing.
    return plugin.running[-1] if plugin and plugin.running else None


@contextlib.contextmanager
def released(debugger: bdb.Bdb) -> Iterator[None]:
    """Do what pytest does around a `breakpoint()` of the host: stop capturing, and tell plugins such as its timers."""
    if (config := _running_pytest()) is None:
        yield
        return
    if capture := config.pluginmanager.getplugin("capturemanager"):
        capture.suspend(in_=True)
    config.hook.pytest_enter_pdb(config=config, pdb=debugger)
    try:
        yield
    finally:
        config.hook.pytest_leave_pdb(config=config, pdb=debugger)
        if capture:
            capture.resume()


def quit() -> NoReturn:
    """End the program as pdb's `quit` does, or the run of pytest."""
    if _running_pytest() is not None:
        import pytest

        pytest.exit("Quitting debugger")
    raise Quit(1)
