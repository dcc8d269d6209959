"""Gathers the npu's own lowerings."""

from __future__ import annotations

from typing import Any

from torch._ops import OpOverload
from torch.fx import Node

from npu_inductor.backend import index_checks, matmul, pooling, scans  # noqa: F401
from npu_inductor.backend.expansion import expansion_of, lower_expansion
from npu_inductor.backend.lowerings import LOWERINGS, Value


def own_lowering(node: Node, args: Any, kwargs: dict[str, Any]) -> Value:
    """A node's result, or None to leave it to Inductor."""
    assert isinstance(node.target, OpOverload)
    if (graph := expansion_of(node)) is not None:
        return lower_expansion(node, graph, args, kwargs)
    return LOWERINGS[node.target](*args, **kwargs) if node.target in LOWERINGS else None
