"""`npu_fusion_attention`, computed with ordinary operators."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_UNLIMITED = 2**31 - 1
_RANKS = {"BSH": 3, "SBH": 3, "BSND": 4, "BNSD": 4, "TND": 3}
_STATISTIC_COPIES = 8
"""The chip writes each row's softmax maximum and sum as a whole 32-byte block."""


@dataclass(frozen=True)
class _Masking:
    mask: Tensor | None
    mode: int
    before: int
    after: int

    def hidden(self, queries: int, keys: int, packed: bool) -> Tensor | None:
        """True where a query must not see a key."""
        if self.mask is None:
            return None
        # Positive where the key comes after the query.
        ahead = torch.arange(keys, device=self.mask.device) - torch.arange(queries, device=self.mask.device)[:, None]
        if self.mode in (3, 4):
            ahead = ahead - (keys - queries)
        if self.mode in (2, 3):
            return ahead > 0
        outside = (ahead > self.after) | (-ahead > self.before)
        if self.mode == 4:
            return outside
        mask = (self.mask[:queries, :keys] if packed else self.mask).bool()
        if mask.shape[-2:] != (queries, keys):
            raise ValueError(f"atten_mask has shape {tuple(mask.shape)}, but must end in {(queries, keys)}")
        if self.mode == 0 and (self.after < keys or self.before < queries) and (outside & ~mask).any():
            # The chip skips whole blocks outside the window, so its result would depend on its tiling.
            raise ValueError("atten_mask must hide every key outside the window of pre_tockens and next_tockens")
        return mask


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
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    """`dropout(softmax(mask(scale * (query @ key.T + pse)))) @ value`, and the softmax's row maxima and sums.

    The other four results describe the chip's dropout mask, and are empty or zero.
    """
    layout = input_layout.upper()
    if layout not in _RANKS or not query.ndim == key.ndim == value.ndim == _RANKS[layout]:
        raise ValueError(f"input_layout {input_layout!r} is not one of {', '.join(_RANKS)}, or does not fit the inputs")
    if not query.dtype == key.dtype == value.dtype:
        raise ValueError(f"query, key and value must have one dtype, not {query.dtype}, {key.dtype} and {value.dtype}")
    if not 0 < keep_prob <= 1:
        raise ValueError(f"keep_prob is {keep_prob}, but must be above 0 and at most 1")
    if sparse_mode not in range(5) or padding_mask is not None or sink is not None or prefix is not None:
        raise NotImplementedError("the simulated device has sparse_mode 0 to 4, and no padding_mask, prefix or sink")
    masking = _Masking(atten_mask, sparse_mode, pre_tockens, next_tockens)
    q, k, v = _split_heads(query, key, value, head_num, layout)

    if layout != "TND":
        hidden = masking.hidden(q.shape[2], k.shape[2], packed=False)
        out, *statistics = _attend(q, k, v, pse, hidden, scale, keep_prob)
    else:
        if pse is not None:
            raise NotImplementedError("the simulated device takes no pse with the layout TND")
        pieces = []
        for rows, columns in zip(_sequences(actual_seq_qlen, q), _sequences(actual_seq_kvlen, k), strict=True):
            hidden = masking.hidden(rows.stop - rows.start, columns.stop - columns.start, packed=True)
            pieces.append(_attend(q[:, :, rows], k[:, :, columns], v[:, :, columns], None, hidden, scale, keep_prob))
        outs, *parts = zip(*pieces, strict=True)
        out = torch.cat(outs, dim=2)
        statistics = [_pack_statistic(part, softmax_layout) for part in parts]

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


def _sequences(ends: Sequence[int] | None, tensor: Tensor) -> list[slice]:
    bounds = [0, *map(int, () if ends is None else ends)]
    if bounds != sorted(bounds) or bounds[-1] != tensor.shape[2]:
        raise ValueError(
            f"actual_seq_qlen and actual_seq_kvlen must be running totals: {bounds[1:]} "
            f"does not rise to the {tensor.shape[2]} tokens"
        )
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def _pack_statistic(parts: Sequence[Tensor], softmax_layout: str) -> Tensor:
    """Its shape is TND either way, but by default each sequence's values lie head by head."""
    heads = parts[0].shape[1]
    return torch.cat(
        [part[0].transpose(0, 1) if softmax_layout == "TND" else part.reshape(-1, heads, 1) for part in parts]
    )


def _attend(
    q: Tensor, k: Tensor, v: Tensor, pse: Tensor | None, hidden: Tensor | None, scale: float, keep_prob: float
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
        weights = torch.dropout(weights / total.masked_fill(total == 0, 1), 1 - keep_prob, train=True)
        return weights @ v, maximum, total.detach()
