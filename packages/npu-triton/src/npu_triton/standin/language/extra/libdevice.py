"""`triton.language.extra.libdevice`, which stands for the backend's own."""

from npu_triton.builtins.libdevice import FUNCTIONS

globals().update(FUNCTIONS)
