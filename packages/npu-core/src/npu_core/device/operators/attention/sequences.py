"""Finds the sequences in a tensor, whatever its layout.

A layout names its axes: Batch, Sequence, N for heads, D for a head's features, H for the features of all heads, and T
for the tokens of all sequences one after another.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from npu_core.device.operators.checks import Refusal, refusal, require_rank


def is_packed(layout: str) -> bool:
    return "T" in layout


def as_bnsd(tensor: Tensor, layout: str, heads: int, name: str = "a tensor") -> Tensor:
    """A view with the axes [batch, heads, tokens, features]. A packed tensor is a batch of one."""
    require_rank(len(layout), **{name: tensor})
    if layout.endswith("H") and tensor.shape[-1] % heads == 0:
        tensor, layout = torch.unflatten(tensor, -1, (heads, tensor.shape[-1] // heads)), layout.replace("H", "ND")
    if "N" not in layout or tensor.shape[layout.index("N")] != heads:
        raise Refusal(f"{name} has the shape {tuple(tensor.shape)}, which is not {heads} heads in the layout {layout}")
    if "B" not in layout:
        tensor, layout = tensor[None], "B" + layout.replace("T", "S")
    return tensor.permute([layout.index(axis) for axis in "BNSD"])


def shape_in(layout: str, batch: int, heads: int, tokens: int, features: int) -> list[int]:
    sizes = {"B": batch, "N": heads, "S": tokens, "T": tokens, "D": features, "H": heads * features}
    return [sizes[axis] for axis in layout]


class Span(NamedTuple):
    """Where one sequence lies in a BNSD view."""

    batch: int
    start: int
    length: int

    @property
    def tokens(self) -> slice:
        return slice(self.start, self.start + self.length)

    def of(self, bnsd: Tensor) -> Tensor:
        return bnsd[self.batch, :, self.tokens]


def packed_spans(name: str, ends: Sequence[int], tokens: int, *, may_stop_early: bool = False) -> list[Span]:
    bounds = [0, *ends]
    if bounds != sorted(bounds) or bounds[-1] > tokens or (bounds[-1] < tokens and not may_stop_early):
        raise refusal(f"{name} is {list(ends)}", f"running totals that rise to the {tokens} tokens")
    return [Span(0, start, stop - start) for start, stop in itertools.pairwise(bounds)]


def padded_spans(
    name: str, lengths: Sequence[int] | None, batch: int, size: int, padding_after: int | None = None
) -> list[Span]:
    """Each sequence starts its row of `size` tokens, or else ends `padding_after` tokens before the row does."""
    if not lengths:
        return [Span(index, 0, size) for index in range(batch)]
    if len(lengths) != 1 and len(lengths) < batch:
        raise refusal(f"{name} has {len(lengths)} entries", f"one, or one for each of the {batch} sequences")
    lengths = [lengths[0]] * batch if len(lengths) == 1 else lengths[:batch]
    room = size - max(padding_after or 0, 0)
    if not all(0 <= length <= room for length in lengths):
        raise refusal(f"{name} is {list(lengths)}", f"lengths from 0 to the {room} tokens that there is room for")
    return [Span(index, 0 if padding_after is None else room - length, length) for index, length in enumerate(lengths)]


def for_sequence(tensor: Tensor, index: int) -> Tensor:
    """A sequence's entry of a tensor whose first axis is the batch, or 1."""
    return tensor[index if len(tensor) > 1 else 0]
