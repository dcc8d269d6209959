"""`triton.language.extra.ascend.libdevice`."""

from npu_triton.builtins.libdevice import FUNCTIONS

globals().update(FUNCTIONS)
