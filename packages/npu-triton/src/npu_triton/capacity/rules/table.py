"""The rules, by the names of the steps that they are for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from npu_triton.capacity.blocks import Blocks
from npu_triton.capacity.vector import Block
from npu_triton.values import Step

Rule: TypeAlias = Callable[[Blocks, Step], tuple[Block, ...] | Block | None]
"""It gives a block for each result of the step."""
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register
