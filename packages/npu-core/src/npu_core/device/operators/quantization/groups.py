"""The lists that give each expert of a mixture its run of rows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from npu_core.device.operators.checks import Refusal, refusal, require_choice, require_shape
from npu_core.torch_compat.schemas import is_fake

ENDS, SIZES, PAIRS = range(3)
"""The values of `group_list_type`. `PAIRS` lists the number of an expert and then its size."""
MAX_GROUPS = 1024


class Group(NamedTuple):
    expert: int
    start: int
    stop: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)


def has_values(tensor: Tensor) -> bool:
    return not (tensor.is_meta or is_fake(tensor))


def read_groups(name: str, groups: Tensor | Sequence[int], kind: int, experts: int, total: int) -> list[Group]:
    """The groups in order. Together they may hold fewer than `total` rows.

    No result's shape depends on a tensor's values, so for a meta kernel the first expert simply gets all rows.
    """
    require_choice(range(1, MAX_GROUPS + 1), **{"the number of groups": experts})
    if isinstance(groups, Tensor):
        require_shape((experts, 2) if kind == PAIRS else (experts,), **{name: groups})
        if not has_values(groups):
            return [Group(0, 0, total)]
    elif len(groups) != experts:
        raise Refusal(f"{name} has {len(groups)} entries for {experts} weights")
    entries = groups.tolist() if isinstance(groups, Tensor) else list(groups)
    numbers, bounds = zip(*entries, strict=True) if kind == PAIRS else (range(experts), entries)
    ends = bounds if kind == ENDS else itertools.accumulate(bounds)
    found = [Group(number, *span) for number, span in zip(numbers, itertools.pairwise([0, *ends]), strict=True)]
    for at, group in enumerate(found):
        if group.stop < group.start:
            raise refusal(f"{name}[{at}] is {entries[at]}", "ends that never fall" if kind == ENDS else "sizes from 0")
        if not 0 <= group.expert < experts:
            raise Refusal(f"{name}[{at}] names expert {group.expert}, and there are {experts}")
    if found[-1].stop > total:
        raise Refusal(f"the groups of {name} end at {found[-1].stop}, beyond the size {total} of the axis they split")
    return found


def by_expert(name: str, tensors: Sequence[Tensor], experts: int, *, stacked: bool) -> Sequence[Tensor] | Tensor:
    """A list argument has a tensor for each expert, or one tensor whose first axis counts them."""
    if len(tensors) != (wanted := 1 if stacked else experts):
        raise Refusal(f"{name} has {len(tensors)} tensors, and weight has {wanted}")
    if not stacked:
        return tensors
    if tensors[0].ndim == 0 or tensors[0].shape[0] != experts:
        raise refusal(f"{name} has the shape {tuple(tensors[0].shape)}", f"a first axis of {experts}, for the experts")
    return tensors[0]
