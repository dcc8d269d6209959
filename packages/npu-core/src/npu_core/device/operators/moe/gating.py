"""Chooses the experts of each token. Of two that score the same, the first wins."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from npu_core.device.operators import checks
from npu_core.device.operators.definition import operator
from npu_core.device.operators.unwritten import poison_like

_MAX_EXPERTS, _MAX_K = 2048, 1024
_GROUP_ALIGNMENT = 32
_SOFTMAX, _SIGMOID = 0, 1


@operator(
    "npu_moe_gating_top_k_softmax(Tensor x, Tensor? finished=None, int k=1) -> (Tensor, Tensor, Tensor)",
    one_kernel=True,
)
def npu_moe_gating_top_k_softmax(x: Tensor, finished: Tensor | None, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `k` largest values of each row's softmax, their experts, and their numbers counted column by column.

    `x` has 2 or 3 axes, and `k` is at most 1024. A row that is `finished` gets the number of experts as its expert.
    """
    checks.require_floats(x=x)
    checks.require_rank((2, 3), x=x)
    checks.require_dtype((torch.bool,), finished=finished)
    checks.require_shape(x.shape[:-1], finished=finished)
    checks.require_choice(range(min(x.shape[-1], _MAX_K) + 1), k=k)
    scores = x.float().softmax(-1)
    experts = _best(scores, k)
    weights = scores.gather(-1, experts).to(x.dtype)
    if finished is not None:
        experts = torch.where(finished[..., None], x.shape[-1], experts)
    numbers = torch.arange(experts.numel(), dtype=torch.int32, device=x.device).reshape(k, *x.shape[:-1])
    return weights, experts.int(), numbers.movedim(0, -1)


@operator(
    "npu_moe_gating_top_k(Tensor x, int k, *, Tensor? bias=None, Tensor? input_ids=None, Tensor? tid2eid=None, "
    "int k_group=1, int group_count=1, int group_select_mode=0, int renorm=0, int norm_type=0, bool out_flag=False, "
    "float routed_scaling_factor=1.0, float eps=1e-20) -> (Tensor, Tensor, Tensor)",
    gradients=("x",),
    one_kernel=True,
)
def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    bias: Tensor | None,
    input_ids: Tensor | None,
    tid2eid: Tensor | None,
    k_group: int,
    group_count: int,
    group_select_mode: int,
    renorm: int,
    norm_type: int,
    out_flag: bool,
    routed_scaling_factor: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights and the experts of the `k` best scores in the `k_group` best groups, and all the scores.

    A score is the softmax, or with `norm_type=1` the sigmoid, whose weights are then divided by their sum. `bias`
    counts only in the choice. `tid2eid[input_ids]` replaces the choice. There are at most 2048 experts, with each group
    rounded up to 32, and `renorm` is 0. Without `out_flag` the scores hold poison, and the backward pass that reads
    them is refused.
    """
    checks.require_floats(x=x)
    checks.require_rank(2, x=x)
    checks.require_same_dtype(x=x, bias=bias)
    checks.require_shape(x.shape[1:], bias=bias)
    checks.require_choice((0,), renorm=renorm)
    checks.require_choice((_SOFTMAX, _SIGMOID), norm_type=norm_type)
    checks.require_choice((0, 1), group_select_mode=group_select_mode)
    _check_groups(x.shape[1], group_count, k_group, k)
    scores = x.float().softmax(1) if norm_type == _SOFTMAX else x.float().sigmoid()
    if input_ids is not None or tid2eid is not None:
        checks.require_given("for experts from a table", input_ids=input_ids, tid2eid=tid2eid)
        assert input_ids is not None and tid2eid is not None
        checks.require_dtype(checks.INDICES, input_ids=input_ids, tid2eid=tid2eid)
        checks.require_shape(x.shape[:1], input_ids=input_ids)
        checks.require_shape((None, k), tid2eid=tid2eid)
        experts = tid2eid.index_select(0, input_ids).long()
    else:
        groups = (scores if bias is None else scores + bias).unflatten(1, (group_count, x.shape[1] // group_count))
        group_scores = groups.topk(2 if group_select_mode else 1).values.sum(-1)
        is_out = torch.ones_like(group_scores, dtype=torch.bool).scatter(1, _best(group_scores, k_group), False)
        experts = _best(groups.masked_fill(is_out[..., None], -math.inf).flatten(1), k)
    weights = scores.gather(1, experts)
    if norm_type == _SIGMOID:
        weights = weights / (weights.sum(1, keepdim=True) + eps)
    if not out_flag:
        checks.refuse_gradient(weights, "without out_flag")
    return (weights * routed_scaling_factor).to(x.dtype), experts.int(), scores if out_flag else poison_like(scores)


def _best(scores: Tensor, count: int) -> Tensor:
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :count]


def _check_groups(experts: int, group_count: int, k_group: int, k: int) -> None:
    checks.require_choice(range(1, _MAX_EXPERTS // _GROUP_ALIGNMENT + 1), group_count=group_count)
    checks.require_multiple(group_count, **{"the number of experts": experts})
    size, largest = experts // group_count, _MAX_EXPERTS // group_count // _GROUP_ALIGNMENT * _GROUP_ALIGNMENT
    checks.require_choice(range(3, largest + 1), **{"the size of a group": size})
    checks.require_choice(range(1, group_count + 1), k_group=k_group)
    checks.require_choice(range(1, k_group * size + 1), k=k)
