"""The gated delta rule of linear attention."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from npu_core.device.operators import checks
from npu_core.device.operators.definition import operator

_CHUNK = 64
_MAX_HEADS, _MAX_HEAD_SIZE = 64, 128


@operator(
    "npu_chunk_gated_delta_rule(Tensor query, Tensor key, Tensor value, *, Tensor? beta=None, "
    "Tensor? initial_state=None, Tensor? actual_seq_lengths=None, float? scale=None, Tensor? g=None) "
    "-> (Tensor, Tensor)",
    one_kernel=True,
)
def npu_chunk_gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    beta: Tensor | None,
    initial_state: Tensor | None,
    actual_seq_lengths: Tensor | None,
    scale: float | None,
    g: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The outputs and the final states of the gated delta rule, for sequences that are packed along the first axis.

    Only `g`, the float32 logarithm of the decay, may be left out. The other tensors are bfloat16, but the lengths are
    int32, and the 950 also takes a float32 state. There are at most 64 heads of at most 128 elements, and the key's
    heads divide the value's.
    """
    checks.require_given(
        "in every call", beta=beta, initial_state=initial_state, actual_seq_lengths=actual_seq_lengths, scale=scale
    )
    assert beta is not None and initial_state is not None and actual_seq_lengths is not None and scale is not None
    _check(query, key, value, beta, initial_state, actual_seq_lengths, g)
    out, final_state = torch.empty_like(value), torch.empty_like(initial_state)
    if not checks.has_values(actual_seq_lengths):
        return out, final_state
    lengths = actual_seq_lengths.tolist()
    checks.require_values(0, len(value) + 1, actual_seq_lengths=actual_seq_lengths)
    checks.require_choice((len(value),), **{"the sum of actual_seq_lengths": sum(lengths)})
    queries, keys = (x.float().repeat_interleave(value.shape[1] // x.shape[1], 1) for x in (query, key))
    log_decay = torch.zeros_like(beta) if g is None else g
    inputs = [x.float().transpose(0, 1) for x in (queries * scale, keys, value, beta[..., None], log_decay[..., None])]
    end = 0
    for sequence, length in enumerate(lengths):
        state, start, end = initial_state[sequence].float(), end, end + length
        for first in range(start, end, _CHUNK):
            tokens = slice(first, min(first + _CHUNK, end))
            outputs, state = _advance(state, *(x[:, tokens] for x in inputs))
            out[tokens] = outputs.transpose(0, 1)
        final_state[sequence] = state
    return out, final_state


def _advance(
    state: Tensor, query: Tensor, key: Tensor, value: Tensor, beta: Tensor, log_decay: Tensor
) -> tuple[Tensor, Tensor]:
    """Take one chunk of tokens, for all heads at once.

    Each token decays the state and adds `update * key`, where `update = beta * (value - state @ key)`. An update thus
    depends linearly on the earlier ones, and all of them are the solution of a triangular system.
    """
    since_start = log_decay.cumsum(1)
    is_later = torch.ones(key.shape[1], key.shape[1], dtype=torch.bool, device=key.device).triu(1)
    between = (since_start - since_start.mT).masked_fill(is_later, -math.inf).exp()
    from_start = since_start.exp()
    updates = torch.linalg.solve_triangular(
        beta * between * (key @ key.mT), beta * (value - from_start * (key @ state.mT)), upper=False, unitriangular=True
    )
    outputs = from_start * (query @ state.mT) + (between * (query @ key.mT)) @ updates
    return outputs, from_start[:, -1:] * state + (updates.mT * between[:, -1:]) @ key


def _check(
    query: Tensor, key: Tensor, value: Tensor, beta: Tensor, state: Tensor, lengths: Tensor, g: Tensor | None
) -> None:
    checks.require_dtype((torch.bfloat16,), query=query, key=key, value=value, beta=beta)
    checks.require_dtype((torch.bfloat16, torch.float32) if checks.is_950() else (torch.bfloat16,), initial_state=state)
    checks.require_dtype((torch.int32,), actual_seq_lengths=lengths)
    checks.require_dtype((torch.float32,), g=g)
    checks.require_rank(3, query=query, value=value)
    checks.require_rank(1, actual_seq_lengths=lengths)
    checks.require_elements(query=query, value=value, actual_seq_lengths=lengths)
    (tokens, key_heads, key_size), (_, heads, value_size) = query.shape, value.shape
    checks.require_shape(query.shape, key=key)
    checks.require_shape((tokens, heads, value_size), value=value)
    checks.require_shape((tokens, heads), beta=beta, g=g)
    checks.require_shape((lengths.shape[0], heads, value_size, key_size), initial_state=state)
    checks.require_choice(range(1, _MAX_HEADS + 1), **{"the number of value heads": heads})
    checks.require_multiple(key_heads, **{"the number of value heads": heads})
    checks.require_choice(range(1, _MAX_HEAD_SIZE + 1), **{"a key's size": key_size, "a value's size": value_size})
