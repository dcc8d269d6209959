"""The operators that copy tokens into a paged cache and out of it."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from npu_core.device.operators.attention.pages import Pages
from npu_core.device.operators.checks import (
    FLOATS,
    HALVES,
    INDICES,
    by_chip,
    not_simulated,
    refusal,
    require_chip,
    require_choice,
    require_dtype,
    require_rank,
    require_same_dtype,
    require_shape,
)
from npu_core.device.operators.definition import operator
from npu_core.storage_formats import Format, label_of

_MORE_DTYPES_OF_950 = (
    *(torch.int8, torch.uint8, torch.int16, torch.uint16, torch.int32, torch.uint32),
    *(torch.float8_e5m2, torch.float8_e4m3fn),
)


def _pages(name: str, tokens: Tensor, cache: Tensor, is_nz: bool) -> Pages:
    """The cache for the keys or the values, which `name` tells, once it is seen to fit the tokens."""
    named = {f"{name}_cache": cache}
    require_dtype(by_chip(a3=(*HALVES, torch.int8), a5=(*FLOATS, *_MORE_DTYPES_OF_950)), **named)
    require_same_dtype(**named, **{name: tokens})
    require_rank((4, 5) if is_nz else 4, **named)
    if not is_nz:
        require_shape([None, *cache.shape[2:]], **{name: tokens})
        return Pages(cache)
    pages = Pages.from_nz(f"{name}_cache", cache)
    require_choice([pages.features], **{f"the size of a token of {name}": math.prod(tokens.shape[1:])})
    return pages


def _both_pages(key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, is_nz: bool) -> tuple[Pages, Pages]:
    keys, values = _pages("key", key, key_cache, is_nz), _pages("value", value, value_cache, is_nz)
    require_choice([keys.blocks], **{"the number of blocks of value_cache": values.blocks})
    require_choice([keys.block_size], **{"the block size of value_cache": values.block_size})
    return keys, values


def _has_nz_format(cache: Tensor) -> bool:
    return (label := label_of(cache)) is not None and label.format == Format.FRACTAL_NZ


def _check_scatter(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    cache_mode: str | None,
    **compression: Tensor | None,
) -> tuple[Pages, Pages]:
    if key.ndim == 4 or any(tensor is not None for tensor in compression.values()):
        raise not_simulated("compressed caches: compress_lens, compress_seq_offsets, seq_lens, or a key of four axes")
    require_choice((None, "Norm", "PA_NZ"), cache_mode=cache_mode)
    require_rank(3, key=key)
    require_shape([*key.shape[:2], None], value=value)
    require_dtype(INDICES, slot_mapping=slot_mapping)
    require_shape(key.shape[:1], slot_mapping=slot_mapping)
    if cache_mode != "PA_NZ":
        require_same_dtype(key=key, value=value)
    return _both_pages(key, value, key_cache, value_cache, cache_mode == "PA_NZ")


def _scatter(**arguments: Any) -> None:
    for pages, name in zip(_check_scatter(**arguments), ("key", "value"), strict=True):
        pages.write(arguments["slot_mapping"], arguments[name])


@operator(
    "npu_scatter_pa_kv_cache(Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache, "
    "Tensor slot_mapping, *, Tensor? compress_lens=None, Tensor? compress_seq_offsets=None, Tensor? seq_lens=None, "
    "str? cache_mode='PA_NZ') -> ()",
    shapes=_check_scatter,
)
def npu_scatter_pa_kv_cache(**arguments: Any) -> None:
    """Writes each token's key and value to its slot of a paged cache.

    A cache is [blocks, block_size, N, D] with `cache_mode="Norm"`. By default it is NZ: [blocks, N * D / C, block_size,
    C], where C elements take 32 bytes. A negative slot is skipped. A slot that gets two different tokens holds poison,
    since they race on a chip. The arguments for compressed caches are not built.
    """
    _scatter(**arguments)


def _as_scatter(slot_indices: Tensor, **arguments: Any) -> dict[str, Any]:
    require_chip("Ascend910B", "Ascend910_93")
    require_dtype([torch.int32], slot_indices=slot_indices)
    is_nz = _has_nz_format(arguments["key_cache"]) and _has_nz_format(arguments["value_cache"])
    return arguments | {"slot_mapping": slot_indices, "cache_mode": "PA_NZ" if is_nz else "Norm"}


@operator(
    "atb::_npu_reshape_and_cache(Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache, "
    "Tensor slot_indices) -> ()",
    shapes=lambda **_: None,  # The checks depend on the caches' format, which a traced tensor lacks.
)
def npu_reshape_and_cache(**arguments: Any) -> None:
    """`npu_scatter_pa_kv_cache`, whose mode is NZ if both caches have the format `FRACTAL_NZ`. The 950 lacks it."""
    _scatter(**_as_scatter(**arguments))


@operator(
    "npu_gather_pa_kv_cache(Tensor key_cache, Tensor value_cache, Tensor block_tables, Tensor seq_lens, "
    "Tensor(a!) key, Tensor(b!) value, *, Tensor? seq_offset=None, bool is_seq_lens_cumsum=False) -> ()",
    shapes=lambda **_: None,
)
def npu_gather_pa_kv_cache(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    seq_offset: Tensor | None,
    is_seq_lens_cumsum: bool,
) -> None:
    """Copies the tokens of each sequence from a paged cache to `key` and `value`, one sequence after another.

    A sequence starts at the block `seq_offset // block_size` of its row of the table. Cumulative lengths start with 0.
    The caches are NZ if `key_cache` has the format `FRACTAL_NZ`.
    """
    keys, values = _both_pages(key, value, key_cache, value_cache, _has_nz_format(key_cache))
    require_dtype(by_chip(a3=INDICES[:1], a5=INDICES), block_tables=block_tables)
    require_same_dtype(block_tables=block_tables, seq_lens=seq_lens, seq_offset=seq_offset)
    require_rank(2, block_tables=block_tables)
    batch = len(block_tables)
    require_shape([batch + 1 if is_seq_lens_cumsum else batch], seq_lens=seq_lens)
    require_shape([batch], seq_offset=seq_offset)
    bounds = seq_lens.tolist() if is_seq_lens_cumsum else [0, *seq_lens.cumsum(0).tolist()]
    room = min(len(key), len(value))
    if bounds[0] or bounds != sorted(bounds) or bounds[-1] > room:
        raise refusal(
            f"seq_lens gives the bounds {bounds}", f"ones that rise from 0 to at most {room}, the rows of key"
        )
    offsets = [0] * batch if seq_offset is None else seq_offset.tolist()
    if min(offsets, default=0) < 0:
        raise refusal(f"seq_offset is {offsets}", "no negative number")
    for row, offset, (start, stop) in zip(block_tables, offsets, itertools.pairwise(bounds), strict=True):
        for pages, out in ((keys, key[start:stop]), (values, value[start:stop])):
            out.copy_(pages.read(row[offset // pages.block_size :], stop - start).view(out.shape))
