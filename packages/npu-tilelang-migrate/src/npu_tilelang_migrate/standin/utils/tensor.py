"""`tilelang.utils.tensor`."""

from npu_tilelang_migrate.runtime.profiler import TensorSupplyType, get_tensor_supply, torch_assert_close

__all__ = ["TensorSupplyType", "get_tensor_supply", "torch_assert_close"]
