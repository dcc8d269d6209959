"""`triton.language.extra.cann`."""

from npu_triton.standin.language.extra.cann import extension, libdevice
