"""A paged cache, which keeps the tokens of all sequences in blocks of one size, in any of the chip's layouts."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from npu_core.chips import BLOCK_BYTES
from npu_core.device.operators.checks import Refusal, refusal, require_choice, require_rank

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


@dataclass(frozen=True)
class Pages:
    cache: Tensor
    """A view whose axes are the blocks, a block's tokens, and any number more for one token's features."""

    @classmethod
    def from_nz(cls, name: str, cache: Tensor) -> Pages:
        """The NZ layout cuts the features into strips of 32 bytes, and holds a block strip by strip."""
        require_choice([BLOCK_BYTES // cache.itemsize], **{f"the last axis of the NZ {name}": cache.shape[-1]})
        return cls(cache.movedim(-2, 1))

    @classmethod
    def for_inference(cls, name: str, cache: Tensor, heads: int) -> Pages:
        """The rank tells [blocks, tokens, H] from [blocks, N, tokens, D], and from NZ with an axis for the heads."""
        require_rank((3, 4, 5), **{name: cache})
        if cache.shape[2] % heads if cache.ndim == 3 else cache.shape[1] != heads:
            layout = ("[blocks, block_size, H]", "[blocks, N, block_size, D]", "NZ")[cache.ndim - 3]
            raise Refusal(f"{name} has the shape {tuple(cache.shape)}, which is not {heads} heads as {layout}")
        return cls.from_nz(name, cache) if cache.ndim == 5 else cls(cache.movedim(-2, 1))

    @property
    def blocks(self) -> int:
        return self.cache.shape[0]

    @property
    def block_size(self) -> int:
        return self.cache.shape[1]

    @property
    def features(self) -> int:
        return math.prod(self.cache.shape[2:])

    def read(self, table_row: Tensor, length: int) -> Tensor:
        """The first tokens of the blocks that a row of a block table names, as [length, features]."""
        count = -(-length // self.block_size)
        if not 0 <= length <= len(table_row) * self.block_size:
            raise Refusal(f"a sequence of {length} tokens does not fit {len(table_row)} blocks of {self.block_size}")
        used = table_row[:count]
        if wrong := [block for block in used.tolist() if not 0 <= block < self.blocks]:
            raise Refusal(f"the block table names block {wrong[0]}, but the cache has {self.blocks} blocks")
        return self.cache.index_select(0, used).reshape(count * self.block_size, self.features)[:length]

    def read_heads(self, table_row: Tensor, length: int, heads: int) -> Tensor:
        """As [heads, length, features of a head]."""
        return self.read(table_row, length).view(length, heads, self.features // heads).transpose(0, 1)

    def write(self, slots: Tensor, tokens: Tensor) -> None:
        """Slots count tokens from the start of the cache. A negative one marks padding, which is not written."""
        if len(slots) and (last := int(slots.max())) >= self.blocks * self.block_size:
            raise refusal(f"a slot is {last}", f"one of the cache's {self.blocks * self.block_size}")
        cache, is_real = _bits(self.cache), slots >= 0
        slots, tokens = slots[is_real].long(), _bits(tokens)[is_real]
        tokens = tokens.reshape(len(slots), *cache.shape[2:])
        block, row = slots // self.block_size, slots % self.block_size
        cache[block, row] = tokens
        # On a chip, different tokens for one slot race. Engines send padding to a spare slot, so it is no error.
        raced = (cache[block, row] != tokens).flatten(1).any(1)
        cache[block[raced], row[raced]] = -1  # All bits set is NaN in every float.


def _bits(tensor: Tensor) -> Tensor:
    """torch cannot assign to an index in every dtype, and NaN does not equal itself."""
    return tensor.view(_INTEGERS[tensor.itemsize])
