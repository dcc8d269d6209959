"""Makes `share_memory_()` work on the simulated device. Needed for torch 2.10 to 2.14.

torch does nothing for an accelerator, whose memory all processes reach. Here that memory is the process's own, so a
forked child would write to its private copy.
"""

from __future__ import annotations

from typing import Any

import torch

from npu_core.torch_compat.patching import around


@around(torch.UntypedStorage, "share_memory_")
def patch_share_memory(stock: Any, storage: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    if storage.device.type != "npu":
        return stock(storage, *args, **kwargs)
    torch.ops.npu_device.share(_as_tensor(storage))
    return storage


@around(torch.UntypedStorage, "is_shared")
def patch_is_shared(stock: Any, storage: torch.UntypedStorage) -> Any:
    return torch.ops.npu_device.is_shared(_as_tensor(storage)) if storage.device.type == "npu" else stock(storage)


def _as_tensor(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
