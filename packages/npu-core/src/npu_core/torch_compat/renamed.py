"""One name for each thing that torch has renamed between 2.10 and 2.14."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import _prims_common

is_surely_dense: Callable[[torch.Tensor], bool] = (
    getattr(_prims_common, "is_non_overlapping_and_dense_or_false", None)
    or getattr(_prims_common, "is_non_overlapping_and_dense")  # noqa: B009
)
"""Whether a tensor's elements fill a block of memory, each once. False if that depends on a size from data."""


def address_for_reading(tensor: Any) -> int:
    """`data_ptr` would count as a write, and so make a lazy clone real. `const_data_ptr` is new in torch 2.13."""
    storage: int = torch._C._data_address(tensor)  # type: ignore[attr-defined]
    return storage + int(tensor.storage_offset() * tensor.itemsize)


def size_hint(sizes: Any, size: Any) -> int:
    """What Inductor's `SizeVarAllocator` expects a size to be, with a guess for one that comes from data."""
    if hasattr(sizes, "optimization_hint"):
        return int(sizes.optimization_hint(size))
    from torch._inductor import config

    return int(sizes.size_hint(size, fallback=config.unbacked_symint_fallback))


def traced_sizes(sizes: Any) -> Mapping[Any, Any]:
    """The value that each symbol of Inductor's `SizeVarAllocator` had in the call that was traced."""
    values: Mapping[Any, Any] = sizes.backed_var_to_val if hasattr(sizes, "backed_var_to_val") else sizes.var_to_val
    return values
