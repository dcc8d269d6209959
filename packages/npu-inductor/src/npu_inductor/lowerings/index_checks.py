"""An operator that passes indices on, and fails unless each is at least zero and less than a size."""

from __future__ import annotations

from typing import Any

import sympy
import torch
from torch import Tensor
from torch._inductor import lowering
from torch._inductor.virtualized import ops

from npu_inductor.lowerings.table import Value, lowers


@torch.library.custom_op("npu_inductor::checked_index", mutates_args=())
def _checked(index: Tensor, size: int) -> Tensor:
    outside = index[(index < 0) | (index >= size)]
    if len(outside):
        raise IndexError(f"index {int(outside[0])} is out of bounds for a dimension of size {size}")
    return index.clone()


@_checked.register_fake
def _result(index: Tensor, size: int) -> Tensor:
    return torch.empty_like(index)


CHECKED_INDEX = torch.ops.npu_inductor.checked_index.default


@lowers(CHECKED_INDEX)
def _lower(index: Value, size: sympy.Expr) -> Value:
    def check(value: Any) -> Any:
        return ops.index_expr(ops.indirect_indexing(value, size, wrap_neg=False), index.get_dtype())

    return lowering.make_pointwise(check)(index)
