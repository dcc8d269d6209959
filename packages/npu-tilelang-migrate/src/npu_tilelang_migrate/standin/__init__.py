"""What `import tilelang` gives under `npu run`."""

from __future__ import annotations

from npu_core.device import ensure_device
from npu_core.tracing.texts import watch_imports
from npu_tilelang_migrate.model import DType as DataType
from npu_tilelang_migrate.runtime.compiled import JITKernel
from npu_tilelang_migrate.runtime.jit import compile, jit
from npu_tilelang_migrate.runtime.profiler import Profiler, TensorSupplyType
from npu_tilelang_migrate.standin import (
    autotuner,
    cache,
    contrib,
    engine,
    language,
    layout,
    math,
    profiler,
    testing,
    transform,
    tvm,
)
from npu_tilelang_migrate.standin.autotuner import autotune
from npu_tilelang_migrate.standin.cache import clear_cache, disable_cache, enable_cache, is_cache_enabled
from npu_tilelang_migrate.standin.math import cdiv, next_power_of_2
from npu_tilelang_migrate.standin.transform import PassConfigKey

__all__ = [
    "DataType",
    "JITKernel",
    "PassConfigKey",
    "Profiler",
    "TensorSupplyType",
    "autotune",
    "autotuner",
    "cache",
    "cdiv",
    "clear_cache",
    "compile",
    "contrib",
    "disable_cache",
    "enable_cache",
    "engine",
    "is_cache_enabled",
    "jit",
    "language",
    "layout",
    "math",
    "next_power_of_2",
    "profiler",
    "testing",
    "transform",
    "tvm",
]

tvm.serve()
watch_imports()
ensure_device()
