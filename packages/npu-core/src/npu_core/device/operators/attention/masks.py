"""Which keys a query sees in each `sparse_mode`, and the rules that torch_npu's documentation sets for masks.

A chip checks few of these rules, and gives wrong results where they are broken. Here each is an error.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from npu_core.device.operators.checks import Refusal

UNLIMITED = 2**31 - 1
_TRIANGLE = 2048
"""In the compressed modes the chip cuts each block's mask out of one fixed triangle of this size."""


class SparseMode(enum.IntEnum):
    DEFAULT = 0
    FULL_MASK = 1
    CAUSAL_FROM_START = 2
    CAUSAL_FROM_END = 3
    BAND = 4
    PREFIX = 5
    COMPRESSED_PREFIX = 6
    LAST_SEQUENCE_SPLIT = 7
    FIRST_SEQUENCE_SPLIT = 8


def is_compressed(mode: int) -> bool:
    """Whether `atten_mask` is a fixed pattern, and the mode alone says what is hidden."""
    return mode not in (SparseMode.DEFAULT, SparseMode.FULL_MASK, SparseMode.PREFIX)


@dataclass(frozen=True)
class Visibility:
    """Query `i` sees key `j` if `-before <= j - i <= after` or `j < prefix`, unless the mask hides it."""

    before: int = UNLIMITED
    after: int = UNLIMITED
    prefix: int = 0
    mask: Tensor | None = None
    """Bool [heads or 1, queries, keys]."""

    def columns(self, rows: slice, keys: int) -> slice:
        """No query of these rows sees a key outside the result."""
        stop = min(keys, max(rows.stop + self.after, self.prefix, 0))
        return slice(0 if self.prefix else min(max(rows.start - self.before, 0), stop), stop)

    def hidden(self, rows: slice, columns: slice, device: torch.device) -> Tensor | None:
        if self.mask is not None:
            return self.mask[:, rows, columns]
        if columns.stop - 1 - rows.start <= self.after and rows.stop - 1 - columns.start <= self.before:
            return None
        query = torch.arange(rows.start, rows.stop, device=device)[:, None]
        key = torch.arange(columns.start, columns.stop, device=device)
        return ((key > query + self.after) | (key < query - self.before)) & (key >= self.prefix)


def window(
    mode: int, queries: int, keys: int, before: int = UNLIMITED, after: int = UNLIMITED, prefix: int = 0
) -> Visibility:
    """The part of the scores that the chip computes in a mode up to 6."""
    before, after = min(before, UNLIMITED), min(after, UNLIMITED)
    lead = keys - queries  # From mode 3 on, the last query lines up with the last key.
    match mode:
        case SparseMode.DEFAULT:
            return Visibility(before, after)
        case SparseMode.FULL_MASK:
            return Visibility()
        case SparseMode.CAUSAL_FROM_START:
            return Visibility(after=0)
        case SparseMode.CAUSAL_FROM_END:
            return Visibility(after=lead)
        case SparseMode.BAND:
            if before + after < 0:
                raise Refusal(f"the band of {before} keys before a query and {after} after it is empty")
            return Visibility(before - lead, after + lead)
    return Visibility(after=lead, prefix=prefix)


def with_mask(computed: Visibility, mask: Tensor, advice_for_hidden_rows: str | None) -> Visibility:
    """Add a mask of [heads or 1, queries, keys]. Without advice, it may hide every key from a query."""
    mask = mask.bool()
    _, queries, keys = mask.shape
    hidden_rows = mask.all(-1)
    if (outside := computed.hidden(slice(0, queries), slice(0, keys), mask.device)) is not None:
        # The chip skips whole blocks outside the window, so its result would depend on its tiling.
        if (outside & ~mask).any():
            raise Refusal(f"atten_mask must hide every key outside the window, which is {_describe(computed)}")
        hidden_rows = hidden_rows & ~outside.all(-1)  # The chip can tell these rows from the window alone.
    if advice_for_hidden_rows and keys and hidden_rows.any():
        raise Refusal(f"atten_mask hides every key from a query, which {advice_for_hidden_rows}")
    return replace(computed, mask=mask)


def require_compressed_shape(mask: Tensor, mode: int) -> None:
    rows = _TRIANGLE * 3 // 2 if mode == SparseMode.COMPRESSED_PREFIX else _TRIANGLE
    if mask.shape[-2:] != (rows, _TRIANGLE) or mask.numel() != rows * _TRIANGLE:
        raise Refusal(f"{_pattern(mode)}, but its shape is {tuple(mask.shape)}")


def require_compressed_values(mask: Tensor, mode: int) -> None:
    mask = mask.reshape(-1, _TRIANGLE).bool()
    pattern = torch.ones_like(mask).triu_(1)
    pattern[_TRIANGLE:, _TRIANGLE // 2 :] = True
    if not torch.equal(mask, pattern):
        raise Refusal(f"{_pattern(mode)}, but it holds other values")


def _pattern(mode: int) -> str:
    triangle = f"sparse_mode {mode} needs atten_mask=torch.ones(2048, 2048, dtype=torch.bool).triu(1)"
    rectangle = ", above 1024 rows whose left half is False and whose right half is True"
    return triangle + rectangle if mode == SparseMode.COMPRESSED_PREFIX else triangle


def _describe(computed: Visibility) -> str:
    if computed.prefix:
        return f"the causal part and the prefix of {computed.prefix} keys"
    return f"{computed.before} keys before a query (pre_tokens) and {computed.after} after it (next_tokens)"
