"""A run's time by module, by line, and by the reason for a fallback."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from npu_core.profiling.origins import Origin
from npu_debug.profile.run import Operator, Run

Key = TypeVar("Key", bound=Hashable)
NO_MODULE = "(outside modules)"
_LAYER = re.compile(r"\.\d+(?=\.|$)")
_FEW_MODULES = 20


@dataclass
class Group:
    forward_us: float = 0
    backward_us: float = 0
    calls: Counter[str] = field(default_factory=Counter)
    """By the operator's label."""

    @property
    def total_us(self) -> float:
        return self.forward_us + self.backward_us


def by_module(run: Run, *, merge_layers: bool = False) -> dict[tuple[str, ...], Group]:
    """A module's time includes its children's. With `merge_layers`, `blocks.0` and `blocks.1` are `blocks[*]`."""

    def paths(_: Operator, origin: Origin) -> Iterable[tuple[str, ...]]:
        parts = ((_LAYER.sub("[*]", origin.module) if merge_layers else origin.module) or NO_MODULE).split(".")
        return (tuple(parts[: depth + 1]) for depth in range(len(parts)))

    groups = _group(run, paths)
    rank = {path: number for number, path in enumerate(groups)}
    # Each module stands before its children, and the slower of two siblings first.
    order = sorted(groups, key=lambda path: [rank[path[: depth + 1]] for depth in range(len(path))])
    return {path: groups[path] for path in order}


def has_many_modules(run: Run) -> bool:
    """Whether a flat table of them needs `merge_layers`, which would hide all of a small `Sequential`."""
    return len(by_module(run)) > _FEW_MODULES


def by_line(run: Run) -> dict[tuple[str, int], Group]:
    return _group(run, lambda _, origin: [(origin.file, origin.line)])


def by_fallback(run: Run) -> dict[tuple[str, str, str, int], Group]:
    """The keys are an operator's name, the reason, and the file and the line."""
    return _group(run, lambda op, at: [(op.name, at.fallback, at.file, at.line)] if at.fallback else [])


def _group(run: Run, keys_of: Callable[[Operator, Origin], Iterable[Key]]) -> dict[Key, Group]:
    """From the most modelled time to the least."""
    groups: dict[Key, Group] = {}
    for label, operator in run.by_time():
        for origin, count in operator.calls.items():
            for key in keys_of(operator, origin):
                group = groups.setdefault(key, Group())
                group.calls[label] += count
                if origin.is_backward:
                    group.backward_us += operator.modelled_us * count
                else:
                    group.forward_us += operator.modelled_us * count
    return dict(sorted(groups.items(), key=lambda item: -item[1].total_us))
