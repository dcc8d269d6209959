"""`triton.backends`."""

from npu_triton.standin.backends import ascend
