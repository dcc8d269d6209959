"""The private names of torch that defining an operator from its schema takes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C import FunctionSchema as Schema
from torch._C import _AutoDispatchBelowAutograd as below_autograd
from torch._C import parse_schema
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import _disable_current_modes as without_dispatch_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

__all__ = [
    "Schema",
    "allowing_transforms",
    "below_autograd",
    "is_fake",
    "overload_named",
    "parse_schema",
    "tree_flatten",
    "tree_leaves",
    "tree_map_only",
    "tree_unflatten",
    "without_dispatch_modes",
]


def overload_named(name: str) -> Callable[..., Any]:
    """The operator with a name such as `npu::npu_swiglu`."""
    found: Callable[..., Any] = torch._library.utils.lookup_op(name)
    return found


@contextlib.contextmanager
def allowing_transforms() -> Iterator[None]:
    """A dispatch mode calls a kernel with `torch.func` switched off. This switches it on again."""
    keys = ("FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode", "FuncTorchGradWrapper", "ZeroTensor")
    with contextlib.ExitStack() as guards:
        for key in keys:
            guards.enter_context(torch._C._SetExcludeDispatchKeyGuard(getattr(torch._C.DispatchKey, key), False))
        yield
