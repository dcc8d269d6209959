"""`triton.language.extra.ascend`, which is what Triton-Ascend 3.2.0 calls `cann`."""

from npu_triton.standin.language.extra.ascend import libdevice
