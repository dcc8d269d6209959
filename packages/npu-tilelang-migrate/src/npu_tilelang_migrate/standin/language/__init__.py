"""`tilelang.language`. Most names get their meaning when a kernel is read, from that kernel's dialect."""

from __future__ import annotations

from typing import Any

from npu_tilelang_migrate.dialects.shared import scalars, structure
from npu_tilelang_migrate.reader import names

# What a script needs as a real value before any kernel is read.
_OUTSIDE_KERNELS = {
    name: value
    for name, value in (scalars.NAMES | structure.NAMES).items()
    if isinstance(value, str | type | structure.TensorMaker) or name in ("prim_func", "macro")
}


def __getattr__(name: str) -> Any:
    return _OUTSIDE_KERNELS[name] if name in _OUTSIDE_KERNELS else getattr(names.Name(""), name)
