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

from npu_core.torch_compat import transformed_lists

__all__ = [
    "Schema",
    "allowing_transforms",
    "below_autograd",
    "has_cpu_kernel",
    "is_fake",
    "overload_named",
    "parse_schema",
    "run_composite",
    "schema_of",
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


def schema_of(overload: Any) -> Schema:
    schema: Schema = overload._schema
    return schema


def has_cpu_kernel(schema: Schema) -> bool:
    """A composite of other operators has none. Nor has an overload that only TorchScript knows."""
    name = ".".join(filter(None, (schema.name, schema.overload_name)))
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU")


def run_composite(overload: Any, *args: Any) -> Any:
    """Run the composite kernel that torch would choose: its C++ one, or while it traces, any Python one."""
    if any(map(is_fake, args)):
        return overload.decompose(*args)
    return overload._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args)


@contextlib.contextmanager
def allowing_transforms() -> Iterator[None]:
    """A dispatch mode calls a kernel with `torch.func` switched off. This switches it on again."""
    keys = ("FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode", "FuncTorchGradWrapper", "ZeroTensor")
    with contextlib.ExitStack() as guards:
        for key in keys:
            guards.enter_context(torch._C._SetExcludeDispatchKeyGuard(getattr(torch._C.DispatchKey, key), False))
        guards.enter_context(transformed_lists.patch())
        yield
