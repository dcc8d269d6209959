"""`triton.testing`."""

from npu_triton.runtime.timing import do_bench
