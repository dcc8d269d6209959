"""Sends a graph to eager if it moves a tensor to other memory with `set_`. Needed for torch 2.10 to 2.14.

AOTAutograd treats that as a write of values. Views from before it then show the new values, a swap loses one side, and
the two tensors do not share memory afterwards.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.functional_tensor import FunctionalTensorMode

from npu_core.torch_compat.patching import around
from npu_inductor.errors import NeedsEager


@around(FunctionalTensorMode, "__torch_dispatch__")
def patch(stock: Any, mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    if isinstance(function, OpOverload) and function.overloadpacket is torch.ops.aten.set_:
        raise NeedsEager("it moves a tensor to other memory with `set_`")
    return stock(mode, function, types, args, kwargs)
