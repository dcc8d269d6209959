"""Keeps torch from taking the stand-in for a Triton that can compile its graphs. It holds for torch 2.10 to 2.14.

The core's finder hides the stand-in from torch until a script imports it. From then on it is in `sys.modules`.
"""

from __future__ import annotations

import builtins
from types import ModuleType
from typing import Any

from torch.utils import _triton

from npu_core.base.imports import before_import


def hide_from_torch() -> None:
    """Call this while the stand-in is being imported."""
    _triton.has_triton_package()  # torch keeps this answer.
    before_import("torch._inductor.runtime.triton_compat", _without_triton)


def _without_triton(module: ModuleType) -> None:
    def import_others(name: str, *args: Any, **kwargs: Any) -> ModuleType:
        if name.partition(".")[0] == "triton":
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return builtins.__import__(name, *args, **kwargs)

    vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_others}
