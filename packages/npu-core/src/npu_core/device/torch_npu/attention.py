"""`npu_fusion_attention`, computed with ordinary operators."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from npu_core.device.operators.checks import require_floats, require_npu
from npu_core.device.torch_npu.attention_masks import Masking, kept_by

_UNLIMITED = 2**31 - 1
_RANKS = {"BSH": 3, "SBH": 3, "BSND": 4, "BNSD": 4, "TND": 3}
_STATISTIC_COPIES = 8
"""The chip writes each row's softmax maximum and sum as a whole 32-byte block."""


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _UNLIMITED,
    next_tockens: int = _UNLIMITED,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """`dropout(softmax(mask(scale * (query @ key.T + pse)))) @ value`, and the softmax's row maxima and sums.

    The other four results describe the chip's dropout mask, and are empty or zero. `seed` and `offset` only
    describe a `dropout_mask`: without one, torch_npu overwrites them from the device's generator.
    """
    require_floats(query=query, key=key, value=value, pse=pse)
    require_npu(atten_mask=atten_mask, dropout_mask=dropout_mask)
    layout = input_layout.upper()
    if layout not in _RANKS or not query.ndim == key.ndim == value.ndim == _RANKS[layout]:
        raise ValueError(f"input_layout {input_layout!r} is not one of {', '.join(_RANKS)}, or does not fit the inputs")
    if not query.dtype == key.dtype == value.dtype:
        raise ValueError(f"query, key and value must have one dtype, not {query.dtype}, {key.dtype} and {value.dtype}")
    if pse is not None and pse.dtype != query.dtype:
        raise ValueError(f"pse is {pse.dtype}, but must have the query's dtype, {query.dtype}")
    if not 0 < keep_prob <= 1:
        raise ValueError(f"keep_prob is {keep_prob}, but must be above 0 and at most 1")
    if sparse_mode not in range(5) or padding_mask is not None or sink is not None or prefix is not None:
        raise NotImplementedError("the simulated device has sparse_mode 0 to 4, and no padding_mask, prefix or sink")
    masking = Masking(atten_mask, sparse_mode, pre_tockens, next_tockens, inner_precise, layout == "TND")
    q, k, v = _split_heads(query, key, value, head_num, layout)
    masking.check(q.shape[0], head_num)

    def attend(rows: slice, columns: slice, first_bit: int) -> tuple[Tensor, Tensor, Tensor]:
        queries, keys, values = q[:, :, rows], k[:, :, columns], v[:, :, columns]
        shape = (*queries.shape[:3], keys.shape[2])
        kept = None if dropout_mask is None or keep_prob == 1 else kept_by(dropout_mask, shape, first_bit)
        return _attend(queries, keys, values, pse, masking.hidden(*shape[2:]), scale, keep_prob, kept)

    if layout != "TND":
        out, *statistics = attend(slice(None), slice(None), 0)
    else:
        if pse is not None:
            raise NotImplementedError("the simulated device takes no pse with the layout TND")
        pieces, first_bit = [], 0
        for rows, columns in _sequences(actual_seq_qlen, actual_seq_kvlen, q.shape[2], k.shape[2]):
            pieces.append(attend(rows, columns, first_bit))
            first_bit += head_num * (rows.stop - rows.start) * (columns.stop - columns.start)
        outs, *parts = zip(*pieces, strict=True)
        out = _poison_rest(torch.cat(outs, dim=2), 2, q.shape[2])
        statistics = [_poison_rest(_pack_statistic(part, softmax_layout), 0, q.shape[2]) for part in parts]

    maximum, total = (part.expand(*part.shape[:-1], _STATISTIC_COPIES).contiguous() for part in statistics)
    return _join_heads(out, layout).to(query.dtype).contiguous(), maximum, total, query.new_empty(0), 0, 0, 0


def _split_heads(query: Tensor, key: Tensor, value: Tensor, heads: int, layout: str) -> list[Tensor]:
    """The inputs as float32 BNSD, with a key and a value head for each query head."""
    tensors = [query, key, value]
    if layout in ("BSH", "SBH"):
        key_heads = key.shape[2] * heads // query.shape[2]
        tensors = [torch.unflatten(x, 2, (n, -1)) for x, n in zip(tensors, (heads, key_heads, key_heads), strict=True)]
    if layout == "TND":
        tensors = [x[None] for x in tensors]
    order = {"BNSD": (0, 1, 2, 3), "SBH": (1, 2, 0, 3)}.get(layout, (0, 2, 1, 3))
    q, k, v = (x.permute(order).float() for x in tensors)
    if q.shape[1] != heads or heads % k.shape[1]:
        raise ValueError(f"head_num is {heads}, but query has {q.shape[1]} heads and key has {k.shape[1]}")
    return [q, *(x.repeat_interleave(heads // k.shape[1], dim=1) for x in (k, v))]


def _join_heads(out: Tensor, layout: str) -> Tensor:
    if layout == "BNSD":
        return out
    out = out.permute(2, 0, 1, 3) if layout == "SBH" else out.transpose(1, 2)
    return out[0] if layout == "TND" else out if layout == "BSND" else out.flatten(2)


def _sequences(
    query_ends: Sequence[int] | None, key_ends: Sequence[int] | None, queries: int, keys: int
) -> list[tuple[slice, slice]]:
    """The rows of each sequence in the query and in the key. Zeros at the end of both lists leave sequences out."""
    if query_ends is None or key_ends is None or len(query_ends) != len(key_ends):
        raise ValueError("the layout TND needs actual_seq_qlen and actual_seq_kvlen, with as many entries each")
    count = len(query_ends)
    while count > 1 and query_ends[count - 1] == key_ends[count - 1] == 0:
        count -= 1

    def slices(ends: Sequence[int], tokens: int) -> list[slice]:
        bounds = [0, *map(int, ends[:count])]
        if bounds != sorted(bounds) or bounds[-1] > tokens or (bounds[-1] < tokens and count == len(ends)):
            raise ValueError(
                f"actual_seq_qlen and actual_seq_kvlen must be running totals: {bounds[1:]} "
                f"does not rise to the {tokens} tokens"
            )
        return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]

    return list(zip(slices(query_ends, queries), slices(key_ends, keys), strict=True))


def _poison_rest(computed: Tensor, axis: int, tokens: int) -> Tensor:
    """Nothing says what a chip leaves in the rows of the sequences that were left out."""
    padding = (0, 0) * (computed.ndim - 1 - axis) + (0, tokens - computed.shape[axis])
    return torch.nn.functional.pad(computed, padding, value=math.nan)


def _pack_statistic(parts: Sequence[Tensor], softmax_layout: str) -> Tensor:
    """Its shape is TND either way, but by default each sequence's values lie head by head."""
    heads = parts[0].shape[1]
    return torch.cat(
        [part[0].transpose(0, 1) if softmax_layout == "TND" else part.reshape(-1, heads, 1) for part in parts]
    )


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pse: Tensor | None,
    hidden: Tensor | None,
    scale: float,
    keep_prob: float,
    kept: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    with torch.autocast(q.device.type, enabled=False):
        scores = q @ k.mT
        scores = (scores if pse is None else scores + pse) * scale
        if hidden is not None:
            scores = scores.masked_fill(hidden, -math.inf)
        # A row that sees no key gives zeros.
        lowest = torch.finfo(scores.dtype).min
        maximum = torch.nn.functional.pad(scores.detach(), (0, 1), value=lowest).amax(-1, keepdim=True)
        weights = (scores - maximum).exp()
        total = weights.sum(-1, keepdim=True)
        weights = weights / total.masked_fill(total == 0, 1)
        weights = torch.dropout(weights, 1 - keep_prob, train=True) if kept is None else weights * kept / keep_prob
        return weights @ v, maximum, total.detach()
