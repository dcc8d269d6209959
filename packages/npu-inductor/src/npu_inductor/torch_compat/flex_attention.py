"""Traces `flex_attention` and its gradient as the ordinary operators of their eager form. For torch 2.10 to 2.14.

Inductor lowers them only to templates for GPUs and the CPU, and cannot fall back on an operator that takes functions.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._higher_order_ops.flex_attention import (
    flex_attention,
    flex_attention_backward,
    sdpa_dense,
    sdpa_dense_backward,
)
from torch._subclasses.functional_tensor import FunctionalTensorMode


@contextlib.contextmanager
def patch() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for operator, eager in ((flex_attention, sdpa_dense), (flex_attention_backward, sdpa_dense_backward)):
            rules = operator.python_key_table
            rule = functools.partial(_decompose, rules[FunctionalTensorMode], eager)
            stack.enter_context(mock.patch.dict(rules, {FunctionalTensorMode: rule}))
        yield


def _decompose(
    stock: Callable[..., Any], eager: Callable[..., Any], mode: Any, query: torch.Tensor, *args: Any, **kwargs: Any
) -> Any:
    if query.device.type != "npu":
        return stock(mode, query, *args, **kwargs)
    with mode:  # The eager form writes in place, so it must pass through functionalisation too.
        return eager(query, *args, **kwargs)
