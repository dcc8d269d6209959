"""What `import tilelang` gives under `npu run`."""

from __future__ import annotations

from npu_core.device import ensure_device
from npu_tilelang_migrate.runtime.compiled import JITKernel
from npu_tilelang_migrate.runtime.jit import compile, jit
from npu_tilelang_migrate.standin import cache, language, math, transform
from npu_tilelang_migrate.standin.cache import clear_cache, disable_cache, enable_cache
from npu_tilelang_migrate.standin.math import cdiv, next_power_of_2
from npu_tilelang_migrate.standin.transform import PassConfigKey

__all__ = [
    "JITKernel",
    "PassConfigKey",
    "cache",
    "cdiv",
    "clear_cache",
    "compile",
    "disable_cache",
    "enable_cache",
    "jit",
    "language",
    "math",
    "next_power_of_2",
    "transform",
]

ensure_device()
