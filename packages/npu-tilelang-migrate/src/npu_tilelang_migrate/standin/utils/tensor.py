"""`tilelang.utils.tensor`."""

from npu_tilelang_migrate.runtime.profiler import TensorSupplyType, torch_assert_close

__all__ = ["TensorSupplyType", "torch_assert_close"]
