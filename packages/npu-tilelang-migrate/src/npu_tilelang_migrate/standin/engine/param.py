"""`tilelang.engine.param`."""

from npu_tilelang_migrate.runtime.parameters import KernelParam

__all__ = ["KernelParam"]
