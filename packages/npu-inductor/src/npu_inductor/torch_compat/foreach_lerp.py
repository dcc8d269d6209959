"""Makes Dynamo split `_foreach_lerp_` for one tensor after another. Needed for torch 2.10 to 2.14.

It splits the operator into a subtraction for all tensors and then an update of all. That is wrong for tensors that
share memory, such as tied weights, and it stays wrong when Dynamo's graph runs eagerly.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from unittest import mock

from torch import Tensor
from torch._dynamo import polyfills
from torch._dynamo.polyfills import foreach_lerp_inplace

from npu_core.torch_compat.patching import Patch


def patch() -> Patch:
    return mock.patch.object(polyfills, "foreach_lerp_inplace", _lerp_in_order)


def _lerp_in_order(tensors: Any, ends: Sequence[Tensor], weight: float | Tensor) -> Any:
    """Dynamo traces this function."""
    if not any(tensor.device.type == "npu" for tensor in tensors):
        return foreach_lerp_inplace(tensors, list(ends), weight)
    if isinstance(weight, Tensor):
        weight = weight.clone()  # Eager reads it once, before the first write.
    for tensor, end in zip(tensors, ends, strict=True):
        foreach_lerp_inplace([tensor], [end], weight)
    return tensors
