"""Computes a call of an inference operator."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from npu_core.device.operators.attention import inference_checks, inference_scales, masks
from npu_core.device.operators.attention.core import Attention
from npu_core.device.operators.attention.inference_call import InferenceCall
from npu_core.device.operators.attention.inference_scales import cache_scale, matmul_scale, result_type
from npu_core.device.operators.attention.masks import SparseMode, Visibility
from npu_core.device.operators.attention.sequences import Span, as_bnsd, for_sequence, packed_spans, padded_spans
from npu_core.device.operators.checks import refusal, require_choice
from npu_core.device.operators.dtypes import storage_dtype
from npu_core.device.operators.encoding import encode

_HANDLES_HIDDEN_ROWS = 2
"""The bit of `inner_precise` with which a query may see no key."""


def empty_results(call: InferenceCall) -> tuple[Tensor, Tensor]:
    """Checks all that shapes and dtypes can tell."""
    inference_scales.check(call)
    inference_checks.check(call)
    out = call.query.new_empty(call.out_shape, dtype=storage_dtype(result_type(call)))
    return out, call.query.new_empty(call.lse_shape, dtype=torch.float32)


def infer(call: InferenceCall) -> tuple[Tensor, Tensor]:
    """The result and the log-sum-exp. In rows of padding they are 0 and +inf."""
    out, lse = empty_results(call)
    out.view(torch.uint8).zero_()
    lse.fill_(math.inf)
    if call.atten_mask is not None and masks.is_compressed(call.sparse_mode):
        masks.require_compressed_values(call.atten_mask, call.sparse_mode)
    for index, (rows, columns) in enumerate(_spans(call)):
        if rows.length:
            attended = _attention(call, index, rows, columns).forward()
            rows.of(as_bnsd(out, call.out_layout, call.num_heads)).copy_(_as_result(call, attended.out))
            if call.softmax_lse_flag:
                rows.of(as_bnsd(lse, call.lse_layout, call.num_heads)).copy_(attended.log_sum_exp())
    return out, lse


def _spans(call: InferenceCall) -> list[tuple[Span, Span]]:
    query_name, key_name = call.name("actual_seq_lengths"), call.name("actual_seq_lengths_kv")
    query_lengths, key_lengths = call.actual_seq_lengths or (), call.actual_seq_lengths_kv or ()
    batch, _, queries, _ = call.q.shape
    if call.packed:
        rows = packed_spans(query_name, query_lengths, queries)
    else:  # The kernel for one query ignores the queries' lengths.
        padding = _number(call.query_padding_size)
        rows = padded_spans(query_name, None if call.decodes else query_lengths, batch, queries, padding)
    if call.block_table is not None:  # Then the keys' lengths are never running totals.
        columns = padded_spans(key_name, key_lengths, len(rows), call.block_table.shape[1] * call.block_size)
    elif call.packed:
        require_choice([len(rows)], **{f"the length of {key_name}": len(key_lengths)})
        columns = packed_spans(key_name, key_lengths, call.unpaged("key").shape[2])
    else:
        padding = _number(call.kv_padding_size)
        columns = padded_spans(key_name, key_lengths, batch, call.unpaged("key").shape[2], padding)
    return list(zip(rows, columns, strict=True))


def _attention(call: InferenceCall, index: int, rows: Span, columns: Span) -> Attention:
    query = rows.of(call.q).float()
    key, value = (_dequantized(call, name, index, columns) for name in ("key", "value"))
    scale = call.scale * matmul_scale(call.dequant_scale1)
    if call.query_rope is not None:
        query = torch.cat([query, rows.of(as_bnsd(call.query_rope, call.layout, call.num_heads)).float()], -1)
        key_rope = _stored(call, "key_rope", index, columns).float()
        if call.dequant_scale_query is not None:
            # The chip scales the sum of both products, so callers divide query_rope by the scales beforehand.
            scales = call.dequant_scale_query if call.layout == "BSH" else call.dequant_scale_query[..., None]
            query = query * rows.of(as_bnsd(scales, call.layout, call.num_heads))
            key_rope = key_rope * matmul_scale(call.key_antiquant_scale)
        key = torch.cat([key, key_rope], -1)
    columns = columns._replace(length=key.shape[1])  # Masks count the shared prefix too.
    bias = None if call.pse_shift is None else _part("pse_shift", for_sequence(call.pse_shift, index), rows, columns)
    visibility, reweigh = _visibility(call, index, rows, columns), inference_scales.weight_quantizer(call)
    return Attention(query, key, value, scale, visibility, bias, sink=call.learnable_sink, reweigh=reweigh)


def _stored(call: InferenceCall, name: str, index: int, columns: Span) -> Tensor:
    if call.block_table is None:
        return columns.of(call.unpaged(name))
    return call.pages(name).read_heads(call.block_table[index], columns.length, call.key_heads)


def _dequantized(call: InferenceCall, name: str, index: int, columns: Span) -> Tensor:
    stored = _stored(call, name, index, columns)
    if call.key_shared_prefix is not None:
        prefix = call.unpaged(f"{name}_shared_prefix")
        (span,) = padded_spans("actual_shared_prefix_len", call.actual_shared_prefix_len, 1, prefix.shape[2])
        stored = torch.cat([span.of(prefix), stored], 1)
    scale = cache_scale(call, name)
    return stored.float() if scale is None else scale.apply(stored, index, columns, call.block_table)


def _visibility(call: InferenceCall, index: int, rows: Span, columns: Span) -> Visibility:
    if (mask := call.atten_mask) is None:
        return Visibility()
    computed = masks.window(call.sparse_mode, rows.length, columns.length, call.pre_tokens, call.next_tokens)
    if masks.is_compressed(call.sparse_mode):
        return computed
    is_left_padded = call.query_padding_size is not None or call.kv_padding_size is not None
    if call.sparse_mode == SparseMode.DEFAULT and (call.decodes or is_left_padded):
        computed = replace(computed, before=masks.UNLIMITED, after=masks.UNLIMITED)
    room = 0 if call.block_table is None else call.block_table.shape[1] * call.block_size
    if call.decodes and mask.shape[-1] < room:
        raise refusal(f"atten_mask covers {mask.shape[-1]} keys", f"all {room} that block_table has room for")
    if mask.ndim == 2:
        mask = mask[:, None] if call.decodes else mask[None]
    mask = _part("atten_mask", for_sequence(mask, index).reshape(1, *mask.shape[-2:]), rows, columns)
    can_handle = call.has_decode_kernel and not call.decodes
    advice = "needs inner_precise=2" if can_handle else "this kernel cannot handle; 1 marks a hidden key"
    return masks.with_mask(computed, mask, None if call.inner_precise & _HANDLES_HIDDEN_ROWS else advice)


def _part(name: str, matrices: Tensor, rows: Span, columns: Span) -> Tensor:
    """A mask or a bias may be larger than the scores."""
    needed = rows.tokens.stop, columns.tokens.stop
    if matrices.shape[1] < needed[0] or matrices.shape[2] < needed[1]:
        raise refusal(f"the last axes of {name} are {tuple(matrices.shape[1:])}", f"at least {needed}")
    return matrices[:, rows.tokens, columns.tokens]


def _as_result(call: InferenceCall, out: Tensor) -> Tensor:
    if call.quant_scale2 is None:
        return out
    shape = (len(out), 1, -1) if call.quant_scale2.numel() > 1 else (1,)
    out = out * call.quant_scale2.reshape(shape)
    return encode(out if call.quant_offset2 is None else out + call.quant_offset2.reshape(shape), result_type(call))


def _number(tensor: Tensor | None) -> int | None:
    return None if tensor is None else int(tensor)
