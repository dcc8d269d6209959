"""`npu_fusion_attention` and its kin, which draw the dropout state and record the gradient around two kernels.

torch_npu passes the state to the backward pass as integers, which a compiled graph would fix. Here it is a tensor.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from npu_core.device.operators.attention import dropout
from npu_core.device.operators.attention.sequences import as_bnsd
from npu_core.device.operators.checks import Refusal, require_absent
from npu_core.device.operators.definition import Arguments, operator

_INPUTS = "Tensor query, Tensor key, Tensor value"
_MASKS = "Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None"
_WINDOW = "float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0"
_LISTS = "int[]? prefix=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None"
_LISTS_V3 = "SymInt[]? prefix=None, Tensor? actual_seq_qlen=None, Tensor? actual_seq_kvlen=None"
_MODES = 'int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, str softmax_layout="", Tensor? sink=None'
_FORWARD = f"{_INPUTS}, int head_num, str input_layout, {_MASKS}, float scale=1., {_WINDOW}"
_BACKWARD = (
    f"{_INPUTS}, Tensor dy, int head_num, str input_layout, *, {_MASKS}, Tensor? softmax_max=None, "
    f"Tensor? softmax_sum=None, Tensor? softmax_in=None, Tensor? attention_in=None, float scale_value=1., {_WINDOW}"
)
_FIVE_TENSORS = "Tensor, Tensor, Tensor, Tensor, Tensor"
_DIFFERENTIABLE = ("query", "key", "value", "pse", "sink")


@operator(
    f"npu_fusion_attention({_FORWARD}, {_LISTS}, {_MODES}, Tensor? dropout_mask=None, int seed=0, int offset=0) "
    "-> (Tensor, Tensor, Tensor, Tensor, int, int, int)",
    composite=True,
)
def npu_fusion_attention(seed: int, offset: int, **arguments: Any) -> tuple[Any, ...]:
    """`dropout(softmax(mask(scale * (query @ key.T + pse)))) @ value`, and the softmax's row maxima and sums.

    The other results are an empty tensor, the dropout's seed and offset, and the number of weights. As on a chip, the
    three numbers are 0 under `torch.compile`. The arguments `seed` and `offset` only describe a `dropout_mask`, and the
    backward pass refuses a mask that `_npu_dropout_gen_mask` did not make from them.

    `atten_mask` is bool or uint8, with 1 for a hidden key. Without one, `sparse_mode` has no effect. Modes 2 to 4, 7
    and 8 need `torch.ones(2048, 2048, dtype=torch.bool).triu(1)`. In modes 0 and 5 the mask must hide all that is
    outside the window. A mask that hides every key from a query needs `inner_precise=2`, and that row gives zeros.
    Zeros at the end of both lists of TND lengths leave those sequences out, and their rows hold poison.

    `pse` gets its true gradient, though CANN's page calls that result unused. A `pse` that is compressed to its last
    1024 rows is not built, and so neither is one with the layout TND.
    """
    results, state = _attend(arguments, given_state=(seed, offset))
    if not dropout.is_readable(results[0]):
        return *results, 0, 0, 0
    if state is not None:
        seed, offset = dropout.to_host(state).tolist()
    return *results, seed, offset, _count_weights(**arguments)


@operator(f"npu_fusion_attention_v3({_FORWARD}, {_LISTS_V3}, {_MODES}) -> ({_FIVE_TENSORS}, Tensor)", composite=True)
def npu_fusion_attention_v3(**arguments: Any) -> tuple[Tensor, ...]:
    """`npu_fusion_attention` with the lengths, the seed and the offset as tensors.

    The lengths are on the CPU. So are the seed and the offset, except in a compiled or captured graph.
    """
    results, state = _attend(_with_host_lengths(arguments) | {"dropout_mask": None})
    is_eager = dropout.is_readable(results[0])
    if state is None:
        state = torch.zeros(2, dtype=torch.int64, device="cpu" if is_eager else results[0].device)
    return *results, *(part.clone() for part in (dropout.to_host(state) if is_eager else state).split(1))


@operator(
    f"npu_fusion_attention_grad({_BACKWARD}, int seed=0, int offset=0, int numels=0, {_LISTS}, {_MODES}) "
    f"-> ({_FIVE_TENSORS})",
    composite=True,
)
def npu_fusion_attention_grad(seed: int, offset: int, numels: int, **arguments: Any) -> Any:
    """The gradients of `npu_fusion_attention`'s query, key, value, pse and sink, given its results.

    As in ring attention, the results may be those of more keys than are passed.
    """
    is_random = arguments["keep_prob"] != 1
    return _gradients(
        torch.tensor([seed, offset], device=arguments["query"].device) if is_random else None, **arguments
    )


@operator(
    f"npu_fusion_attention_grad_v3({_BACKWARD}, Tensor? seed=None, Tensor? offset=None, {_LISTS_V3}, {_MODES}) "
    f"-> ({_FIVE_TENSORS})",
    composite=True,
)
def npu_fusion_attention_grad_v3(seed: Tensor | None, offset: Tensor | None, **arguments: Any) -> Any:
    """`npu_fusion_attention_grad` for the arguments and results of `npu_fusion_attention_v3`."""
    if arguments["keep_prob"] == 1:
        return _gradients(None, **_with_host_lengths(arguments))
    if seed is None or offset is None:
        raise Refusal("npu_fusion_attention_grad_v3: seed and offset are needed with a keep_prob below 1")
    state = torch.cat([part.reshape(1).to(arguments["query"].device) for part in (seed, offset)])
    return _gradients(state, **_with_host_lengths(arguments))


class NpuFusionAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, arguments: Arguments, given_state: tuple[int, int], *_differentiable: Tensor) -> Any:
        results = torch.ops.npu_internal.npu_fusion_attention(**arguments)
        saved = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        context.save_for_backward(*results, *saved.values())
        context.saved_names, context.given_state = list(saved), given_state
        context.others = {name: value for name, value in arguments.items() if name not in saved}
        context.mark_non_differentiable(*results[1:])
        return results

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, dy: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        out, maximum, total, *saved = context.saved_tensors
        arguments = context.others | dict(zip(context.saved_names, saved, strict=True))
        if arguments["dropout_mask"] is not None:
            arguments["dropout_state"] = torch.tensor(context.given_state, device=dy.device)
        gradients = torch.ops.npu_internal.npu_fusion_attention_grad(dy, out, maximum, total, **arguments)
        needed = zip(gradients, context.needs_input_grad[2:], strict=True)
        return None, None, *(gradient if is_needed else None for gradient, is_needed in needed)


def _attend(arguments: Arguments, given_state: tuple[int, int] = (0, 0)) -> tuple[tuple[Tensor, ...], Tensor | None]:
    """The first four results, and the dropout state if one was drawn."""
    query = arguments["query"]
    draws = 0 < arguments["keep_prob"] < 1 and arguments["dropout_mask"] is None
    state = dropout.draw_state(query.device) if draws else None
    arguments = _for_kernel(arguments, state)
    inputs = (arguments[name] for name in _DIFFERENTIABLE)
    results = NpuFusionAttention.apply(arguments, given_state, *inputs)  # type: ignore[no-untyped-call]
    return (*results, query.new_empty(0)), state


def _gradients(state: Tensor | None, scale_value: float, softmax_in: Tensor | None, **arguments: Any) -> Any:
    require_absent("because the chip does not use it", softmax_in=softmax_in)
    arguments = _for_kernel(arguments | {"scale": scale_value, "dropout_mask": None}, state)
    with torch.no_grad():
        return torch.ops.npu_internal.npu_fusion_attention_grad(**arguments)


def _for_kernel(arguments: Arguments, state: Tensor | None) -> Arguments:
    """`gen_mask_parallel` and `sync` only say when the chip makes its dropout mask."""
    kept = {name: value for name, value in arguments.items() if name not in ("gen_mask_parallel", "sync")}
    return kept | {"dropout_state": state}


def _with_host_lengths(arguments: Arguments) -> Arguments:
    for ours, name in (("query_ends", "actual_seq_qlen"), ("key_ends", "actual_seq_kvlen")):
        if (ends := arguments[name]) is not None and not (ends.is_cpu and ends.dtype == torch.int64 and ends.ndim == 1):
            raise Refusal(f"npu_fusion_attention_v3: {name} must be a vector of int64 on the CPU")
        arguments = arguments | {ours: ends, name: None}
    return arguments


def _count_weights(
    query: Tensor,
    key: Tensor,
    head_num: int,
    input_layout: str,
    actual_seq_qlen: Sequence[int],
    actual_seq_kvlen: Sequence[int],
    **_: Any,
) -> int:
    if (layout := input_layout.upper()) != "TND":
        return as_bnsd(query, layout, head_num)[..., 0].numel() * key.shape[layout.index("S")]
    ends = itertools.pairwise([(0, 0), *zip(actual_seq_qlen, actual_seq_kvlen, strict=True)])
    return head_num * sum(max(last[0] - first[0], 0) * (last[1] - first[1]) for first, last in ends)
