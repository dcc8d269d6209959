"""Attention's dropout. A weight's fate is a function of a seed, an offset and its index, so it can be found again.

The function is not the chip's Philox: the same seed drops other weights there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from npu_core.device.npu.random import default_generator
from npu_core.device.operators.attention.core import row_blocks
from npu_core.device.operators.checks import refusal
from npu_core.device.operators.definition import operator
from npu_core.torch_compat.schemas import is_fake

_DRAWS = 2**31 - 1
_FRACTION_BITS = 24


def draw_state(device: torch.device) -> Tensor:
    """A new `[seed, offset]`. The draw is torch's own, so the compiler and graph capture know that it is random."""
    state: Tensor = torch.ops.npu_internal.dropout_state(torch.randint(_DRAWS, (1,), device=device))
    return state


@operator("npu_internal::dropout_state(Tensor draw) -> Tensor", shapes=lambda draw: draw.new_empty(2))
def dropout_state(draw: Tensor) -> Tensor:
    """As on a chip, the seed is the generator's, and the offset is 0 just after seeding."""
    seed = default_generator(draw.device.index).initial_seed()
    first_draw = torch.randint(_DRAWS, (), generator=torch.Generator("cpu").manual_seed(seed), device="cpu")
    return torch.cat([draw.new_full((1,), _signed(seed)), (draw - int(first_draw)) % _DRAWS])


def is_readable(state: Tensor) -> bool:
    """A state has no values while torch.compile traces or a graph is captured."""
    return not (is_fake(state) or state.is_meta or torch.npu.is_current_stream_capturing())  # type: ignore[attr-defined]


def to_host(state: Tensor) -> Tensor:
    """A chip's generator is on the host, so the sanitizer does not count this as a wait for the device."""
    return state.cpu()


def drawn_bits(state: Tensor, indices: Tensor, keep_prob: float) -> Tensor:
    """True for the weights that are kept."""
    stream = _mix(_mix(state[0]) + state[1])
    fraction = _shift_right(_mix(indices * _signed(0x9E3779B97F4A7C15) + stream), 64 - _FRACTION_BITS)
    return fraction.lt(round(keep_prob * (1 << _FRACTION_BITS)))


def stored_bits(mask: Tensor, indices: Tensor) -> Tensor:
    """A mask has a bit for each weight, the lowest of a byte first."""
    return (mask.flatten()[indices >> 3] >> (indices & 7) & 1).bool()


def dropout(
    kept: Callable[[Tensor], Tensor], keep_prob: float, first_index: int, queries: int, keys: int
) -> Callable[[Tensor, slice, slice], Tensor]:
    """An `Attention.reweigh` for a sequence whose weights are numbered by head, query and key from `first_index`."""

    def reweigh(weights: Tensor, rows: slice, columns: slice) -> Tensor:
        head, row, column = (
            torch.arange(part.start, part.stop, device=weights.device)
            for part in (slice(0, len(weights)), rows, columns)
        )
        indices = (first_index + (head[:, None] * queries + row) * keys)[..., None] + column
        return weights * kept(indices) / keep_prob

    return reweigh


def _empty_mask(input: Tensor, size: Sequence[int], p: float, **_: Any) -> Tensor:
    if not 0 <= p <= 1:
        raise refusal(f"p is {p}", "0 to 1")
    return input.new_empty((math.prod(size) + 127) // 128 * 16, dtype=torch.uint8)


@operator(
    "_npu_dropout_gen_mask.Tensor(Tensor self, int[] size, float p, int seed, int offset, *, bool? parallel=True, "
    "bool? sync=None) -> Tensor",
    shapes=_empty_mask,
)
def npu_dropout_gen_mask(input: Tensor, size: Sequence[int], p: float, seed: int, offset: int, **_: Any) -> Tensor:
    """The `dropout_mask` that `npu_fusion_attention` draws for a seed and an offset.

    It has a bit for each weight, the lowest of a byte first. A chip draws other bits from the same seed.
    """
    mask = _empty_mask(input, size, p)
    state, bit = torch.tensor([seed, offset], device=mask.device), torch.arange(8, device=mask.device)
    for block in row_blocks(len(mask), 8):
        indices = torch.arange(block.start, block.stop, device=mask.device)[:, None] * 8 + bit
        mask[block] = (drawn_bits(state, indices, 1 - p).long() << bit).sum(1)
    return mask


def _mix(x: Tensor) -> Tensor:
    """SplitMix64's output function, in int64 that wraps."""
    x = (x ^ _shift_right(x, 30)) * _signed(0xBF58476D1CE4E5B9)
    x = (x ^ _shift_right(x, 27)) * _signed(0x94D049BB133111EB)
    return x ^ _shift_right(x, 31)


def _shift_right(x: Tensor, bits: int) -> Tensor:
    return (x >> bits) & ((1 << 64 - bits) - 1)


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63
