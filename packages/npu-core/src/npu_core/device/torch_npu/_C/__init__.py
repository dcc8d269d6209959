"""The part of torch_npu's extension module that kernel launchers and tests call."""

from __future__ import annotations

from typing import NoReturn

from npu_core.device.missing import not_provided
from npu_core.device.npu.streams import current_raw_stream
from npu_core.device.npu.switches import get_option
from npu_core.device.recording.capture import TaskGroup
from npu_core.device.recording.tasks import hold
from npu_core.device.torch_npu._C import _distributed_c10d as _distributed_c10d

_npu_getCurrentRawStream = current_raw_stream
_weak_ref_tensor = hold
_npu_getOption = get_option
_NPUTaskGroupHandle = TaskGroup


def __getattr__(name: str) -> NoReturn:
    raise not_provided("torch_npu._C", name)
