"""The forward and the backward kernel behind the operators of `training`. Neither draws a random number."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from npu_core.device.operators.attention import masks
from npu_core.device.operators.attention.core import Attended, Attention, Gradients, row_blocks
from npu_core.device.operators.attention.dropout import drawn_bits, dropout, stored_bits
from npu_core.device.operators.attention.masks import SparseMode, Visibility
from npu_core.device.operators.attention.sequences import (
    Span,
    as_bnsd,
    for_sequence,
    is_packed,
    packed_spans,
    shape_in,
)
from npu_core.device.operators.checks import (
    FLOATS,
    Refusal,
    not_simulated,
    refusal,
    require_absent,
    require_choice,
    require_dtype,
    require_given,
    require_rank,
    require_same_dtype,
    require_shape,
)
from npu_core.device.operators.definition import operator

_PARAMETERS = (
    "Tensor query, Tensor key, Tensor value, Tensor? pse, Tensor? sink, Tensor? atten_mask, Tensor? padding_mask, "
    "Tensor? dropout_mask, Tensor? dropout_state, int head_num, str input_layout, float scale, float keep_prob, "
    "int pre_tockens, int next_tockens, int inner_precise, SymInt[]? prefix, SymInt[]? actual_seq_qlen, "
    "SymInt[]? actual_seq_kvlen, int sparse_mode, str softmax_layout, Tensor? query_ends=None, Tensor? key_ends=None"
)
_ON_HOST = ("query_ends", "key_ends")
"""The lengths as version 3 takes them. A compiled graph cannot turn them into lists."""
_STATISTIC_COPIES = 8
"""The chip writes each row's softmax maximum and sum as a whole 32-byte block."""
_HANDLES_HIDDEN_ROWS = 2
"""The value of `inner_precise` with which a query may see no key."""
_ALIBI_ROWS = 1024


@dataclass
class _Call:
    """Making one checks all that shapes and dtypes can tell."""

    query: Tensor
    key: Tensor
    value: Tensor
    pse: Tensor | None
    sink: Tensor | None
    atten_mask: Tensor | None
    padding_mask: Tensor | None
    dropout_mask: Tensor | None
    dropout_state: Tensor | None
    head_num: int
    input_layout: str
    scale: float
    keep_prob: float
    pre_tockens: int
    next_tockens: int
    inner_precise: int
    prefix: Sequence[int] | None
    actual_seq_qlen: Sequence[int] | None
    actual_seq_kvlen: Sequence[int] | None
    sparse_mode: int
    softmax_layout: str
    query_ends: Tensor | None
    key_ends: Tensor | None

    def __post_init__(self) -> None:
        self.layout = layout = self.input_layout.upper()
        self.packed = is_packed(layout)
        require_choice(("BSH", "SBH", "BSND", "BNSD", "TND"), input_layout=layout)
        require_choice(("", "TND") if self.packed else ("",), softmax_layout=self.softmax_layout)
        require_choice((0, 1, 2, 3, 4, 6, 7, 8) if self.packed else range(7), sparse_mode=self.sparse_mode)
        require_choice(range(1, 257), head_num=self.head_num)
        require_dtype(FLOATS, query=self.query)
        require_same_dtype(query=self.query, key=self.key, value=self.value, pse=self.pse)
        require_dtype([torch.float32], sink=self.sink)
        require_shape([self.head_num], sink=self.sink)
        require_absent("because the chip does not use it", padding_mask=self.padding_mask)
        if not 0 < self.keep_prob <= 1:
            raise refusal(f"keep_prob is {self.keep_prob}", "a number above 0 and at most 1")

        self.q = as_bnsd(self.query, layout, self.head_num, "query")
        batch, _, _, features = self.q.shape
        require_choice(range(1, 769), **{"the size of a head": features})
        require_rank(len(layout), key=self.key)
        self.key_heads = self.key.shape[layout.index("N")] if "N" in layout else self.key.shape[2] // features
        if not self.key_heads or self.head_num % self.key_heads:
            raise refusal(f"key has {self.key_heads} heads", f"a divisor of head_num, {self.head_num}")
        self.k = as_bnsd(self.key, layout, self.key_heads, "key")
        self.v = as_bnsd(self.value, layout, self.key_heads, "value")
        keys = self.k.shape[2]
        require_shape(shape_in(layout, batch, self.key_heads, keys, features), key=self.key)
        value_features = torch.sym_min(self.v.shape[3], features)
        require_shape(shape_in(layout, batch, self.key_heads, keys, value_features), value=self.value)
        self._check_pse()
        self._check_mask()

    def _check_pse(self) -> None:
        if self.pse is None:
            return
        batch, heads, queries, _ = self.q.shape
        keys = self.k.shape[2]
        require_rank(4, pse=self.pse)
        if self.packed or (queries > _ALIBI_ROWS and self.pse.shape[2] == _ALIBI_ROWS):
            raise not_simulated("a pse that holds only the last 1024 rows, as it must with the layout TND")
        rows = [(batch, heads, queries, keys), (batch, heads, 1, keys), (1, heads, queries, keys)]
        require_shape(*rows, pse=self.pse)

    def _check_mask(self) -> None:
        if (mask := self.atten_mask) is None:
            return
        batch, heads, queries, _ = self.q.shape
        require_dtype((torch.bool, torch.uint8), atten_mask=mask)
        if self.sparse_mode in (SparseMode.PREFIX, SparseMode.COMPRESSED_PREFIX):
            require_given(f"with sparse_mode {self.sparse_mode}", prefix=self.prefix)
        if masks.is_compressed(self.sparse_mode):
            masks.require_compressed_shape(mask, self.sparse_mode)
        elif self.packed:
            require_rank(2, atten_mask=mask)
        else:
            shared = [] if self.sparse_mode == SparseMode.PREFIX else [(), (1, 1)]
            shapes = [(*front, queries, self.k.shape[2]) for front in (*shared, (batch, 1), (batch, heads))]
            require_shape(*shapes, atten_mask=mask)

    @property
    def out_shape(self) -> list[int]:
        batch, heads, queries, _ = self.q.shape
        return shape_in(self.layout, batch, heads, queries, self.v.shape[3])

    @property
    def statistic_shape(self) -> list[int]:
        batch, heads, queries, _ = self.q.shape
        return shape_in("TND" if self.packed else "BNSD", batch, heads, queries, _STATISTIC_COPIES)

    def rows_of_statistic(self, statistic: Tensor, rows: Span) -> Tensor:
        """A packed statistic's shape is TND either way, but by default each sequence's values lie head by head."""
        if not self.packed:
            return statistic[rows.batch]
        if self.softmax_layout == "TND":
            return statistic[rows.tokens].transpose(0, 1)
        return statistic[rows.tokens].reshape(self.head_num, rows.length, _STATISTIC_COPIES)

    def sequences(self) -> Iterator[tuple[Span, Span, Attention]]:
        spans = self._spans()
        if self.atten_mask is not None and masks.is_compressed(self.sparse_mode):
            masks.require_compressed_values(self.atten_mask, self.sparse_mode)
        kept = self._kept(self.head_num * sum(rows.length * columns.length for rows, columns in spans))
        first_weight = 0
        for index, (rows, columns) in enumerate(spans):
            attention = Attention(
                rows.of(self.q).float(),
                columns.of(self.k).float(),
                columns.of(self.v).float(),
                self.scale,
                self._visibility(spans, index),
                bias=None if self.pse is None else for_sequence(self.pse, index),
                bias_scale=self.scale,
                sink=self.sink,
                reweigh=dropout(kept, self.keep_prob, first_weight, rows.length, columns.length) if kept else None,
            )
            yield rows, columns, attention
            first_weight += self.head_num * rows.length * columns.length

    def _spans(self) -> list[tuple[Span, Span]]:
        queries, keys = self.q.shape[2], self.k.shape[2]
        if not self.packed:
            return [(Span(index, 0, queries), Span(index, 0, keys)) for index in range(len(self.q))]
        query_ends = self.actual_seq_qlen if self.query_ends is None else self.query_ends.tolist()
        key_ends = self.actual_seq_kvlen if self.key_ends is None else self.key_ends.tolist()
        if not query_ends or not key_ends or len(query_ends) != len(key_ends):
            raise Refusal("the layout TND needs actual_seq_qlen and actual_seq_kvlen, with as many entries each")
        count = len(query_ends)
        while count > 1 and query_ends[count - 1] == key_ends[count - 1] == 0:  # These sequences are left out.
            count -= 1
        early = count < len(query_ends)
        rows = packed_spans("actual_seq_qlen", query_ends[:count], queries, may_stop_early=early)
        columns = packed_spans("actual_seq_kvlen", key_ends[:count], keys, may_stop_early=early)
        return list(zip(rows, columns, strict=True))

    def _kept(self, weights: int) -> Callable[[Tensor], Tensor] | None:
        if self.keep_prob == 1:
            return None
        if (mask := self.dropout_mask) is None:
            assert self.dropout_state is not None
            return functools.partial(drawn_bits, self.dropout_state, keep_prob=self.keep_prob)
        require_dtype([torch.uint8], dropout_mask=mask)
        if mask.numel() * 8 < weights:
            raise refusal(f"dropout_mask has {mask.numel()} bytes", f"at least {weights} bits")
        if self.dropout_state is not None:
            _require_drawn_from(self.dropout_state, mask, weights, self.keep_prob)
        return functools.partial(stored_bits, mask)

    def _visibility(self, spans: list[tuple[Span, Span]], index: int) -> Visibility:
        if (mask := self.atten_mask) is None:  # Then the chip ignores the mode.
            return Visibility()
        queries, keys = (span.length for span in spans[index])
        mode, prefix = self.sparse_mode, 0
        if mode in (SparseMode.PREFIX, SparseMode.COMPRESSED_PREFIX):
            if not self.prefix or len(self.prefix) < len(spans):
                raise refusal(f"prefix is {self.prefix}", f"a length for each of the {len(spans)} sequences")
            prefix = self.prefix[index]
            require_choice(range(max(keys - queries, 0), keys + 1), **{f"prefix[{index}]": prefix})
        elif mode in (SparseMode.LAST_SEQUENCE_SPLIT, SparseMode.FIRST_SEQUENCE_SPLIT):
            mode = self._mode_after_split(spans, index)
        computed = masks.window(mode, queries, keys, self.pre_tockens, self.next_tockens, prefix)
        if masks.is_compressed(mode):
            return computed
        if self.packed:
            if mask.shape[0] < queries or mask.shape[1] < keys:
                raise refusal(f"atten_mask has the shape {tuple(mask.shape)}", f"at least ({queries}, {keys})")
            return masks.with_mask(computed, mask[None, :queries, :keys], "the layout TND does not allow")
        advice = None if self.inner_precise == _HANDLES_HIDDEN_ROWS else "needs inner_precise=2"
        return masks.with_mask(computed, mask[None] if mask.ndim == 2 else for_sequence(mask, index), advice)

    def _mode_after_split(self, spans: list[tuple[Span, Span]], index: int) -> int:
        """In modes 7 and 8, devices share the queries of one causal sequence. This device's part of it is a band."""
        is_last = self.sparse_mode == SparseMode.LAST_SEQUENCE_SPLIT
        others = spans[index + 1 :] if is_last else spans[:index]
        if not spans[index][0].length or any(rows.length for rows, _ in others):
            return SparseMode.CAUSAL_FROM_END if is_last else SparseMode.CAUSAL_FROM_START
        if self.pre_tockens < (keys := spans[index][1].length):
            raise refusal(f"pre_tockens is {self.pre_tockens}", f"at least the split sequence's {keys} keys")
        if is_last and self.next_tockens > 0:
            raise refusal(f"next_tockens is {self.next_tockens}", "at most 0 with sparse_mode 7")
        return SparseMode.BAND


def _require_drawn_from(state: Tensor, mask: Tensor, weights: int, keep_prob: float) -> None:
    for block in row_blocks(weights, 1):
        indices = torch.arange(block.start, block.stop, device=mask.device)
        if not torch.equal(drawn_bits(state, indices, keep_prob), stored_bits(mask, indices)):
            raise Refusal(
                "the chip's backward pass draws its mask again from seed and offset, so dropout_mask must be what "
                "_npu_dropout_gen_mask gives for them, with p = 1 - keep_prob"
            )


def _empty_results(**arguments: Any) -> tuple[Tensor, ...]:
    call = _Call(**arguments)
    statistics = (call.query.new_empty(call.statistic_shape, dtype=torch.float32) for _ in range(2))
    return call.query.new_empty(call.out_shape), *statistics


@operator(
    f"npu_internal::npu_fusion_attention({_PARAMETERS}) -> (Tensor, Tensor, Tensor)",
    shapes=_empty_results,
    on_host=_ON_HOST,
)
def forward(**arguments: Any) -> tuple[Tensor, ...]:
    """The result, and the softmax's row maxima and sums."""
    call = _Call(**arguments)
    # Nothing says what a chip leaves in the rows of the sequences that were left out.
    out, maximum, total = (result.fill_(math.nan) for result in _empty_results(**arguments))
    for rows, _, attention in call.sequences():
        attended = attention.forward()
        rows.of(as_bnsd(out, call.layout, call.head_num)).copy_(attended.out)
        call.rows_of_statistic(maximum, rows).copy_(attended.maximum)
        call.rows_of_statistic(total, rows).copy_(attended.total)
    return out, maximum, total


def _empty_gradients(
    dy: Tensor, attention_in: Tensor | None, softmax_max: Tensor | None, softmax_sum: Tensor | None, **arguments: Any
) -> tuple[Tensor, ...]:
    call = _Call(**arguments)
    require_given("for the gradients", attention_in=attention_in, softmax_max=softmax_max, softmax_sum=softmax_sum)
    require_same_dtype(query=call.query, dy=dy, attention_in=attention_in)
    require_shape(call.out_shape, dy=dy, attention_in=attention_in)
    require_dtype([torch.float32], softmax_max=softmax_max, softmax_sum=softmax_sum)
    require_shape(call.statistic_shape, softmax_max=softmax_max, softmax_sum=softmax_sum)
    inputs = (call.query, call.key, call.value, call.pse, call.sink)
    return tuple(dy.new_empty(0) if tensor is None else tensor.new_empty(tensor.shape) for tensor in inputs)


@operator(
    "npu_internal::npu_fusion_attention_grad(Tensor dy, Tensor? attention_in, Tensor? softmax_max, "
    f"Tensor? softmax_sum, {_PARAMETERS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    shapes=_empty_gradients,
    on_host=_ON_HOST,
)
def backward(
    dy: Tensor, attention_in: Tensor, softmax_max: Tensor, softmax_sum: Tensor, **arguments: Any
) -> tuple[Tensor, ...]:
    """The gradients of query, key, value, pse and sink. That of a missing argument is empty."""
    results = _empty_gradients(dy, attention_in, softmax_max, softmax_sum, **arguments)
    call = _Call(**arguments)
    sums = query, key, value, pse, sink = [torch.zeros_like(result, dtype=torch.float32) for result in results]
    query, dy, out = (as_bnsd(tensor, call.layout, call.head_num) for tensor in (query, dy, attention_in))
    key, value = (as_bnsd(tensor, call.layout, call.key_heads) for tensor in (key, value))
    for rows, columns, attention in call.sequences():
        maximum, total = (call.rows_of_statistic(part, rows)[..., :1] for part in (softmax_max, softmax_sum))
        of_bias = None if call.pse is None else for_sequence(pse, rows.batch)
        into = Gradients(rows.of(query), columns.of(key), columns.of(value), of_bias, sink)
        attention.add_gradients(Attended(rows.of(out).float(), maximum, total), rows.of(dy).float(), into)
    return tuple(total.to(result.dtype) for total, result in zip(sums, results, strict=True))
