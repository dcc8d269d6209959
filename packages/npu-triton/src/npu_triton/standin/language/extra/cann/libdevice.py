"""`triton.language.extra.cann.libdevice`."""

from npu_triton.builtins.libdevice import FUNCTIONS

globals().update(FUNCTIONS)
