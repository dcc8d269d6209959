"""`triton.backends.ascend.driver`."""

from npu_triton.runtime.driver import NPUDriver, NPUUtils
