"""The attention operators of the ATB library. They take their lengths on the CPU, and write to `out`."""

from __future__ import annotations

import itertools
from typing import Any

import torch
from torch import Tensor

from npu_core.device.operators.attention.core import Attention
from npu_core.device.operators.attention.masks import Visibility
from npu_core.device.operators.attention.pages import Pages
from npu_core.device.operators.attention.sequences import as_bnsd, for_sequence, packed_spans
from npu_core.device.operators.checks import (
    HALVES,
    Refusal,
    refusal,
    require_chip,
    require_dtype,
    require_rank,
    require_same_dtype,
    require_shape,
)
from npu_core.device.operators.definition import operator

_PAGED = (
    "Tensor query, Tensor key_cache, Tensor value_cache, int num_kv_heads, int num_heads, float scale_value, "
    "Tensor block_table, Tensor context_lens, Tensor(a!) out"
)
_PACKED = "Tensor seq_len, float scale_value, int num_heads, int num_kv_heads, Tensor(a!) out"


def _check_common(lengths_name: str, lengths: Tensor, heads: int, key_heads: int, **floats: Tensor | None) -> None:
    require_chip("Ascend910B", "Ascend910_93")
    require_dtype(HALVES, **floats)
    require_same_dtype(**floats)
    require_dtype([torch.int32], **{lengths_name: lengths})
    require_rank(1, **{lengths_name: lengths})
    if lengths.device.type not in ("cpu", "meta"):
        raise Refusal(f"{lengths_name} is on {lengths.device}, but must be on the CPU")
    if min(heads, key_heads) < 1 or heads % key_heads:
        raise refusal(f"num_kv_heads is {key_heads}", f"a divisor of num_heads, {heads}")


def _check_paged(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
    **_: Any,
) -> None:
    floats = {"query": query, "key_cache": key_cache, "value_cache": value_cache, "out": out}
    _check_common("context_lens", context_lens, num_heads, num_kv_heads, **floats)
    require_shape([context_lens.shape[0], num_heads, None], query=query)
    require_shape([None, None, num_kv_heads, query.shape[2]], key_cache=key_cache)
    require_shape([*key_cache.shape[:3], None], value_cache=value_cache)
    require_shape([*query.shape[:2], value_cache.shape[3]], out=out)
    require_dtype([torch.int32], block_table=block_table)
    require_shape([query.shape[0], None], block_table=block_table)


@operator(
    f"atb::_npu_paged_attention({_PAGED}, *, Tensor? workspace=None) -> ()",
    shapes=_check_paged,
    on_host=("context_lens",),
)
def npu_paged_attention(**arguments: Any) -> None:
    """Attention of one new token for each sequence, over paged caches of [blocks, block_size, N, D].

    `context_lens` is int32 and on the CPU. The 950 lacks the operator.
    """
    _check_paged(**arguments)
    caches = Pages(arguments["key_cache"]), Pages(arguments["value_cache"])
    for index, length in enumerate(arguments["context_lens"].tolist()):
        row, query = arguments["block_table"][index], arguments["query"][index, :, None].float()
        key, value = (pages.read_heads(row, length, arguments["num_kv_heads"]).float() for pages in caches)
        attended = Attention(query, key, value, arguments["scale_value"], Visibility()).forward()
        arguments["out"][index] = attended.out[:, 0]


@operator(f"atb::_npu_paged_attention_get_workspace({_PAGED}) -> Tensor", on_host=("context_lens",))
def npu_paged_attention_get_workspace(**arguments: Any) -> Tensor:
    """Checks the arguments of `_npu_paged_attention`. The workspace is empty, since the simulated device needs none."""
    _check_paged(**arguments)
    return torch.empty(0, dtype=torch.uint8, device=arguments["query"].device)


def _packed_views(
    seq_len: Tensor,
    num_heads: int,
    num_kv_heads: int,
    scale_value: float,
    mask: Tensor | None = None,
    **tensors: Tensor,
) -> list[Tensor]:
    """The query, the key, the value and the result as BNSD."""
    _check_common("seq_len", seq_len, num_heads, num_kv_heads, **tensors, mask=mask)
    require_rank((2, 3), **tensors)
    heads = {"query": num_heads, "key": num_kv_heads, "value": num_kv_heads, "out": num_heads}
    query, key, value, out = views = [
        as_bnsd(tensors[name], "TND" if tensors[name].ndim == 3 else "TH", heads[name], name) for name in heads
    ]
    if not (key.shape[2:] == query.shape[2:] and value.shape[2:] == out.shape[2:] and out.shape[2] == key.shape[2]):
        found = ", ".join(f"{name} is {tuple(tensor.shape)}" for name, tensor in tensors.items())
        raise refusal(found, "as many tokens in each, heads of key like those of query, and of out like those of value")
    batch = seq_len.shape[0]
    fronts = [(), (1,), (batch,), (batch, 1), (batch, num_heads)]
    require_shape(*((*front, None, None) for front in fronts), mask=mask)
    return views


def _attend_packed(mask: Tensor | None = None, **arguments: Any) -> None:
    query, key, value, out = _packed_views(mask=mask, **arguments)
    lengths = arguments["seq_len"].tolist()
    if mask is not None:
        if min(mask.shape[-2:]) < max(lengths, default=0):
            raise refusal(f"mask has the shape {tuple(mask.shape)}", f"at least {max(lengths)} rows and columns")
        mask = _as_bias(mask).view(-1, mask.shape[1] if mask.ndim == 4 else 1, *mask.shape[-2:])
    spans = packed_spans("the running total of seq_len", list(itertools.accumulate(lengths)), query.shape[2])
    for index, span in enumerate(spans):
        q, k, v = (span.of(tensor).float() for tensor in (query, key, value))
        bias = None if mask is None else for_sequence(mask, index)
        span.of(out).copy_(Attention(q, k, v, arguments["scale_value"], Visibility(), bias).forward().out)


def _as_bias(mask: Tensor) -> Tensor:
    if mask.dtype == torch.float16:
        return mask.contiguous()
    if ((mask != 0) & (mask != 1)).any():
        raise Refusal("a bfloat16 mask must hold 1 for a hidden key and 0 elsewhere; only a float16 one is added")
    return torch.zeros_like(mask, memory_format=torch.contiguous_format).masked_fill_(mask == 1, -torch.inf)


@operator(
    f"atb::_npu_flash_attention(Tensor query, Tensor key, Tensor value, Tensor mask, {_PACKED}) -> ()",
    shapes=_packed_views,
    on_host=("seq_len",),
)
def npu_flash_attention(**arguments: Any) -> None:
    """Masked self-attention over packed sequences, whose lengths are int32 and on the CPU.

    A float16 mask is added to the scores. A bfloat16 mask holds 1 for a hidden key. The 950 lacks the operator.
    """
    _attend_packed(**arguments)


@operator(
    f"atb::_npu_flash_attention_unpad(Tensor query, Tensor key, Tensor value, {_PACKED}) -> ()",
    shapes=_packed_views,
    on_host=("seq_len",),
)
def npu_flash_attention_unpad(**arguments: Any) -> None:
    """`_npu_flash_attention` without a mask."""
    _attend_packed(**arguments)
