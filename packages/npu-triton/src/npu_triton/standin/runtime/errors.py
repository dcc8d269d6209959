"""`triton.runtime.errors`."""

from npu_triton.errors import OutOfResources
