"""Fills the KV cache of multi-head latent attention."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.chips import BLOCK_BYTES
from npu_core.device.operators import checks
from npu_core.device.operators.definition import operator
from npu_core.device.operators.dtypes import FLOAT8
from npu_core.device.operators.encoding import encode
from npu_core.device.operators.norms import rms_norm
from npu_core.device.operators.rope import rotate_pairs
from npu_core.device.operators.unwritten import poison_like

_MODES = ("Norm", "PA", "PA_BNSD", "PA_NZ", "PA_BLK_BNSD", "PA_BLK_NZ")
_ROPE_SIZE, _LATENT_SIZE = 64, 512
_KEY_SIZE, _VALUE_SIZE = 192, 128
"""The sizes in a call with a separate `v`."""


@operator(
    "npu_kv_rmsnorm_rope_cache(Tensor kv, Tensor gamma, Tensor cos, Tensor sin, Tensor index, Tensor k_cache, "
    "Tensor ckv_cache, *, Tensor? k_rope_scale=None, Tensor? c_kv_scale=None, Tensor? k_rope_offset=None, "
    "Tensor? c_kv_offset=None, Tensor? v=None, float epsilon=1e-5, str cache_mode='Norm', bool is_output_kv=False) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    in_place=("k_cache", "ckv_cache"),
)
def npu_kv_rmsnorm_rope_cache(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    k_rope_scale: Tensor | None,
    c_kv_scale: Tensor | None,
    k_rope_offset: Tensor | None,
    c_kv_offset: Tensor | None,
    v: Tensor | None,
    epsilon: float,
    cache_mode: str,
    is_output_kv: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Normalises the first 512 columns of `kv` into `ckv_cache`, and rotates the last 64 into `k_cache`.

    `kv` is (B, 1, S, 576), in float16 or bfloat16. With a `v` of 128 columns, which goes into `ckv_cache`, `kv` has
    192: they are normalised, and the first 64 rotated. `index` is int64, names no slot twice, and is negative for a
    token to leave out. The two scales make both caches int8; the 950 takes each alone, and 8-bit floats too. Offsets
    are refused. The last two results are what was stored, before quantising. They hold poison without `is_output_kv`,
    and in the mode `Norm`.
    """
    checks.require_choice(_MODES, cache_mode=cache_mode)
    checks.require_absent(
        "because the chip quantises symmetrically", k_rope_offset=k_rope_offset, c_kv_offset=c_kv_offset
    )
    if not checks.is_950() and (k_rope_scale is not None or c_kv_scale is not None):
        checks.require_given("with the other scale", k_rope_scale=k_rope_scale, c_kv_scale=c_kv_scale)
    key, latent = _key_and_latent(kv, gamma, cos, sin, v, epsilon)
    batch, _, length, _ = kv.shape
    checks.require_shape((batch, 1, None, None) if cache_mode == "Norm" else (None, None, 1, None), k_cache=k_cache)
    checks.require_shape((*k_cache.shape[:3], key.shape[-1]), k_cache=k_cache)
    checks.require_shape((*k_cache.shape[:3], latent.shape[-1]), ckv_cache=ckv_cache)
    stored_key = _as_stored(key, kv.dtype, ("k_cache", k_cache), ("k_rope_scale", k_rope_scale))
    stored_latent = _as_stored(latent, kv.dtype, ("ckv_cache", ckv_cache), ("c_kv_scale", c_kv_scale))
    # In the mode Norm, each sequence has one page.
    pages = [cache.squeeze(1 if cache_mode == "Norm" else 2) for cache in (k_cache, ckv_cache)]
    slots = _slots(index, cache_mode, batch, length, *pages[0].shape[:2])
    if checks.has_values(slots):
        kept = slots >= 0
        slots = slots[kept]
        if slots.unique().numel() < slots.numel():
            raise checks.refusal("index names a slot twice", "each slot once")
        for cache, rows in zip(pages, (stored_key, stored_latent), strict=True):
            _store(cache, slots, rows.squeeze(1)[kept], cache_mode.endswith("NZ"))
    key, latent = key.to(kv.dtype), latent.to(kv.dtype)
    if not is_output_kv or cache_mode == "Norm":
        key, latent = poison_like(key), poison_like(latent)
    return k_cache, ckv_cache, key, latent


def _key_and_latent(
    kv: Tensor, gamma: Tensor, cos: Tensor, sin: Tensor, v: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor]:
    checks.require_dtype(checks.HALVES, kv=kv)
    checks.require_same_dtype(kv=kv, gamma=gamma, cos=cos, sin=sin, v=v)
    checks.require_shape((None, 1, None, _LATENT_SIZE + _ROPE_SIZE if v is None else _KEY_SIZE), kv=kv)
    checks.require_shape((_LATENT_SIZE if v is None else _KEY_SIZE,), gamma=gamma)
    checks.require_shape((*kv.shape[:3], _ROPE_SIZE), cos=cos, sin=sin)
    checks.require_shape((*kv.shape[:3], _VALUE_SIZE), v=v)
    if v is not None:
        return rotate_pairs(rms_norm(kv, gamma, epsilon)[0], cos, sin, "interleave-half"), v.float()
    latent, key = kv.split([_LATENT_SIZE, _ROPE_SIZE], -1)
    return rotate_pairs(key, cos, sin, "interleave-half"), rms_norm(latent, gamma, epsilon)[0]


def _as_stored(
    rows: Tensor, plain_dtype: torch.dtype, named_cache: tuple[str, Tensor], named_scale: tuple[str, Tensor | None]
) -> Tensor:
    (cache_name, cache), (scale_name, scale) = named_cache, named_scale
    if scale is None:
        checks.require_dtype((plain_dtype,), **{cache_name: cache})
        return rows.to(cache.dtype)
    checks.require_dtype((torch.float32,), **{scale_name: scale})
    checks.require_shape(rows.shape[-1:], *([(1,)] if checks.is_950() else []), **{scale_name: scale})
    checks.require_dtype((torch.int8, *FLOAT8) if checks.is_950() else (torch.int8,), **{cache_name: cache})
    return encode(rows * scale, cache.dtype)


def _slots(index: Tensor, mode: str, batch: int, length: int, pages: int, page_size: int) -> Tensor:
    """For each sequence and token, its row in the cache counted through all pages, or a negative number."""
    checks.require_dtype((torch.int64,), index=index)
    checks.require_values(0, page_size * (1 if mode == "Norm" else pages), index=index.clamp(min=0))
    if mode == "Norm":
        checks.require_shape((batch, length), index=index)
        return torch.where(index < 0, -1, index + page_size * torch.arange(batch, device=index.device)[:, None])
    if "BLK" not in mode:
        checks.require_shape((batch * length,), index=index)
        return index.reshape(batch, length)
    pages_each = (length + page_size - 1) // page_size
    checks.require_shape((batch * pages_each,), index=index)
    token = torch.arange(length, device=index.device)
    page = (index // page_size).reshape(batch, pages_each)[:, token // page_size]
    return page * page_size + token % page_size


def _store(cache: Tensor, slots: Tensor, rows: Tensor, is_nz: bool) -> None:
    pages, page_size, width = cache.shape
    if is_nz:
        # An NZ page holds the first block of every row, then the second of every row, and so on.
        block = BLOCK_BYTES // cache.element_size()
        cache = cache.view(pages, width // block, page_size, block).transpose(1, 2)
        rows = rows.unflatten(1, (width // block, block))
    cache[slots // page_size, slots % page_size] = rows
