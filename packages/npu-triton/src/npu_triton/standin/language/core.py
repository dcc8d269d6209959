"""`triton.language.core`, where Triton defines most names of `triton.language`."""

from __future__ import annotations

import sys
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(sys.modules["npu_triton.standin.language"], name)
