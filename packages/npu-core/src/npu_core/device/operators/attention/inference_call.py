"""A call of any of the inference operators, which differ in what they name and offer, and not in what they compute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from npu_core.device.operators.attention.masks import UNLIMITED
from npu_core.device.operators.attention.pages import Pages
from npu_core.device.operators.attention.sequences import as_bnsd, is_packed, shape_in
from npu_core.device.operators.checks import HALVES, refusal, require_choice, require_given

_LAYOUTS = (
    *("BSH", "BSND", "BNSD", "NSD", "TND", "NTD"),
    *("BNSD_BSND", "BSH_BNSD", "BSND_BNSD", "BSH_NBSD", "BSND_NBSD", "BNSD_NBSD", "TND_NTD", "NTD_TND"),
)
"""After an underscore comes the layout of the result."""


@dataclass
class InferenceCall:
    """The arguments, by the names that `npu_fused_infer_attention_score` has for them."""

    query: Tensor
    key: Tensor
    value: Tensor
    num_heads: int
    num_key_value_heads: int
    scale: float
    input_layout: str
    pse_shift: Tensor | None
    atten_mask: Tensor | None
    actual_seq_lengths_kv: Sequence[int] | None
    quant_scale2: Tensor | None
    quant_offset2: Tensor | None
    actual_seq_lengths: Sequence[int] | None = None
    sparse_mode: int = 0
    pre_tokens: int = UNLIMITED
    next_tokens: int = UNLIMITED
    inner_precise: int = 1
    softmax_lse_flag: bool = False
    block_table: Tensor | None = None
    block_size: int = 0
    query_rope: Tensor | None = None
    key_rope: Tensor | None = None
    learnable_sink: Tensor | None = None
    query_padding_size: Tensor | None = None
    kv_padding_size: Tensor | None = None
    key_shared_prefix: Tensor | None = None
    value_shared_prefix: Tensor | None = None
    actual_shared_prefix_len: Sequence[int] | None = None
    dequant_scale1: Tensor | None = None
    quant_scale1: Tensor | None = None
    dequant_scale2: Tensor | None = None
    dequant_scale_query: Tensor | None = None
    query_quant_mode: int = 0
    antiquant_scale: Tensor | None = None
    antiquant_offset: Tensor | None = None
    antiquant_mode: int = 0
    key_antiquant_scale: Tensor | None = None
    key_antiquant_offset: Tensor | None = None
    key_antiquant_mode: int = 0
    value_antiquant_scale: Tensor | None = None
    value_antiquant_offset: Tensor | None = None
    value_antiquant_mode: int = 0
    out_dtype: int | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    """The caller's names for the fields, where they differ."""
    has_decode_kernel: bool = True

    @classmethod
    def of(cls, arguments: Mapping[str, Any], names: Mapping[str, str], **more: Any) -> InferenceCall:
        fields = {theirs: ours for ours, theirs in names.items()}
        return cls(**{fields.get(name, name): value for name, value in arguments.items()}, names=names, **more)

    def __post_init__(self) -> None:
        require_choice(_LAYOUTS, input_layout=self.input_layout)
        require_choice(range(1, 257), **self.named("num_heads"))
        self.layout, self.out_layout = self.input_layout.split("_")[0], self.input_layout.split("_")[-1]
        self.packed, self.paged = is_packed(self.layout), self.block_table is not None
        self.key_heads = self.num_key_value_heads or self.num_heads
        if self.key_heads < 1 or self.num_heads % self.key_heads:
            raise refusal(f"num_key_value_heads is {self.key_heads}", f"a divisor of the {self.num_heads} query heads")
        self.q = as_bnsd(self.query, self.layout, self.num_heads, "query")
        self.features, self.value_features = self.q.shape[3], self.features_of("value")
        self.is_latent = self.query_rope is not None or self.key_rope is not None
        if self.is_latent:
            require_given("with the other RoPE input", query_rope=self.query_rope, key_rope=self.key_rope)
        self.decodes = self.has_decode_kernel and not self.packed and bool(self.q.shape[2] == 1)
        """Whether the chip takes its kernel for one query, which has other limits."""

    def name(self, field_name: str) -> str:
        return self.names.get(field_name, field_name)

    def named(self, *field_names: str) -> dict[str, Any]:
        """The fields by the caller's names, for the checks to name them."""
        return {self.name(name): getattr(self, name) for name in field_names}

    def pages(self, name: str) -> Pages:
        return Pages.for_inference(name, getattr(self, name), self.key_heads)

    def unpaged(self, name: str) -> Tensor:
        return as_bnsd(getattr(self, name), self.layout, self.key_heads, name)

    def features_of(self, name: str) -> int:
        """The size of a head of the key, the value or `key_rope`. An int32 holds eight 4-bit numbers."""
        stored = self.pages(name).features // self.key_heads if self.paged else self.unpaged(name).shape[3]
        return stored * 8 if getattr(self, name).dtype == torch.int32 else stored

    @property
    def has_quantized_query(self) -> bool:
        return self.query.dtype not in HALVES

    @property
    def out_shape(self) -> list[int]:
        batch, heads, queries, _ = self.q.shape
        return shape_in(self.out_layout, batch, heads, queries, self.value_features)

    @property
    def lse_layout(self) -> str:
        return "TND" if self.packed else "BNSD"

    @property
    def lse_shape(self) -> list[int]:
        batch, heads, queries, _ = self.q.shape
        return shape_in(self.lse_layout, batch, heads, queries, 1) if self.softmax_lse_flag else [0]
