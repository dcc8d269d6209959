"""`triton.backends.ascend`."""

from npu_triton.standin.backends.ascend import driver, utils
