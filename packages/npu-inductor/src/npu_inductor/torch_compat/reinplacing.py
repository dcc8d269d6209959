"""Replaces Inductor's reinplacing pass with `memory.reinplace`. Needed for torch 2.10 to 2.14.

Inductor's pass updates an input in place whenever the graph writes to that input later, even if the updated value is
a result or is read after that write. From 2.13 on, the pass that follows it lets a custom operator write to any
dtype view of an input, even one that the program had cloned.
"""

from __future__ import annotations

from typing import Any
from unittest import mock

from torch._dispatch.python import enable_python_dispatcher
from torch._inductor.fx_passes import post_grad
from torch._inductor.fx_utils import FakeTensorUpdater
from torch.fx import Graph

from npu_core.torch_compat.patching import Patch
from npu_core.torch_compat.release import TORCH
from npu_inductor.memory.reinplace import reinplace


def patch() -> Patch:
    passes: dict[str, Any] = {"reinplace_inplaceable_ops": _reinplace}
    if TORCH >= (2, 13):
        passes["fix_auto_functionalized_dtype_views"] = lambda graph: None
    replaced: Patch = mock.patch.multiple(post_grad, **passes)
    return replaced


def _reinplace(examples: FakeTensorUpdater, graph: Graph) -> None:
    with enable_python_dispatcher():
        examples.incremental_update()
        reinplace(graph)
