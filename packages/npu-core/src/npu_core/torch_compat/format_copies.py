"""Keeps a storage format through `copy.deepcopy`, `pickle` and `torch.save`. Needed for torch 2.10 to 2.14.

torch_npu does so too, in `utils/storage.py` and `NPUSerialization.cpp`. A kernel that is given the copy must see the
bytes that it would see of the original.
"""

from __future__ import annotations

from typing import Any

import torch

from npu_core import storage_formats
from npu_core.torch_compat.patching import around

_KEY = "simulated_format:"
"""A tensor's metadata holds only flags, so the label is the rest of a key. torch ignores keys that it does not know."""


@around(torch.UntypedStorage, "__deepcopy__")
def patch_deepcopy(stock: Any, storage: torch.UntypedStorage, memo: dict[Any, Any]) -> Any:
    copy = stock(storage, memo)
    if label := storage_formats.label_of_storage(storage):
        storage_formats.attach(copy, label.unpadded())
    return copy


@around(torch._utils, "get_tensor_metadata")
def patch_saving(stock: Any, tensor: torch.Tensor) -> Any:
    label = storage_formats.label_of(tensor)
    return stock(tensor) | ({_KEY + label.to_text(): True} if label else {})


@around(torch._utils, "set_tensor_metadata")
def patch_loading(stock: Any, tensor: torch.Tensor, metadata: dict[str, bool]) -> None:
    stock(tensor, metadata)
    for key in metadata:
        if key.startswith(_KEY) and tensor.device.type == "npu":
            storage_formats.attach(tensor.untyped_storage(), storage_formats.Label.from_text(key.removeprefix(_KEY)))
