"""`tilelang.profiler.bench`."""

from npu_tilelang_migrate.runtime.profiler import do_bench

__all__ = ["do_bench"]
