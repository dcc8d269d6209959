"""`triton.language.extra`."""

from npu_triton.standin.language.extra import ascend, cann, libdevice
