"""Applies an in-place `_foreach_` operator tensor by tensor if its operands share memory. For torch 2.10 to 2.14.

Eager does so, and each step sees what the earlier ones wrote. Functionalization computes all steps from the old values.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
from torch._library.utils import zip_schema
from torch._ops import OpOverload
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode

from npu_core.torch_compat.patching import around
from npu_inductor.errors import NeedsEager

_ON_LISTS = ("aten::_foreach_", "aten::_fused_", "aten::_amp_foreach_")


@around(FunctionalTensorMode, "__torch_dispatch__")
def patch(stock: Any, mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    if not _writes_a_list(function, args) or not _steps_depend_on_each_other(function, args, kwargs or {}):
        return stock(mode, function, types, args, kwargs)
    if not _can_be_split(function):
        raise NeedsEager(f"the tensors of `{function.overloadpacket.__name__}` share memory")
    for at in range(len(args[0])):
        step = tuple([arg[at]] if isinstance(arg, list | tuple) else arg for arg in args)
        stock(mode, function, types, step, kwargs)
    return None


def _writes_a_list(function: Any, args: Any) -> bool:
    is_write = isinstance(function, OpOverload) and function._schema.is_mutable
    return is_write and function.name().startswith(_ON_LISTS) and isinstance(args[0], list | tuple)


def _steps_depend_on_each_other(function: OpOverload, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether one step uses a storage that another writes. Every step uses a tensor that is in no list."""
    steps: defaultdict[int, set[int | None]] = defaultdict(set)
    written = set()
    for argument, value in zip_schema(function._schema, args, kwargs):
        operands: Any = enumerate(value) if isinstance(value, list | tuple) else [(None, value)]
        for at, tensor in operands:
            if isinstance(tensor, FunctionalTensor):
                storage = torch._C._storage_id(tensor.elem)  # type: ignore[attr-defined]
                steps[storage].add(at)
                if argument.is_write:
                    written.add(storage)
    return any(len(steps[storage]) > 1 for storage in written)


def _can_be_split(function: OpOverload) -> bool:
    """An operator cannot be split if it has `out`, or takes the scalars of all steps in one tensor."""
    is_in_place = function.name().startswith("aten::_foreach_") and function.overloadpacket.__name__.endswith("_")
    tensors = {argument.name for argument in function._schema.arguments if isinstance(argument.type, torch.TensorType)}
    return is_in_place and "scalars" not in tensors
