"""`triton.runtime.driver`."""

import sys

from npu_triton.runtime.driver import NPUDriver

active = NPUDriver()
driver = sys.modules[__name__]
