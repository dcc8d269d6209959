"""Writes slices of a tensor by index."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.device.operators import checks
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import FLOAT8

_DTYPES = (*checks.FLOATS, torch.bool, torch.int8, torch.int64)
_PADDING = -1


@operator("npu_scatter_nd_update_(Tensor(a!) self, Tensor indices, Tensor updates) -> Tensor(a!)", in_place=("input",))
def npu_scatter_nd_update_(input: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Writes `updates` in place. Each row of `indices` gives a position along the first axes of the input.

    The dtypes are the floats, bool, int8 and int64, and on the 950 also the 8-bit floats. `indices` has at least 2
    axes. A row that starts with -1 is padding and is left out. Any other index outside the input is refused.
    """
    checks.require_dtype((*_DTYPES, *FLOAT8) if checks.is_950() else _DTYPES, input=input)
    checks.require_same_dtype(input=input, updates=updates)
    checks.require_dtype(checks.INDICES, indices=indices)
    checks.require_rank(range(1, 9), input=input)
    checks.require_rank(range(2, 9), indices=indices)
    depth = indices.shape[-1]
    checks.require_choice(range(1, input.ndim + 1), **{"the last size of indices": depth})
    checks.require_shape((*indices.shape[:-1], *input.shape[depth:]), updates=updates)
    if checks.has_values(indices):
        kept = indices[..., 0] != _PADDING
        columns = indices[kept].unbind(-1)
        for axis, column in enumerate(columns):
            checks.require_values(0, input.shape[axis], **{f"indices[..., {axis}]": column})
        input[columns] = updates[kept]
    return input


@operator("npu_scatter_nd_update(Tensor self, Tensor indices, Tensor updates) -> Tensor", one_kernel=True)
def npu_scatter_nd_update(input: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """`npu_scatter_nd_update_` on a copy of the input."""
    updated: Tensor = npu_scatter_nd_update_.formula(input.clone(), indices, updates)
    return updated
