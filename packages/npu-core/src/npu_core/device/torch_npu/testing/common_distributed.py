"""For tests that need several devices."""

from __future__ import annotations

from collections.abc import Callable

from npu_core.device.missing import missing_names
from npu_core.device.npu.devices import device_count
from npu_core.device.torch_npu.testing.common_utils import Test, skip_when


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Callable[[Test], Test]:
    reason = f"the test needs {npu_number_needed} devices"
    return skip_when(lambda: reason if device_count() < npu_number_needed else None)


__getattr__ = missing_names("torch_npu.testing.common_distributed")
