"""DeepSeek's sparse attention: an indexer picks the keys of each query, and attention reads only those."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from npu_core.device.operators.attention.core import divided, exponentials, row_blocks
from npu_core.device.operators.attention.masks import SparseMode
from npu_core.device.operators.attention.pages import Pages
from npu_core.device.operators.attention.sequences import Span, as_bnsd, packed_spans, padded_spans
from npu_core.device.operators.checks import (
    HALVES,
    Refusal,
    by_chip,
    refusal,
    require_absent,
    require_chip,
    require_choice,
    require_dtype,
    require_given,
    require_multiple,
    require_rank,
    require_same_dtype,
    require_shape,
)
from npu_core.device.operators.definition import operator

_NO_LIMIT = 2**63 - 1
_WINDOW = f"int sparse_mode=3, int pre_tokens={_NO_LIMIT}, int next_tokens={_NO_LIMIT}"
_POWERS_OF_TWO = (1, 2, 4, 8, 16, 32, 64, 128)
_PAGED = "PA_BSND"


@dataclass(frozen=True)
class _Batch:
    """What both operators say of their sequences. The key has one head, and the lengths are on the device."""

    query: Tensor
    key: Tensor
    query_layout: str
    key_layout: str
    query_lengths: Tensor | None
    key_lengths: Tensor | None
    block_table: Tensor | None
    is_causal: bool
    suffix: str
    """How the names of the key's arguments end: `key` or `kv`."""

    @classmethod
    def checked(cls, arguments: dict[str, Any], suffix: str, features: int) -> _Batch:
        query, key, table, layout = (arguments[name] for name in ("query", "key", "block_table", "layout_query"))
        key_layout = arguments[f"layout_{suffix}"]
        lengths = {name: arguments[name] for name in ("actual_seq_lengths_query", f"actual_seq_lengths_{suffix}")}
        require_choice(("BSND", "TND"), layout_query=layout)
        require_choice((layout, _PAGED), **{f"layout_{suffix}": key_layout})
        require_choice((0, 3), sparse_mode=arguments["sparse_mode"])
        require_choice([_NO_LIMIT], pre_tokens=arguments["pre_tokens"], next_tokens=arguments["next_tokens"])
        require_dtype(HALVES, query=query)
        require_same_dtype(query=query, key=key)
        require_dtype([torch.int32], block_table=table, **lengths)
        require_rank(1, **lengths)
        require_shape([None] * (len(layout) - 1) + [features], query=query)
        front = {"TND": [None], "BSND": [query.shape[0], None], _PAGED: [None, None]}[key_layout]
        require_shape([*front, 1, features], key=key)
        if not query.numel() or not key.numel():
            raise Refusal("query and key must not be empty")
        for (name, tensor), its_layout in zip(lengths.items(), (layout, key_layout), strict=True):
            if its_layout != "BSND":
                require_given(f"with the layout {its_layout}", **{name: tensor})
        batch = query.shape[0] if layout == "BSND" else arguments["actual_seq_lengths_query"].shape[0]
        require_shape([batch], **lengths)
        require_shape([batch, None], block_table=table)
        (require_given if key_layout == _PAGED else require_absent)(f"with the layout {key_layout}", block_table=table)
        if key_layout == _PAGED:
            require_choice(range(16, 1025, 16), **{"the block size of key": key.shape[1]})
        is_causal = arguments["sparse_mode"] == SparseMode.CAUSAL_FROM_END
        query_lengths, key_lengths = lengths.values()
        return cls(query, key, layout, key_layout, query_lengths, key_lengths, table, is_causal, suffix)

    def rows(self, tensor: Tensor, span: Span) -> Tensor:
        """A sequence's part of a tensor whose first axes are the query's."""
        return (tensor if self.query_layout == "TND" else tensor[span.batch])[span.tokens]

    def sequences(self, *like_keys: Tensor) -> Iterator[tuple[Span, Tensor, list[Tensor]]]:
        """The queries' place, how many keys each of them sees, and the float32 [keys, features] of each tensor."""
        queries = _spans("actual_seq_lengths_query", self.query_lengths, self.query, self.query_layout)
        if self.block_table is None:
            keys = _spans(f"actual_seq_lengths_{self.suffix}", self.key_lengths, self.key, self.key_layout)
        for index, rows in enumerate(queries):
            if self.block_table is None:
                parts = [keys[index].of(as_bnsd(tensor, self.key_layout, 1))[0] for tensor in like_keys]
            else:
                assert self.key_lengths is not None
                length = int(self.key_lengths[index])
                parts = [Pages(tensor).read(self.block_table[index], length) for tensor in like_keys]
            later_queries = torch.arange(rows.length, device=self.query.device).flip(0)[:, None]
            seen = len(parts[0]) - (later_queries if self.is_causal else torch.zeros_like(later_queries))
            yield rows, seen, [part.float() for part in parts]


def _spans(name: str, lengths: Tensor | None, tensor: Tensor, layout: str) -> list[Span]:
    numbers = [] if lengths is None else [int(length) for length in lengths]
    if layout == "TND":
        return packed_spans(name, numbers, len(tensor), may_stop_early=True)
    return padded_spans(name, numbers, tensor.shape[0], tensor.shape[1])


def _empty_selection(**arguments: Any) -> tuple[Tensor, Tensor]:
    query, weights, count = arguments["query"], arguments["weights"], arguments["sparse_count"]
    batch = _Batch.checked(arguments, "key", 128)
    require_choice(by_chip(a3=range(1, 65), a5=(8, 16, 24, 32, 64)), **{"the number of heads": query.shape[-2]})
    require_dtype(by_chip(a3=(query.dtype, torch.float32), a5=(query.dtype,)), weights=weights)
    require_shape(query.shape[:-1], weights=weights)
    if count not in range(1, 2049) and count not in range(3072, 8193, 1024):
        raise refusal(f"sparse_count is {count}", "1 to 2048, or a multiple of 1024 up to 8192")
    if arguments["return_value"] and batch.key_layout == _PAGED:
        raise Refusal("return_value must be False with a paged key")
    shape = (*query.shape[:-2], 1, count)
    return query.new_empty(shape, dtype=torch.int32), query.new_empty(shape if arguments["return_value"] else (0,))


@operator(
    "npu_lightning_indexer(Tensor query, Tensor key, Tensor weights, *, Tensor? actual_seq_lengths_query=None, "
    'Tensor? actual_seq_lengths_key=None, Tensor? block_table=None, str layout_query="BSND", str layout_key="BSND", '
    f"int sparse_count=2048, {_WINDOW}, bool return_value=False) -> (Tensor, Tensor)",
    shapes=_empty_selection,
    gradients=("query", "key", "weights"),
    differentiable_results=2,
)
def npu_lightning_indexer(**arguments: Any) -> tuple[Tensor, Tensor]:
    """For each query, the keys with the greatest sum over its heads of `weights * relu(query @ key.T)`, best first.

    Where a query sees fewer than `sparse_count` keys, the other indices are -1 and their values -inf. Of equal scores
    the earlier key comes first here; a chip may order them otherwise. A head has 128 features.
    """
    indices, values = _empty_selection(**arguments)
    indices, values = indices.fill_(-1), values.fill_(-math.inf)
    batch = _Batch.checked(arguments, "key", 128)
    for rows, seen, (key,) in batch.sequences(batch.key):
        query, weights = (batch.rows(arguments[name], rows).float() for name in ("query", "weights"))
        count = min(arguments["sparse_count"], len(key))
        for block in row_blocks(rows.length, query.shape[1] * len(key)):
            scores = (weights[block, None] @ (query[block] @ key.T).relu())[:, 0]
            scores = scores.masked_fill(torch.arange(len(key), device=key.device) >= seen[block], -math.inf)
            best, chosen = (part[:, :count] for part in scores.sort(descending=True, stable=True))
            batch.rows(indices, rows)[block, 0, :count] = chosen.masked_fill(chosen >= seen[block], -1)
            if arguments["return_value"]:
                batch.rows(values, rows)[block, 0, :count] = best
    return indices, values


def _empty_attention(**arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    query, key, block_size = arguments["query"], arguments["key"], arguments["sparse_block_size"]
    batch = _Batch.checked(arguments, "kv", 512)
    ropes = {name: arguments[name] for name in ("query_rope", "key_rope")}
    heads = query.shape[-2]
    require_choice([2], attention_mode=arguments["attention_mode"])
    require_given("with attention_mode 2", **ropes)
    require_same_dtype(query=query, value=arguments["value"], **ropes)
    require_shape(key.shape, value=arguments["value"])
    require_shape([*query.shape[:-1], 64], query_rope=ropes["query_rope"])
    require_shape([*key.shape[:-1], 64], key_rope=ropes["key_rope"])
    require_choice(by_chip(a3=_POWERS_OF_TWO, a5=range(1, 129)), **{"the number of heads": heads})
    require_choice(by_chip(a3=_POWERS_OF_TWO, a5=(1,)), sparse_block_size=block_size)
    require_dtype([torch.int32], sparse_indices=arguments["sparse_indices"])
    require_shape([*query.shape[:-2], 1, None], sparse_indices=arguments["sparse_indices"])
    if not arguments["sparse_indices"].numel():
        raise Refusal("sparse_indices must not be empty")
    if batch.key_layout == _PAGED:
        require_multiple(block_size, **{"the block size of key": key.shape[1]})
        if arguments["return_softmax_lse"]:
            raise Refusal("return_softmax_lse must be False with a paged key")
    if arguments["sinks"] is not None:
        require_chip("Ascend950", what="sinks")
        require_dtype([torch.float32], sinks=arguments["sinks"])
        require_shape([heads], sinks=arguments["sinks"])
    shape = (*query.shape[:-3], 1, *query.shape[-3:-1]) if arguments["return_softmax_lse"] else (0,)
    maximum, total = (query.new_empty(shape, dtype=torch.float32) for _ in range(2))
    return query.new_empty(query.shape), maximum, total


@operator(
    "npu_sparse_flash_attention(Tensor query, Tensor key, Tensor value, Tensor sparse_indices, float scale_value, *, "
    "Tensor? block_table=None, Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_kv=None, "
    'Tensor? query_rope=None, Tensor? key_rope=None, int sparse_block_size=1, str layout_query="BSND", '
    f'str layout_kv="BSND", {_WINDOW}, int attention_mode=0, bool return_softmax_lse=False, Tensor? sinks=None) '
    "-> (Tensor, Tensor, Tensor)",
    shapes=_empty_attention,
    gradients=("query", "key", "value", "query_rope", "key_rope"),
)
def npu_sparse_flash_attention(**arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Latent attention in which each query reads only the blocks of keys that `sparse_indices` names.

    Heads have 512 features and 64 more for RoPE, and `attention_mode` is 2. The value must equal the key. Indices of
    -1 come last in a row. `sinks` needs the 950.
    """
    results = out, maximum, total = [result.zero_() for result in _empty_attention(**arguments)]
    batch, sinks = _Batch.checked(arguments, "kv", 512), arguments["sinks"]
    for rows, seen, (key, rope, value) in batch.sequences(batch.key, arguments["key_rope"], arguments["value"]):
        if not torch.allclose(key, value, rtol=0, atol=0, equal_nan=True):
            raise Refusal("value must equal key, because the chip reads one tensor for both")
        if not len(key):
            continue
        key = torch.cat([key, rope], -1)
        query = torch.cat([batch.rows(arguments[name], rows) for name in ("query", "query_rope")], -1).float()
        indices = batch.rows(arguments["sparse_indices"], rows)[:, 0]
        for block in row_blocks(rows.length, indices.shape[1] * arguments["sparse_block_size"] * key.shape[1]):
            tokens = _chosen_tokens(indices[block], arguments["sparse_block_size"], len(key))
            hidden = (tokens < 0) | (tokens >= seen[block])
            tokens = tokens.masked_fill(hidden, 0)
            scores = (query[block] @ key[tokens].mT * arguments["scale_value"]).masked_fill(hidden[:, None], -math.inf)
            weights, *statistics = exponentials(scores, None if sinks is None else sinks[:, None])
            batch.rows(out, rows)[block] = divided(weights @ value[tokens], statistics[1])
            if arguments["return_softmax_lse"]:
                for result, statistic in zip(results[1:], statistics, strict=True):
                    batch.rows(result.squeeze(-3), rows)[block] = statistic[..., 0]
    return out, maximum, total


def _chosen_tokens(indices: Tensor, block_size: int, keys: int) -> Tensor:
    is_padding = indices == -1
    if (is_padding[:, :-1] & ~is_padding[:, 1:]).any():
        raise Refusal("in each row of sparse_indices, the entries of -1 must come last")
    if (wrong := (indices < -1) | (indices.long() * block_size >= keys)).any():
        raise Refusal(f"sparse_indices holds {int(indices[wrong][0])}, but its sequence has {keys} keys")
    return (indices.long()[..., None] * block_size + torch.arange(block_size, device=indices.device)).flatten(1)
