"""What the inference operators ask of their shapes and dtypes.

Their pages give the limits of the 910B and the 910_93, but none for the 950, which gets only the common rules.
"""

from __future__ import annotations

import torch

from npu_core.device.operators.attention import masks
from npu_core.device.operators.attention.inference_call import InferenceCall
from npu_core.device.operators.attention.masks import SparseMode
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
    require_multiple,
    require_same_dtype,
    require_shape,
)

_ROPE_FEATURES = 64
_ABSORBED = 512
"""The size of a head in latent attention whose projections were absorbed into the query."""
_TREE_MODE = 9
_PADDING = ("query_padding_size", "kv_padding_size")
_PREFIX = ("key_shared_prefix", "value_shared_prefix")


def check(call: InferenceCall) -> None:
    require_choice(range(1, 513), **{"the size of a head": call.features})
    require_choice([call.features], **{"the size of a head of key": call.features_of("key")})
    require_choice((0, 1) if call.decodes and not is_950() else range(4), inner_precise=call.inner_precise)
    if call.packed:
        require_given(f"with the layout {call.layout}", **call.named("actual_seq_lengths", "actual_seq_lengths_kv"))
    _check_keys(call)
    _check_mask(call)
    _check_extras(call)
    if not is_950():
        _check_sizes_for_a3(call)
        _check_combinations_for_a3(call)


def _check_keys(call: InferenceCall) -> None:
    """The value and `key_rope` must have the key's tokens."""
    others = ("value", "key_rope") if call.is_latent else ("value",)
    if call.paged:
        require_given("with a block_table", **{call.name("actual_seq_lengths_kv"): call.actual_seq_lengths_kv or None})
        require_absent("with a block_table", **call.named(*_PADDING, *_PREFIX))
        require_dtype([torch.int32], block_table=call.block_table)
        batch = len(call.actual_seq_lengths or ()) if call.packed else call.q.shape[0]
        require_shape([batch, None], block_table=call.block_table)
        for name in ("key", *others):
            if (pages := call.pages(name)).block_size != call.block_size:
                raise Refusal(f"block_size is {call.block_size}, but a block of {name} has {pages.block_size} tokens")
            require_choice([call.key.shape[0]], **{f"the number of blocks of {name}": pages.blocks})
        return
    for name in ("key", *others):
        batch, _, tokens, _ = call.unpaged(name).shape
        require_choice([call.q.shape[0]], **{f"the batch of {name}": batch})
        require_choice([call.unpaged("key").shape[2]], **{f"the number of tokens of {name}": tokens})


def _check_mask(call: InferenceCall) -> None:
    mask, mode = call.atten_mask, call.sparse_mode
    if mode == _TREE_MODE:
        raise not_simulated("the tree masks of sparse_mode 9")
    require_choice(range(5), sparse_mode=mode)
    require_dtype((torch.bool, torch.int8, torch.uint8), atten_mask=mask)
    if call.decodes and not call.is_latent and not is_950():
        if mask is not None and mode in (SparseMode.CAUSAL_FROM_START, SparseMode.BAND):
            raise refusal(f"sparse_mode is {mode}", "no window for a single query, unless the layout is TND")
    elif mode != SparseMode.DEFAULT:
        require_given(f"with sparse_mode {mode}", atten_mask=mask)
    if mask is None:
        return
    if masks.is_compressed(mode):
        masks.require_compressed_shape(mask, mode)
    elif call.packed:
        what = f"with the layout {call.layout} and sparse_mode {mode}"
        raise not_simulated(f"a mask {what}") if is_950() else Refusal(f"atten_mask must be None {what}")
    else:
        batch = call.q.shape[0]
        fronts = [(batch,) if call.decodes else (None,), (1, None), (batch, None), (1, 1, None), (batch, 1, None)]
        require_shape(*((*front, None) for front in fronts), atten_mask=mask)


def _check_extras(call: InferenceCall) -> None:
    batch, heads = call.q.shape[:2]
    require_dtype([call.query.dtype if call.query.dtype in HALVES else torch.float16], pse_shift=call.pse_shift)
    require_shape([batch, heads, None, None], [1, heads, None, None], pse_shift=call.pse_shift)
    require_dtype(by_chip(a3=[torch.bfloat16], a5=HALVES), learnable_sink=call.learnable_sink)
    require_shape([heads], learnable_sink=call.learnable_sink)
    require_dtype([torch.int64], **call.named(*_PADDING))
    require_shape([], [1], **call.named(*_PADDING))
    if call.packed:
        require_absent(f"with the layout {call.layout}", **call.named("pse_shift", *_PADDING, *_PREFIX))
    if call.is_latent:
        require_absent("with query_rope", **call.named("pse_shift", *_PADDING, *_PREFIX))
        require_choice((128, _ABSORBED), **{"the size of a head, with query_rope,": call.features})
        require_choice([_ROPE_FEATURES], **{"the size of a head of key_rope": call.features_of("key_rope")})
        last = _ROPE_FEATURES * heads if call.layout == "BSH" else _ROPE_FEATURES
        require_shape([*call.query.shape[:-1], last], query_rope=call.query_rope)
        dtype = torch.bfloat16 if call.has_quantized_query else call.query.dtype
        require_dtype([dtype], **call.named("query_rope", "key_rope"))
    if call.key_shared_prefix is not None or call.value_shared_prefix is not None:
        require_given("with the other shared prefix", **call.named(*_PREFIX))
        require_absent("with a shared prefix", **call.named(*_PADDING, "dequant_scale1"))
        require_same_dtype(key=call.key, **call.named(*_PREFIX))
        tokens = call.unpaged("key_shared_prefix").shape[2]
        for name, like in zip(_PREFIX, ("key", "value"), strict=True):
            wanted = (1, call.key_heads, tokens, call.unpaged(like).shape[3])
            require_shape(wanted, **{f"{name}, as BNSD,": call.unpaged(name)})


def _check_sizes_for_a3(call: InferenceCall) -> None:
    features, sizes = call.features, (call.features, call.value_features)
    is_absorbed = call.is_latent and features == _ABSORBED
    found = f"a head of query has {features} features and one of value {call.value_features}"
    if is_absorbed:
        require_choice((1, 2, 4, 8, 16, 32, 64, 128), **call.named("num_heads"))
        require_choice([1], num_key_value_heads=call.key_heads)
    elif call.num_heads > 64 * call.key_heads:
        raise refusal(f"{call.num_heads // call.key_heads} query heads share a key head", "at most 64")
    if call.packed and not call.is_latent:
        pairs = [(64, 64), (128, 128), (192, 128), *([(192, 192)] if call.input_layout == "TND" else [])]
        # torch_npu's page omits this case, which CANN's page has.
        is_grouped = call.input_layout == "TND" and call.key_heads < call.num_heads
        if sizes not in pairs and not (is_grouped and features == call.value_features <= 256):
            taken = f"{', '.join(map(str, pairs))}, or one size up to 256 with TND and fewer key heads"
            raise refusal(found, f"with the layout {call.input_layout} only {taken}")
    elif features != call.value_features:
        raise refusal(found, f"one size with the layout {call.input_layout}")
    alignment = {torch.int8: 32, torch.int32: 64}.get(call.key.dtype, 16)
    if not call.packed and (not call.decodes or call.pse_shift is not None or call.key.dtype == torch.int32):
        require_multiple(alignment, **{"the size of a head": features})
    if call.paged:
        general = range(alignment, 513, alignment) if call.decodes else range(128, 513, 128)
        require_choice(range(16, 1025, 16) if call.packed or call.is_latent else general, block_size=call.block_size)


def _check_combinations_for_a3(call: InferenceCall) -> None:
    if call.is_latent and call.features == _ABSORBED:
        layouts = ("BSH", "BSND", "BNSD", "BSH_NBSD", "BSND_NBSD", "BNSD_NBSD", "TND", "TND_NTD")
        require_choice(layouts, **{"input_layout, for heads of 512,": call.input_layout})
        require_choice((0, 3, 4), **{"sparse_mode, for heads of 512,": call.sparse_mode})
    elif call.out_layout == "NBSD" or call.input_layout == "TND_NTD":
        raise Refusal(f"the layout {call.input_layout} needs query_rope, and heads of 512 features")
    elif call.paged and call.key.ndim == 4 and call.layout in ("BSH", "BSND"):
        raise refusal("key is [blocks, N, block_size, D]", f"[blocks, block_size, H] with the layout {call.layout}")
    if call.packed:
        require_choice((0, 3, 4), **{f"sparse_mode, with the layout {call.layout},": call.sparse_mode})
    if call.packed or call.is_latent:
        require_absent("with query_rope or a packed layout", **call.named("quant_scale2", "dequant_scale1"))
        if not call.has_quantized_query:
            require_same_dtype(query=call.query, key=call.key)
    if call.learnable_sink is not None:
        require_choice(("TND", "NTD_TND"), **{"input_layout, with learnable_sink,": call.input_layout})
        require_choice(range(1, 129), **{"the size of a head of value, with learnable_sink,": call.value_features})
