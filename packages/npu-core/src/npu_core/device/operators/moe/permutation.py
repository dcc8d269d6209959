"""Copies each token once for each of its experts, sorted by expert, and merges the copies again."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from npu_core.device.operators import checks
from npu_core.device.operators.definition import operator

_MAX_TOP_K = 512
_SORTABLE = (1 << 24) - 1
"""The chip sorts integers as float32."""


def inverse_of(order: Tensor) -> Tensor:
    """For each element, its place in a permutation."""
    return order.scatter(0, order, torch.arange(order.shape[0], device=order.device))


@operator(
    "npu_moe_token_permute(Tensor tokens, Tensor indices, int? num_out_tokens=None, bool padded_mode=False) "
    "-> (Tensor, Tensor)",
    gradients=("tokens",),
    one_kernel=True,
)
def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None, padded_mode: bool
) -> tuple[Tensor, Tensor]:
    """A copy of each token for each of its experts in `indices`, sorted by expert, and the row that each copy went to.

    A token has at most 512 experts. `num_out_tokens` cuts the copies as the end of a slice does, unless it is 0.
    `padded_mode` is refused.
    """
    checks.require_floats(tokens=tokens)
    checks.require_dtype(checks.INDICES, indices=indices)
    checks.require_rank(2, tokens=tokens)
    checks.require_shape(tokens.shape[:1], (tokens.shape[0], None), indices=indices)
    checks.require_choice((False,), padded_mode=padded_mode)
    top_k = indices.shape[1] if indices.ndim == 2 else 1
    checks.require_choice(range(1, _MAX_TOP_K + 1), **{"the number of a token's experts": top_k})
    # The two ends of the dtype sort rightly too, and mark tokens that are to be cut off.
    limits = torch.iinfo(indices.dtype)
    checks.require_values(
        0, _SORTABLE, indices=indices.masked_fill((indices == limits.min) | (indices == limits.max), 0)
    )
    order = indices.flatten().argsort(stable=True)
    sources = order[: num_out_tokens or None] // top_k
    # The chip adds up the gradients of a token's copies in float32.
    exact = tokens.float() if tokens.requires_grad and torch.is_grad_enabled() else tokens
    return exact.index_select(0, sources).to(tokens.dtype), inverse_of(order).int()


@operator(
    "npu_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, Tensor? probs=None, "
    "bool padded_mode=False, int[]? restore_shape=None) -> Tensor",
    gradients=("permuted_tokens", "probs"),
    one_kernel=True,
)
def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None,
    padded_mode: bool,
    restore_shape: Sequence[int] | None,
) -> Tensor:
    """Takes the rows that `sorted_indices` (int32) names, and adds up each token's with the weights `probs`.

    Without `probs` no rows are added up. A row with the weight 0, or beyond the last, is not read. The 950 also passes
    over a negative index, which the other chips refuse. `padded_mode` is refused, and `restore_shape` belongs to it.
    """
    checks.require_floats(permuted_tokens=permuted_tokens, probs=probs)
    checks.require_dtype((torch.int32,), sorted_indices=sorted_indices)
    checks.require_rank(2, permuted_tokens=permuted_tokens, probs=probs)
    checks.require_rank(1, sorted_indices=sorted_indices)
    checks.require_choice((False,), padded_mode=padded_mode)
    checks.require_values(checks.by_chip(a3=0, a5=-1), 1 << 31, sorted_indices=sorted_indices)
    if probs is None:
        return _rows_or_zeros(permuted_tokens, sorted_indices)
    checks.require_shape((probs.numel(),), sorted_indices=sorted_indices)
    checks.require_choice(range(1, _MAX_TOP_K + 1), **{"the number of a token's experts": probs.shape[1]})
    total = permuted_tokens.new_zeros((probs.shape[0], permuted_tokens.shape[1]), dtype=torch.float32)
    for rows, weights in zip(sorted_indices.reshape(probs.shape).unbind(1), probs.float().unbind(1), strict=True):
        copies = _rows_or_zeros(permuted_tokens, rows)
        # A row that is not read may hold anything. Its finite values stay, for the gradient of its weight.
        copies = torch.where((weights != 0)[:, None] | copies.isfinite(), copies, 0)
        total = torch.addcmul(total, copies, weights[:, None])
    return total.to(permuted_tokens.dtype)


@operator(
    "npu_moe_finalize_routing(Tensor expanded_permuted_rows, Tensor? skip1, Tensor? skip2, Tensor? bias, "
    "Tensor? scales, Tensor expanded_src_to_dst_row, Tensor? export_for_source_row, int? drop_pad_mode=0, int? k=1) "
    "-> Tensor",
    one_kernel=True,
)
def npu_moe_finalize_routing(
    expanded_permuted_rows: Tensor,
    skip1: Tensor | None,
    skip2: Tensor | None,
    bias: Tensor | None,
    scales: Tensor | None,
    expanded_src_to_dst_row: Tensor,
    export_for_source_row: Tensor | None,
    drop_pad_mode: int | None,
    k: int | None,
) -> Tensor:
    """Adds up each token's rows, each with its expert's bias and times its scale, and the two residuals.

    The floats have one dtype, and the indices are int32. With `drop_pad_mode` 0 and 1 the index lists every token's
    first row and then every second, and with 2 and 3 it lists token by token. 1 and 3 take rows of (experts, capacity,
    width), and -1 for a dropped row.
    """
    rows, index, experts = expanded_permuted_rows, expanded_src_to_dst_row, export_for_source_row
    mode = drop_pad_mode or 0
    checks.require_choice(range(4), drop_pad_mode=mode)
    is_by_token, is_padded = divmod(mode, 2)
    checks.require_floats(expanded_permuted_rows=rows)
    checks.require_same_dtype(expanded_permuted_rows=rows, skip1=skip1, skip2=skip2, bias=bias, scales=scales)
    checks.require_dtype((torch.int32,), expanded_src_to_dst_row=index, export_for_source_row=experts)
    checks.require_rank(3 if is_padded else 2, expanded_permuted_rows=rows)
    checks.require_rank(2, scales=scales)
    top_k = max(k or 1, 1) if scales is None else scales.shape[1]
    tokens, rows = index.numel() // top_k, rows.flatten(0, -2)
    checks.require_shape((tokens * top_k,), expanded_src_to_dst_row=index)
    checks.require_shape((tokens, top_k), scales=scales, export_for_source_row=experts)
    checks.require_shape((tokens, rows.shape[1]), skip1=skip1, skip2=skip2)
    checks.require_shape((None, rows.shape[1]), bias=bias)
    checks.require_values(-1 if is_padded else 0, rows.shape[0], expanded_src_to_dst_row=index)
    if skip2 is not None:
        checks.require_given("with skip2", skip1=skip1)
    index = index.reshape(tokens, top_k) if is_by_token else index.reshape(top_k, tokens).T
    copies = _rows_or_zeros(rows, index.flatten()).unflatten(0, (tokens, top_k)).float()
    if bias is not None:
        checks.require_given("with bias", export_for_source_row=experts)
        checks.require_values(0, bias.shape[0], export_for_source_row=experts)
        copies = copies + bias[experts]
    total = (copies if scales is None else copies * scales[..., None]).sum(1)
    return sum((skip for skip in (skip1, skip2) if skip is not None), total).to(rows.dtype)


def _rows_or_zeros(rows: Tensor, index: Tensor) -> Tensor:
    if rows.shape[0] == 0:
        return rows.new_zeros((index.shape[0], rows.shape[1])) + rows.sum()
    is_inside = (index >= 0) & (index < rows.shape[0])
    return torch.where(is_inside[:, None], rows.index_select(0, index * is_inside), 0)
