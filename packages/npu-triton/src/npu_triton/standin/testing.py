"""`triton.testing`."""

from npu_triton.runtime.reports import Benchmark, Mark, perf_report
from npu_triton.runtime.timing import do_bench
