"""`tilelang.profiler`."""

from npu_tilelang_migrate.runtime.profiler import Profiler, TensorSupplyType, do_bench

__all__ = ["Profiler", "TensorSupplyType", "do_bench"]
