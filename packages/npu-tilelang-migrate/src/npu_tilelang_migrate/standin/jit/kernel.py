"""`tilelang.jit.kernel`."""

from npu_tilelang_migrate.runtime.compiled import JITKernel

__all__ = ["JITKernel"]
