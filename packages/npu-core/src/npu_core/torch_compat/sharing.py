"""Makes `share_memory_()` work on the simulated device. Needed for torch 2.10 to 2.14.

torch does nothing for an accelerator, whose memory all processes reach. Here that memory is the process's own, so a
forked child would write to its private copy. For the same reason, a tensor cannot be sent to another process.
"""

from __future__ import annotations

import threading
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn
from unittest import mock

import torch
from torch.multiprocessing.reductions import reduce_storage

from npu_core.torch_compat.patching import Patch, around


@around(torch.UntypedStorage, "share_memory_")
def patch_share_memory(stock: Any, storage: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    if storage.device.type != "npu":
        return stock(storage, *args, **kwargs)
    torch.ops.npu_device.share(_as_tensor(storage))
    return storage


@around(torch.UntypedStorage, "is_shared")
def patch_is_shared(stock: Any, storage: torch.UntypedStorage) -> Any:
    return torch.ops.npu_device.is_shared(_as_tensor(storage)) if storage.device.type == "npu" else stock(storage)


def patch_sending() -> Patch:
    return mock.patch.dict(ForkingPickler._extra_reducers, {torch.UntypedStorage: _reduce_storage})  # type: ignore[attr-defined]


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    if storage.device.type != "npu":
        return reduce_storage(storage)
    # A queue pickles in a thread that only prints its errors, and the receiver would wait for ever. So that one raises.
    if threading.current_thread().name == "QueueFeederThread":
        return _refuse_sending, ()
    return _refuse_sending()


def _refuse_sending() -> NoReturn:
    raise RuntimeError(
        "a tensor of the simulated npu cannot be sent to another process. Send x.cpu(). With a DataLoader's workers, "
        "have the dataset return CPU tensors, and move each batch in the training loop."
    )


def _as_tensor(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
