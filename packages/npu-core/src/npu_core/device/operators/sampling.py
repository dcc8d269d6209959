"""Filters logits before sampling."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from npu_core.device.operators import checks
from npu_core.device.operators.definition import operator

_MAX_K = 1024


@operator("npu_top_k_top_p(Tensor logits, Tensor? p=None, Tensor? k=None) -> Tensor", one_kernel=True)
def npu_top_k_top_p(logits: Tensor, p: Tensor | None, k: Tensor | None) -> Tensor:
    """Keeps each row's `k` largest logits, and of those the fewest whose probabilities add up to `p`.

    The others become minus infinity. `p` has the dtype of the logits, and `k` is int32, from 1 to 1024 or the length of
    a row. One of the two is needed.
    """
    checks.require_floats(logits=logits)
    checks.require_same_dtype(logits=logits, p=p)
    checks.require_dtype((torch.int32,), k=k)
    checks.require_rank(2, logits=logits)
    checks.require_shape(logits.shape[:1], p=p, k=k)
    size = logits.shape[1]
    ascending, order = logits.float().sort(stable=True)
    if k is None:
        checks.require_given("without k", p=p)
    else:
        # vLLM gives the length of a row for a request that wants no top-k.
        checks.require_values(1, size + 1, k=k)
        checks.require_values(1, _MAX_K + 1, k=torch.where(k == size, 1, k))
        ascending = ascending.masked_fill(ascending < ascending.gather(1, size - k[:, None].long()), -math.inf)
    if p is not None:
        is_unlikely = ascending.softmax(1).cumsum(1) <= 1 - p[:, None].float()
        is_unlikely[:, -1] = False
        ascending = ascending.masked_fill(is_unlikely, -math.inf)
    return ascending.scatter(1, order, ascending).to(logits.dtype)
