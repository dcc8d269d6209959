"""Makes a custom operator write to the slice that it was given. Needed for torch 2.10 to 2.14.

torch records a written argument as a slice of its base, and works the slice's start out from the start of the storage.
For a base that starts further in, such as one half of a cache, that is another slice. Strides describe it rightly.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from npu_core.torch_compat.patching import around


@around(import_module("torch._higher_order_ops.auto_functionalize"), "try_use_slice")
def patch(stock: Any, base: Tensor, tensor: Tensor) -> Any:
    return stock(base, tensor) if statically_known_true(base.storage_offset() == 0) else None
