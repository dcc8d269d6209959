"""The attention operators for inference: their schemas, and how their arguments become an `InferenceCall`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from npu_core.device.operators.attention.inference_call import InferenceCall
from npu_core.device.operators.attention.inference_kernel import empty_results, infer
from npu_core.device.operators.checks import (
    not_simulated,
    require_absent,
    require_chip,
    require_choice,
    require_dtype,
    require_shape,
)
from npu_core.device.operators.definition import Operator, operator
from npu_core.device.operators.dtypes import dtype_of


def _optional(kind: str, names: str) -> str:
    return ", ".join(f"{kind}? {name}=None" for name in names.split())


_INPUTS = "Tensor query, Tensor key, Tensor value, *"
_WINDOW = 'int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH"'
_UNUSED = "because the chip does not use it"
_V1 = ", ".join([
    _INPUTS,
    _optional("Tensor", "pse_shift atten_mask"),
    _optional("SymInt[]", "actual_seq_lengths actual_seq_lengths_kv"),
    _optional("Tensor", "dequant_scale1 quant_scale1 dequant_scale2 quant_scale2 quant_offset2"),
    _optional("Tensor", "antiquant_scale antiquant_offset key_antiquant_scale key_antiquant_offset"),
    _optional("Tensor", "value_antiquant_scale value_antiquant_offset block_table query_padding_size kv_padding_size"),
    _optional("Tensor", "key_shared_prefix value_shared_prefix"),
    _optional("SymInt[]", "actual_shared_prefix_len"),
    _optional("Tensor", "query_rope key_rope key_rope_antiquant_scale"),
    f"int num_heads=1, float scale=1.0, {_WINDOW}, int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0",
    "int block_size=0, int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0",
    "bool softmax_lse_flag=False",
])  # fmt: skip
_RETYPED = (
    *("query", "key", "value", "query_rope", "key_rope", "key_shared_prefix", "value_shared_prefix"),
    *("dequant_scale_query", "dequant_scale_key", "dequant_scale_value", "dequant_scale_key_rope"),
)
"""For each, v2 has an argument that says what the tensor's bytes mean."""
_V2 = ", ".join([
    _INPUTS,
    _optional("Tensor", "query_rope key_rope pse_shift atten_mask"),
    _optional("SymInt[]", "actual_seq_qlen actual_seq_kvlen"),
    _optional("Tensor", "block_table dequant_scale_query dequant_scale_key dequant_offset_key dequant_scale_value"),
    _optional("Tensor", "dequant_offset_value dequant_scale_key_rope quant_scale_out quant_offset_out quant_scale_p"),
    _optional("Tensor", "learnable_sink"),
    f"int num_query_heads=1, int num_key_value_heads=0, float softmax_scale=1.0, {_WINDOW}, int sparse_mode=0",
    "int block_size=0, int query_quant_mode=0, int key_quant_mode=0, int value_quant_mode=0, int inner_precise=0",
    "bool return_softmax_lse=False",
    *(f"int? {name}_dtype=None" for name in (*_RETYPED, "out")),
])  # fmt: skip
_V2_NAMES = {
    "num_heads": "num_query_heads",
    "scale": "softmax_scale",
    "actual_seq_lengths": "actual_seq_qlen",
    "actual_seq_lengths_kv": "actual_seq_kvlen",
    "softmax_lse_flag": "return_softmax_lse",
    "quant_scale2": "quant_scale_out",
    "quant_offset2": "quant_offset_out",
    "key_antiquant_scale": "dequant_scale_key",
    "key_antiquant_offset": "dequant_offset_key",
    "key_antiquant_mode": "key_quant_mode",
    "value_antiquant_scale": "dequant_scale_value",
    "value_antiquant_offset": "dequant_offset_value",
    "value_antiquant_mode": "value_quant_mode",
}


def _v1_call(key_rope_antiquant_scale: Tensor | None, **arguments: Any) -> InferenceCall:
    require_absent(_UNUSED, key_rope_antiquant_scale=key_rope_antiquant_scale)
    return InferenceCall.of(arguments, {})


def _v2_call(dequant_scale_key_rope: Tensor | None, quant_scale_p: Tensor | None, **arguments: Any) -> InferenceCall:
    require_absent(_UNUSED, dequant_scale_key_rope=dequant_scale_key_rope)
    if quant_scale_p is not None:
        raise not_simulated("quant_scale_p")
    for name in _RETYPED:
        tensor, number = arguments.get(name), arguments.pop(f"{name}_dtype")
        if tensor is not None and (dtype := dtype_of(number, tensor.dtype)) != tensor.dtype:
            raise not_simulated(f"{name}_dtype={dtype}")
    return InferenceCall.of(arguments, _V2_NAMES)


@operator(
    f"npu_fused_infer_attention_score({_V1}) -> (Tensor, Tensor)",
    shapes=lambda **arguments: empty_results(_v1_call(**arguments)),
)
def npu_fused_infer_attention_score(**arguments: Any) -> tuple[Tensor, Tensor]:
    """`softmax(mask(scale * query @ key.T + pse_shift)) @ value` for prefill and decode, and each row's log-sum-exp.

    It takes grouped heads, packed sequences, left padding, a shared prefix, latent attention's RoPE inputs, and paged
    caches of [blocks, block_size, H], [blocks, N, block_size, D] or NZ. A key and a value of int8, of 4-bit numbers in
    int32, or on the 950 of float8, stand for `(stored + offset) * scale`. Masks follow the rules of
    `npu_fusion_attention`. A row that sees no key gives zeros, and a log-sum-exp of +inf.

    The limits on layouts, head sizes and block sizes are checked for the 910B and the 910_93. None are published for
    the 950, which may refuse more than is refused here. With an int8 query, the weights are rounded against the whole
    row's maximum, where a chip uses the maximum so far. Scales by token with packed sequences or a shared prefix are
    not built.
    """
    return infer(_v1_call(**arguments))


@operator(
    f"npu_fused_infer_attention_score_v2({_V2}) -> (Tensor, Tensor)",
    shapes=lambda **arguments: empty_results(_v2_call(**arguments)),
)
def npu_fused_infer_attention_score_v2(**arguments: Any) -> tuple[Tensor, Tensor]:
    """`npu_fused_infer_attention_score` with other names, a learnable sink, and a quantised query in latent attention.

    There the scales of the query and the key also multiply the RoPE term, and the weights are not rounded. Not built:
    tree masks, `quant_scale_p`, 4-bit floats and hifloat8 as inputs, and a float8 query without `query_rope`.
    """
    return infer(_v2_call(**arguments))


def _for_graphs(name: str, parameters: str, to_call: Callable[..., InferenceCall]) -> tuple[Operator, Operator]:
    """The forms that a captured graph can update: the overload `out`, and the operator that makes its workspace."""

    def check_out(out: Sequence[Tensor], workspace: Tensor | None, **arguments: Any) -> tuple[Tensor, ...]:
        require_choice([2], **{"the length of out": len(out)})
        call = to_call(**arguments)
        for index, result in enumerate(empty_results(call)[: 2 if call.softmax_lse_flag else 1]):
            require_dtype([result.dtype], **{f"out[{index}]": out[index]})
            require_shape(result.shape, **{f"out[{index}]": out[index]})
        return tuple(out)

    def into_out(out: Sequence[Tensor], workspace: Tensor | None, **arguments: Any) -> tuple[Tensor, ...]:
        """Writes the result to `out[0]`, and the log-sum-exp to `out[1]` if it is asked for."""
        check_out(out, workspace, **arguments)
        result, lse = infer(call := to_call(**arguments))
        out[0].copy_(result)
        if call.softmax_lse_flag:
            out[1].copy_(lse)
        return tuple(out)

    def workspace(**arguments: Any) -> Tensor:
        """Checks the operator's arguments. The workspace is empty, since the simulated device needs none."""
        empty_results(call := to_call(**arguments))
        return call.query.new_empty(0)

    # torch_npu's generator turns the two results of its schema file into one list.
    out_schema = f"{name}.out({parameters}, Tensor? workspace=None, Tensor(a!)[] out) -> (Tensor(a!), Tensor(a!))"
    workspace_schema = f"_{name}_get_max_workspace({parameters}) -> Tensor"
    return Operator(out_schema, into_out, shapes=check_out), Operator(workspace_schema, workspace, one_kernel=True)


v1_out, v1_workspace = _for_graphs("npu_fused_infer_attention_score", _V1, _v1_call)
v2_out, v2_workspace = _for_graphs("npu_fused_infer_attention_score_v2", _V2, _v2_call)


def _prompt_call(padding_mask: Tensor | None, sparse_mode: int, **arguments: Any) -> InferenceCall:
    require_chip("Ascend910B", "Ascend910_93")
    require_absent(_UNUSED, padding_mask=padding_mask)
    require_choice(("BSH", "BSND", "BNSD", "BNSD_BSND", "TND"), input_layout=arguments["input_layout"])
    require_choice((*range(5), *range(10, 15)), sparse_mode=sparse_mode)  # Ten more asks for higher precision.
    names = {"scale": "scale_value", "dequant_scale1": "deq_scale1", "dequant_scale2": "deq_scale2"}
    return InferenceCall.of(arguments, names, sparse_mode=sparse_mode % 10, has_decode_kernel=False)


@operator(
    f"npu_prompt_flash_attention({_INPUTS}, {_optional('Tensor', 'padding_mask atten_mask pse_shift')}, "
    "int[]? actual_seq_lengths=None, "
    f"{_optional('Tensor', 'deq_scale1 quant_scale1 deq_scale2 quant_scale2 quant_offset2')}, int num_heads=1, "
    'float scale_value=1.0, int pre_tokens=2147483647, int next_tokens=0, str input_layout="BSH", '
    "int num_key_value_heads=0, int[]? actual_seq_lengths_kv=None, int sparse_mode=0) -> Tensor",
    shapes=lambda **arguments: empty_results(_prompt_call(**arguments))[0],
)
def npu_prompt_flash_attention(**arguments: Any) -> Tensor:
    """The prefill half of `npu_fused_infer_attention_score`, which the 950 lacks.

    `next_tokens` is 0 by default, so a mask that is not causal needs a larger one.
    """
    return infer(_prompt_call(**arguments))[0]


def _incremental_call(padding_mask: Tensor | None, **arguments: Any) -> InferenceCall:
    require_chip("Ascend910B", "Ascend910_93")
    require_absent(_UNUSED, padding_mask=padding_mask)
    require_choice(("BSH", "BSND", "BNSD"), input_layout=arguments["input_layout"])
    call = InferenceCall.of(arguments, {"scale": "scale_value", "actual_seq_lengths_kv": "actual_seq_lengths"})
    require_choice([1], **{"the number of queries in a sequence": call.q.shape[2]})
    return call


@operator(
    f"npu_incre_flash_attention({_INPUTS}, {_optional('Tensor', 'padding_mask atten_mask pse_shift')}, "
    f"SymInt[]? actual_seq_lengths=None, {_optional('Tensor', 'antiquant_scale antiquant_offset block_table')}, "
    f"{_optional('Tensor', 'dequant_scale1 quant_scale1 dequant_scale2 quant_scale2 quant_offset2 kv_padding_size')}, "
    'int num_heads=1, float scale_value=1.0, str input_layout="BSH", int num_key_value_heads=0, int block_size=0, '
    "int inner_precise=1) -> Tensor",
    shapes=lambda **arguments: empty_results(_incremental_call(**arguments))[0],
)
def npu_incre_flash_attention(**arguments: Any) -> Tensor:
    """The decode half of `npu_fused_infer_attention_score`, which the 950 lacks. The lengths are those of the keys."""
    return infer(_incremental_call(**arguments))[0]
