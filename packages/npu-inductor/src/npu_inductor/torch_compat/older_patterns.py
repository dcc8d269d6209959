"""Turns off three of Inductor's patterns where they change a result. Needed for torch 2.10 to 2.12.

Two take the scale out of `softmax(x * scale)` and `softmax(x / scale)`, and so change where infinities give NaN. The
third turns a scatter into a constant tensor into `where`, which has the dtype of its numbers and not the tensor's.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._inductor.fx_passes import joint_graph
from torch._inductor.pattern_matcher import Match

from npu_core.torch_compat.release import TORCH


@contextlib.contextmanager
def patch() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if TORCH <= (2, 12):
            for entry in (*_entries(joint_graph.mul_softmax_pattern), *_entries(joint_graph.div_softmax_pattern)):
                stack.enter_context(mock.patch.object(entry, "extra_check", lambda match: False))
            for entry in _entries(joint_graph.scatter_upon_const_tensor):
                check = functools.partial(_keeps_dtype, entry.extra_check)
                stack.enter_context(mock.patch.object(entry, "extra_check", check))
        yield


def _entries(handler: object) -> list[Any]:
    lists = (entries for patterns in joint_graph.pass_patterns for entries in patterns.patterns.values())
    found = {id(entry): entry for entries in lists for entry in entries if getattr(entry, "handler", None) is handler}
    assert found, f"Inductor has moved its pattern {handler}"
    return list(found.values())


def _keeps_dtype(stock: Callable[[Match], bool], match: Match) -> bool:
    numbers = match.kwargs["val"], match.kwargs["background_val"]
    is_constant = all(isinstance(number, int | float) for number in numbers)
    return is_constant and torch.result_type(*numbers) is match.kwargs["dtype"] and stock(match)
