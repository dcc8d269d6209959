"""Sorts tokens by expert for a grouped matmul, counts them, and quantises them."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from npu_core.device.operators import checks
from npu_core.device.operators.definition import operator
from npu_core.device.operators.moe.permutation import inverse_of
from npu_core.device.operators.moe.routed_rows import check_quant_mode, routed_rows
from npu_core.device.operators.unwritten import poison_like, poison_unless

_RUNNING_TOTALS, _COUNTS, _PAIRS = range(3)
_MAX_EXPERTS, _MAX_EXPERTS_IN_PAIRS = 10240, 5120


@operator(
    "npu_moe_init_routing_v2(Tensor x, Tensor expert_idx, *, Tensor? scale=None, Tensor? offset=None, "
    "int active_num=-1, int expert_capacity=-1, int expert_num=-1, int drop_pad_mode=0, int expert_tokens_num_type=0, "
    "bool expert_tokens_num_flag=False, int quant_mode=-1, int[2] active_expert_range=[], int row_idx_type=0, "
    "int? x_dtype=None) -> (Tensor, Tensor, Tensor, Tensor)",
    one_kernel=True,
)
def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    scale: Tensor | None,
    offset: Tensor | None,
    active_num: int,
    expert_capacity: int,
    expert_num: int,
    drop_pad_mode: int,
    expert_tokens_num_type: int,
    expert_tokens_num_flag: bool,
    quant_mode: int,
    active_expert_range: Sequence[int],
    row_idx_type: int,
    x_dtype: int | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The tokens sorted by expert, the map between the two orders, the experts' counts, and the rows' scales.

    `expert_idx` is int32, and `expert_num` is needed. Copies for experts outside `active_expert_range` are left out,
    and the rows that remain hold poison, as does a result that was not asked for. With `drop_pad_mode=1` each expert
    gets `expert_capacity` rows, padded with zeros. The 910B and the 910_93 have `quant_mode` -1 (none), 0 (static int8)
    and 1 (dynamic int8). The 950 also has 2 to 9 and 11 to 17, for MX types, 8-bit floats and int4, without padding.
    """
    checks.require_rank(2, x=x)
    checks.require_dtype((torch.int32,), expert_idx=expert_idx)
    checks.require_shape((x.shape[0], None), expert_idx=expert_idx)
    checks.require_choice((0, 1), drop_pad_mode=drop_pad_mode, row_idx_type=row_idx_type)
    checks.require_choice((_RUNNING_TOTALS, _COUNTS, _PAIRS), expert_tokens_num_type=expert_tokens_num_type)
    start, end = _active_range(active_expert_range, expert_num, expert_tokens_num_type)
    # Gating gives a finished token the expert `expert_num`, and callers mask one with -1.
    checks.require_values(-1, expert_num + 1, expert_idx=expert_idx)
    check_quant_mode(quant_mode, x, x_dtype, is_padded=drop_pad_mode == 1)

    experts, order = torch.where(expert_idx < start, expert_num + 1, expert_idx).flatten().sort(stable=True)
    boundaries = torch.searchsorted(experts, torch.arange(start, end + 1, dtype=torch.int32, device=x.device))
    counts, is_active = boundaries.diff(), experts < end
    places = torch.arange(order.shape[0], device=x.device)
    if drop_pad_mode:
        if not 0 < expert_capacity <= x.shape[0]:
            raise checks.refusal(f"expert_capacity is {expert_capacity}", f"1 to the number of tokens, {x.shape[0]}")
        checks.require_choice(([0, expert_num],), active_expert_range=[start, end])
        checks.require_choice((0,), row_idx_type=row_idx_type)
        checks.require_choice((_COUNTS,), expert_tokens_num_type=expert_tokens_num_type)
        rank_in_expert = places - boundaries[experts.clamp(max=end)]
        places, is_active = experts * expert_capacity + rank_in_expert, is_active & (rank_in_expert < expert_capacity)
        seats = torch.arange(expert_capacity, device=x.device)
        taken, is_filled = (boundaries[:-1, None] + seats).flatten(), (seats < counts[:, None]).flatten()
        taken = taken * is_filled
    else:
        if active_num < -1:
            raise checks.refusal(f"active_num is {active_num}", "at least -1")
        taken, is_filled = (v[:active_num] if active_num > 0 else v for v in (places, is_active))

    tokens, row_experts = order[taken] // expert_idx.shape[1], (experts[taken] - start) * is_filled
    rows, scales = routed_rows(x, tokens, row_experts, end - start, quant_mode, scale, offset, x_dtype)
    if drop_pad_mode:
        rows = _zero_unless(is_filled, rows).unflatten(0, (expert_num, expert_capacity))
        scales = scales if scales is None else _zero_unless(is_filled, scales)
    else:
        rows = poison_unless(is_filled, rows)
        scales = scales if scales is None else poison_unless(is_filled, scales)
    row_map = order if row_idx_type else torch.where(is_active, places, -1)[inverse_of(order)]
    histogram = _histogram(counts, expert_tokens_num_type, start, expert_num)
    return (
        rows,
        row_map.int(),
        histogram if expert_tokens_num_flag else poison_like(histogram),
        poison_like(is_filled.float()) if scales is None else scales,
    )


def _active_range(given: Sequence[int], expert_num: int, histogram_kind: int) -> tuple[int, int]:
    most = _MAX_EXPERTS_IN_PAIRS if histogram_kind == _PAIRS else _MAX_EXPERTS
    checks.require_choice(range(1, most + 1), expert_num=expert_num)
    bounds = list(given) or [0, expert_num]
    if len(bounds) != 2 or not 0 <= bounds[0] < bounds[1] <= expert_num:
        raise checks.refusal(f"active_expert_range is {bounds}", f"a start and a later end within 0 to {expert_num}")
    return bounds[0], bounds[1]


def _zero_unless(is_filled: Tensor, rows: Tensor) -> Tensor:
    return torch.where(is_filled.reshape(-1, *[1] * (rows.ndim - 1)), rows, rows.new_zeros(()))


def _histogram(counts: Tensor, kind: int, first_expert: int, expert_num: int) -> Tensor:
    if kind != _PAIRS:
        return counts if kind == _COUNTS else counts.cumsum(0)
    # The experts that have tokens come first, each with its count. A pair of zeros ends the list.
    counts = torch.nn.functional.pad(counts, (first_expert, expert_num - first_expert - counts.shape[0]))
    experts = (counts == 0).argsort(stable=True)
    counts = counts[experts]
    pairs = torch.stack((experts * (counts > 0), counts), 1)
    return poison_unless(torch.arange(expert_num, device=counts.device) <= (counts > 0).sum(), pairs)
