"""Storage formats. A format is a label on a storage: the bytes stay in torch's own order.

A launcher that passes a tensor to a kernel as raw memory must ask `get_npu_format`, and pack it.
"""

from __future__ import annotations

import enum
import weakref

import torch
from torch import Tensor


class Format(enum.IntEnum):
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33

    def __str__(self) -> str:
        return self.name


_BY_RANK = {4: Format.NCHW, 5: Format.NCDHW}
_labels: weakref.WeakKeyDictionary[torch.UntypedStorage, Format] = weakref.WeakKeyDictionary()


def get_npu_format(self: Tensor) -> Format:
    return _labels.get(_storage(self), _BY_RANK.get(self.ndim, Format.ND))


def npu_format_cast(self: Tensor, acl_format: int) -> Tensor:
    if get_npu_format(self) == acl_format:
        return self
    return npu_format_cast_(self.clone(memory_format=torch.contiguous_format), acl_format)


def npu_format_cast_(self: Tensor, acl_format: int) -> Tensor:
    _labels[_storage(self)] = Format(acl_format)
    return self


def _storage(tensor: Tensor) -> torch.UntypedStorage:
    if tensor.device.type != "npu":
        raise RuntimeError(f"only npu tensors have a format, and this one is on {tensor.device}")
    return tensor.untyped_storage()
