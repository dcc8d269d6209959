"""`tilelang.engine`, as far as it describes a kernel's parameters."""

from npu_tilelang_migrate.runtime.parameters import KernelParam

__all__ = ["KernelParam"]
