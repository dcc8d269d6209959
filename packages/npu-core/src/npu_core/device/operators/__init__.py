"""The operators of `torch.ops.npu`. Each is the vendor's schema and a formula in ordinary torch operators."""

from npu_core.device.operators.definition import Operator, operator

__all__ = ["Operator", "operator"]
