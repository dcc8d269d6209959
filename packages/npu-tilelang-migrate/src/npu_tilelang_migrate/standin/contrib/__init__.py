"""`tilelang.contrib`."""

from npu_tilelang_migrate.standin.contrib import nvcc

__all__ = ["nvcc"]
