"""`one_hot` of int32 classes. torch's composite takes only int64; torch_npu has a kernel, which keeps the dtype."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.torch_compat.schemas import run_composite
from npu_core.torch_compat.uncompiled import never_compiled

_library = torch.library.Library("aten", "IMPL")


@never_compiled
def _one_hot(classes: Tensor, num_classes: int = -1) -> Tensor:
    wide = classes.long() if classes.dtype is torch.int32 else classes
    result: Tensor = run_composite(torch.ops.aten.one_hot.default, wide, num_classes)
    return result.to(torch.int32) if classes.dtype is torch.int32 else result


def register_one_hot() -> None:
    """It stays a composite, so that tracing sees the operators inside."""
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        _library.impl("one_hot", _one_hot, key)
