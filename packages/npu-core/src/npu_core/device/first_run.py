"""Builds the libraries that kernels need beside the device, in a first run.

The script stands still in its first import until the device is built, and has not yet shown whether it runs kernels.
So its text is searched for signs of them. A wrong guess costs only time: a library is also built when it is needed.
"""

from __future__ import annotations

import contextlib
import modulefinder
import re
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

from npu_core import plugins
from npu_core.errors import NpuError
from npu_core.sanitizing import SANITIZE
from npu_core.toolchain import find_compiler

_HAND_WRITTEN = re.compile(rb"^\s*(import|from)\s+(pypto|tilelang)", re.MULTILINE)
_GENERATED = re.compile(rb"\btorch\.compile\b|\binductor_npu_ext\b")
_MOST_MODULES = 50


def build_ahead_for_script() -> None:
    text = _program_text()
    hand_written = "pypto_pro" in sys.modules or bool(_HAND_WRITTEN.search(text))
    compiles = bool(_GENERATED.search(text))
    if hand_written or compiles or SANITIZE.get():
        build_ahead_for_kernels(hand_written)
    if compiles:
        # It is the largest part of torch's compiler that does not look at devices, and so can come before this one.
        import_module("sympy")


def build_ahead_for_kernels(hand_written: bool) -> None:
    # Whatever is wrong with the compiler or the settings is raised again when a library is needed.
    with contextlib.suppress(NpuError):
        find_compiler().identity()  # Within the hooks, its failure would be blamed on a plugin.
        for library in plugins.manager().collect("npu_libraries", hand_written=hand_written):
            library.build_ahead()


class _NearbyModules(modulefinder.ModuleFinder):
    """A script may lie beside a whole framework, which would take longer to search than the builds take."""

    def load_module(self, *arguments: Any, **keywords: Any) -> Any:
        if len(self.modules) >= _MOST_MODULES:
            raise ImportError("enough modules have been searched")
        return super().load_module(*arguments, **keywords)


def _program_text() -> bytes:
    """The source of the main script, and of the modules in its folder that it imports."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script is None or not Path(script).is_file():
        return b""
    finder = _NearbyModules([str(Path(script).parent)])
    # The finder compiles what it finds. Python reports the faults of those files when it imports them.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        finder.run_script(script)
    files = (getattr(module, "__file__", None) or "" for module in finder.modules.values())
    return b"\n".join(Path(file).read_bytes() for file in files if file.endswith(".py") or file == script)
