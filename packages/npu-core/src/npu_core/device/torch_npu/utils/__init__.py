"""`torch_npu.utils`."""

from __future__ import annotations

from typing import NoReturn

from npu_core.device.missing import not_provided
from npu_core.device.torch_npu.utils import _dynamo as _dynamo


def __getattr__(name: str) -> NoReturn:
    raise not_provided("torch_npu.utils", name)
