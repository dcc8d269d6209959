"""The settings of the Triton front end."""

from __future__ import annotations

from npu_core.settings import FLAG, Setting

CHECK_UB = Setting(
    "NPU_TRITON_CHECK_UB", FLAG, True, "Refuse a Triton kernel that would overflow UB in the vendor's compiler."
)
