"""Attention over one sequence, and its gradients, in float32 and a block of query rows at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from npu_core.device.operators.attention.masks import Visibility

_ELEMENTS_IN_A_BLOCK = 2**21
"""Bounds the temporaries, so that memory grows with a sequence's length and not with its square."""


def row_blocks(rows: int, row_size: int) -> Iterator[slice]:
    step = max(1, _ELEMENTS_IN_A_BLOCK // max(1, row_size))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def exponentials(scores: Tensor, sink: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Softmax's numerators, and each row's maximum and sum. A sink is one more score, which has no value."""
    # The maximum of a row that sees no key stays finite, so that its numerators are 0 and not NaN.
    maximum = scores.new_full((*scores.shape[:-1], 1), torch.finfo(scores.dtype).min)
    if scores.shape[-1]:
        maximum = torch.maximum(maximum, scores.detach().amax(-1, keepdim=True))
    if sink is not None:
        maximum = torch.maximum(maximum, sink.detach())
    numerators = (scores - maximum).exp()
    total = numerators.sum(-1, keepdim=True)
    return numerators, maximum, total if sink is None else total + (sink - maximum).exp()


def divided(numerators: Tensor, total: Tensor) -> Tensor:
    """A row that sees no key gives zeros."""
    return numerators / total.masked_fill(total == 0, 1)


class Attended(NamedTuple):
    out: Tensor
    maximum: Tensor
    total: Tensor

    def log_sum_exp(self) -> Tensor:
        """CANN's inference kernels mark a row that sees no key with +inf."""
        return torch.where(self.total == 0, math.inf, self.maximum + self.total.log())


@dataclass(frozen=True)
class Attention:
    """`softmax(scale * query @ key.T + bias_scale * bias) @ value`. Tensors are float32 [heads, tokens, features].

    Neighbouring query heads share a head of the key and the value.
    """

    query: Tensor
    key: Tensor
    value: Tensor
    scale: float
    visibility: Visibility
    bias: Tensor | None = None
    """[heads or 1, queries or 1, keys], of any dtype."""
    bias_scale: float = 1.0
    sink: Tensor | None = None
    """[heads]"""
    reweigh: Callable[[Tensor, slice, slice], Tensor] | None = None
    """Changes the numerators of the given rows and columns after they were summed, as dropout does."""

    def forward(self) -> Attended:
        heads, queries, _ = self.query.shape
        result = Attended(*(self.query.new_empty(heads, queries, size) for size in (self.value.shape[2], 1, 1)))
        sink = None if self.sink is None else self.sink.float()[:, None, None]
        for rows, columns in self._blocks():
            weights, maximum, total = exponentials(self._scores(rows, columns), sink)
            if self.reweigh:
                weights = self.reweigh(weights, rows, columns)
            result.out[:, rows] = divided(self._by_head(weights, self.value[:, columns]), total)
            result.maximum[:, rows], result.total[:, rows] = maximum, total
        return result

    def add_gradients(self, result: Attended, out_gradient: Tensor, into: Gradients) -> None:
        """FlashAttention's backward pass. `reweigh` must multiply by constants.

        `result` may come from more keys than these, as it does in ring attention.
        """
        row_terms = (out_gradient * result.out).sum(-1, keepdim=True)
        for rows, columns in self._blocks():
            weights = divided((self._scores(rows, columns) - result.maximum[:, rows]).exp(), result.total[:, rows])
            kept = self.reweigh(weights, rows, columns) if self.reweigh else weights
            incoming = out_gradient[:, rows]
            of_scores = kept * self._by_head(incoming, self.value[:, columns].mT) - weights * row_terms[:, rows]
            into.query[:, rows].add_(self._by_head(of_scores, self.key[:, columns]), alpha=self.scale)
            of_key = self._grouped(of_scores).mT @ self._grouped(self.query[:, rows])
            into.key[:, columns].add_(of_key, alpha=self.scale)
            into.value[:, columns].add_(self._grouped(kept).mT @ self._grouped(incoming))
            if into.bias is not None:
                block = _block_of(into.bias, rows, columns)
                block.add_(of_scores.sum_to_size(block.shape), alpha=self.bias_scale)
        if self.sink is not None and into.sink is not None:
            share = divided((self.sink[:, None, None] - result.maximum).exp(), result.total)
            into.sink.sub_((share * row_terms).sum((1, 2)))

    def _blocks(self) -> Iterator[tuple[slice, slice]]:
        heads, queries, _ = self.query.shape
        keys = self.key.shape[1]
        return ((rows, self.visibility.columns(rows, keys)) for rows in row_blocks(queries, heads * keys))

    def _scores(self, rows: slice, columns: slice) -> Tensor:
        scores = self._by_head(self.query[:, rows], self.key[:, columns].mT).mul_(self.scale)
        if self.bias is not None:
            scores.add_(_block_of(self.bias, rows, columns), alpha=self.bias_scale)
        hidden = self.visibility.hidden(rows, columns, scores.device)
        return scores if hidden is None else scores.masked_fill_(hidden, -math.inf)

    def _grouped(self, rows: Tensor) -> Tensor:
        """Stacks the rows of the query heads that share a key head, so that the key is not repeated."""
        return rows.reshape(len(self.key), len(rows) // len(self.key) * rows.shape[1], rows.shape[2])

    def _by_head(self, rows: Tensor, matrices: Tensor) -> Tensor:
        return (self._grouped(rows) @ matrices).view(*rows.shape[:2], matrices.shape[2])


class Gradients(NamedTuple):
    """Float32 sums, with the shapes of an `Attention`'s tensors."""

    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    sink: Tensor | None


def _block_of(bias: Tensor, rows: slice, columns: slice) -> Tensor:
    return bias[:, rows if bias.shape[1] > 1 else slice(None), columns]
