"""The quantised inputs and results of the inference operators."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from npu_core.device.operators.attention.inference_call import InferenceCall
from npu_core.device.operators.attention.pages import Pages
from npu_core.device.operators.attention.sequences import Span
from npu_core.device.operators.checks import (
    HALVES,
    Refusal,
    by_chip,
    is_950,
    not_simulated,
    refusal,
    require_absent,
    require_choice,
    require_dtype,
    require_given,
    require_same_dtype,
    require_shape,
)
from npu_core.device.operators.dtypes import FLOAT8, HIFLOAT8, INT4, DType, dtype_of
from npu_core.device.operators.encoding import decode

_MATMUL_SCALES = ("dequant_scale1", "quant_scale1", "dequant_scale2")
_CACHE_SCALES = ("key_antiquant_scale", "value_antiquant_scale")
_CACHE_OFFSETS = ("key_antiquant_offset", "value_antiquant_offset")


class Granularity(enum.IntEnum):
    """What has a scale of its own, by the vendor's numbers."""

    CHANNEL_OR_TENSOR = 0
    TOKEN = 1
    HEAD = 2
    TOKEN_AND_HEAD = 3
    PAGED_TOKEN = 4
    PAGED_TOKEN_AND_HEAD = 5


@dataclass(frozen=True)
class CacheScale:
    """A stored key or value stands for `(stored + offset) * scale`."""

    name: str
    scale: Tensor
    offset: Tensor | None
    mode: int

    def apply(self, stored: Tensor, index: int, span: Span, table: Tensor | None) -> Tensor:
        """`stored` is [heads, tokens, features] of the sequence `index`."""

        def broadcastable(factor: Tensor) -> Tensor:
            if self.mode in (Granularity.CHANNEL_OR_TENSOR, Granularity.HEAD):
                return factor.reshape(len(stored) if factor.numel() > 1 else 1, 1, -1)
            if self.mode in (Granularity.PAGED_TOKEN, Granularity.PAGED_TOKEN_AND_HEAD):
                assert table is not None
                return Pages(factor.movedim(-1, 1)).read(table[index], span.length).T[..., None]
            if factor.shape[-1] < span.tokens.stop:
                raise refusal(f"{self.name} covers {factor.shape[-1]} tokens", f"at least {span.tokens.stop}")
            by_head = factor if self.mode == Granularity.TOKEN_AND_HEAD else factor.reshape(-1, 1, factor.shape[-1])
            return by_head[index, :, span.tokens, None]

        values = decode(stored, INT4 if stored.dtype == torch.int32 else stored.dtype)
        return (values if self.offset is None else values + broadcastable(self.offset)) * broadcastable(self.scale)


def cache_scale(call: InferenceCall, name: str) -> CacheScale | None:
    """That of `key` or `value`. A scale of its own wins over the one that stacks both."""
    scale, offset, mode = (getattr(call, f"{name}_antiquant_{part}") for part in ("scale", "offset", "mode"))
    if scale is not None:
        return CacheScale(call.name(f"{name}_antiquant_scale"), scale, offset, mode)
    if call.antiquant_scale is None:
        return None
    half = ("key", "value").index(name)
    offset = None if call.antiquant_offset is None else call.antiquant_offset[half]
    mode = call.antiquant_mode if call.decodes else Granularity.CHANNEL_OR_TENSOR
    return CacheScale(f"antiquant_scale[{half}]", call.antiquant_scale[half], offset, mode)


def matmul_scale(scale: Tensor | None) -> float:
    """A 64-bit scale holds the bits of a float32 in its low half."""
    return 1.0 if scale is None else float(scale.reshape(1).view(torch.float32)[0])


def weight_quantizer(call: InferenceCall) -> Callable[[Tensor, slice, slice], Tensor] | None:
    """With int8 inputs, the softmax's numerators become int8 for the second matmul."""
    if call.quant_scale1 is None:
        return None
    before, after = matmul_scale(call.quant_scale1), matmul_scale(call.dequant_scale2)
    return lambda weights, _rows, _columns: (weights * before).round().clamp(-128, 127) * after


def result_type(call: InferenceCall) -> DType:
    if call.quant_scale2 is not None:
        allowed: tuple[DType, ...] = by_chip(a3=(torch.int8,), a5=(torch.int8, *FLOAT8, HIFLOAT8))
    elif call.has_quantized_query:
        allowed = (torch.bfloat16,) if call.is_latent else (torch.float16,)
    else:
        allowed = (call.query.dtype,)
    dtype = dtype_of(call.out_dtype, allowed[0])
    require_choice(allowed, out_dtype=dtype)
    return dtype


def check(call: InferenceCall) -> None:
    narrow = by_chip(a3=(torch.int8,), a5=(torch.int8, torch.float8_e4m3fn))
    require_dtype((*HALVES, *narrow), query=call.query)
    require_same_dtype(key=call.key, value=call.value)
    if call.has_quantized_query:
        _check_quantized_query(call)
    else:
        require_absent("with a float query", **call.named(*_MATMUL_SCALES, "dequant_scale_query"))
        require_dtype((call.query.dtype, *narrow, torch.int32), key=call.key)
        if call.key.dtype in HALVES:
            stacked = ("antiquant_scale", "antiquant_offset")
            require_absent("with a key of the query's dtype", **call.named(*stacked, *_CACHE_SCALES, *_CACHE_OFFSETS))
        else:
            _check_quantized_cache(call)
    _check_quantized_result(call)


def _check_quantized_query(call: InferenceCall) -> None:
    require_same_dtype(query=call.query, key=call.key)
    require_absent("with a quantised query", **call.named("antiquant_scale", "antiquant_offset", *_CACHE_OFFSETS))
    if call.is_latent:
        scales = call.named("dequant_scale_query", *_CACHE_SCALES)
        require_given("with a quantised query and query_rope", **scales)
        require_absent("with query_rope", **call.named(*_MATMUL_SCALES))
        require_dtype([torch.float32], **scales)
        require_choice([512], **{"the size of a quantised head, with query_rope,": call.features})
        require_choice([Granularity.TOKEN_AND_HEAD.value], query_quant_mode=call.query_quant_mode)
        require_choice([0], **call.named("key_antiquant_mode", "value_antiquant_mode"))
        by_head = (*call.query.shape[:2], call.num_heads) if call.layout == "BSH" else call.query.shape[:-1]
        require_shape(by_head, dequant_scale_query=call.dequant_scale_query)
        require_shape([1], [1, 1], **call.named(*_CACHE_SCALES))
        if not is_950() and call.key.ndim != 5:
            raise refusal(f"key has the shape {tuple(call.key.shape)}", "a paged NZ cache with an int8 query")
        return
    if is_950() and (call.query.dtype != torch.int8 or call.key_antiquant_scale is not None):
        raise not_simulated("a query that is quantised by token or by block, without query_rope")
    require_given("with an int8 query", **call.named(*_MATMUL_SCALES))
    require_absent("with an int8 query", **call.named("block_table", "dequant_scale_query", *_CACHE_SCALES))
    require_dtype((torch.float32, torch.int64, torch.uint64), **call.named("dequant_scale1", "dequant_scale2"))
    require_dtype([torch.float32], quant_scale1=call.quant_scale1)
    require_choice([1], **{f"the size of {name}": scale.numel() for name, scale in call.named(*_MATMUL_SCALES).items()})
    if call.decodes:
        raise refusal("query is int8", "that only with more than one query in a sequence")


def _check_quantized_cache(call: InferenceCall) -> None:
    for pair in (_CACHE_SCALES, _CACHE_OFFSETS):
        if any(tensor is not None for tensor in call.named(*pair).values()):
            require_given("because the key and the value are quantised alike", **call.named(*pair, *_CACHE_SCALES))
    if call.key_antiquant_scale is None:
        if call.antiquant_scale is None:
            require_given("with a quantised key", **call.named(*_CACHE_SCALES))
        stacked = [tensor for tensor in (call.antiquant_scale, call.antiquant_offset) if tensor is not None]
        if any(tensor.shape[:1] != (2,) for tensor in stacked):
            raise Refusal("antiquant_scale and antiquant_offset need a first axis of 2, for the key and the value")
        require_choice((0, 1), antiquant_mode=call.antiquant_mode)
    elif (modes := (call.key_antiquant_mode, call.value_antiquant_mode)) != (0, 1) and modes[0] != modes[1]:
        raise refusal(f"the modes of the key and the value are {modes}", "equal ones, or (0, 1)")
    for name in ("key", "value"):
        scale = cache_scale(call, name)
        assert scale is not None
        _check_cache_scale(call, scale, call.features_of(name))
    if is_950():
        return
    if call.key.dtype == torch.int32 and (call.paged or not call.decodes or call.kv_padding_size is not None):
        raise refusal("key holds 4-bit numbers", "those only for a single query, with no pages or left padding")
    if not call.decodes and call.key_antiquant_scale is None:
        require_dtype([torch.float16], **{"query, with antiquant_scale and several queries,": call.query})
    elif not call.decodes or call.key.ndim == 5:
        require_choice((0, 1), **call.named("key_antiquant_mode"))
        require_choice(range(1, 17), **{"the number of queries, with a quantised key,": call.q.shape[2]})
        require_dtype([torch.bfloat16], **{"query, with an NZ int8 key or several queries,": call.query})
    if call.key.ndim == 5:
        require_absent("with an NZ cache", **call.named("antiquant_scale", *_CACHE_OFFSETS, "pse_shift"))
        require_choice([128], **{"the size of a head of an NZ int8 key": call.features})
        require_choice((128, 512), block_size=call.block_size)
        require_choice([1], inner_precise=call.inner_precise)


def _check_cache_scale(call: InferenceCall, scale: CacheScale, features: int) -> None:
    is_by_token = scale.mode not in (Granularity.CHANNEL_OR_TENSOR, Granularity.HEAD)
    if is_950() and scale.mode == 6:
        raise not_simulated("scales for groups of features, which is mode 6")
    if is_by_token and (call.packed or call.key_shared_prefix is not None):
        raise not_simulated("scales by token with a packed layout or a shared prefix")
    require_choice(range(6 if call.paged else 4), **{f"the mode of {scale.name}": scale.mode})
    batch, heads, blocks = call.q.shape[0], call.key_heads, call.key.shape[0]
    channels = [(heads * features,), (heads, features), (heads, 1, features)]
    shapes: dict[int, list[tuple[int | None, ...]]] = {
        Granularity.CHANNEL_OR_TENSOR: [(), (1,), *channels, *((1, *shape) for shape in channels)],
        Granularity.TOKEN: [(batch, None), (1, batch, None)],
        Granularity.HEAD: [(heads,)],
        Granularity.TOKEN_AND_HEAD: [(batch, heads, None)],
        Granularity.PAGED_TOKEN: [(blocks, call.block_size)],
        Granularity.PAGED_TOKEN_AND_HEAD: [(blocks, heads, call.block_size)],
    }
    offset = {f"the offset for {scale.name}": scale.offset}
    require_shape(*shapes[scale.mode], **{scale.name: scale.scale})
    require_shape(scale.scale.shape, **offset)
    require_dtype([torch.float32 if is_by_token else call.query.dtype], **{scale.name: scale.scale}, **offset)


def _check_quantized_result(call: InferenceCall) -> None:
    name = call.name("quant_scale2")
    if (scale := call.quant_scale2) is None:
        require_absent(f"without {name}", **call.named("quant_offset2"))
        return
    both = call.named("quant_scale2", "quant_offset2")
    require_dtype((torch.float32, torch.bfloat16) if call.query.dtype == torch.bfloat16 else [torch.float32], **both)
    require_same_dtype(**both)
    require_shape(scale.shape, **both)
    require_choice((1, call.num_heads * call.value_features), **{f"the size of {name}": scale.numel()})
