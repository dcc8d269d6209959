"""Copies only the argument, where a custom operator must write to a copy. Needed for torch 2.10 to 2.14.

torch copies the storage from its start. Inductor finds that start from the first call's storage offset, so a later
call with a smaller offset would read in front of the storage.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any
from unittest import mock

from torch import Tensor
from torch._prims_common import compute_required_storage_length
from torch.fx.experimental.symbolic_shapes import statically_known_true

from npu_core.torch_compat.patching import Patch


def patch() -> Patch:
    module = import_module("torch._higher_order_ops.auto_functionalize")
    return mock.patch.object(module, "clone_preserve_strides", _copy_at_the_same_place)


def _copy_at_the_same_place(x: Tensor) -> Tensor:
    if statically_known_true(x.storage_offset() == 0):
        # A symbolic length such as `n - 1 + 1` would leave a dead node in the trace, on which Inductor asserts.
        return x.new_empty_strided(x.shape, x.stride()).copy_(x)
    place: tuple[Any, Any, Any] = x.shape, x.stride(), x.storage_offset()
    storage = x.new_empty_strided([compute_required_storage_length(*place)], [1])
    return storage.as_strided(*place).copy_(x)
