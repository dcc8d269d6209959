"""Merges the attention results of several parts of the keys."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from npu_core.device.operators.checks import (
    FLOATS,
    require_choice,
    require_dtype,
    require_rank,
    require_same_dtype,
    require_shape,
)
from npu_core.device.operators.definition import operator


@operator("npu_attention_update(Tensor[] lse, Tensor[] local_out, int update_type) -> (Tensor, Tensor)")
def npu_attention_update(
    lse: Sequence[Tensor], local_out: Sequence[Tensor], update_type: int
) -> tuple[Tensor, Tensor | None]:
    """The sum of up to 16 partial results, each weighted by its share of the total log-sum-exp.

    The second result is that total with `update_type=1`, and None with 0. An `lse` of +inf, with which the inference
    operators mark a row that sees no key, counts as -inf.
    """
    require_choice((0, 1), update_type=update_type)
    require_choice(range(1, 17), **{"the length of lse": len(lse)})
    require_choice([len(lse)], **{"the length of local_out": len(local_out)})
    sums = {f"lse[{index}]": tensor for index, tensor in enumerate(lse)}
    outs = {f"local_out[{index}]": tensor for index, tensor in enumerate(local_out)}
    require_dtype([torch.float32], **sums)
    require_dtype(FLOATS, **outs)
    require_same_dtype(**outs)
    require_rank(2, **outs)
    require_shape(local_out[0].shape, **outs)
    require_shape(local_out[0].shape[:1], **sums)
    require_choice(range(8, 513, 8), **{"the size of a head": local_out[0].shape[1]})

    lse = [torch.where(part == math.inf, -math.inf, part) for part in lse]
    largest = functools.reduce(torch.maximum, lse)
    total = largest + functools.reduce(torch.add, [(part - largest).exp() for part in lse]).log()
    shares = [out.float() * (part - total).exp()[:, None] for part, out in zip(lse, local_out, strict=True)]
    return functools.reduce(torch.add, shares).to(local_out[0].dtype), total if update_type else None
