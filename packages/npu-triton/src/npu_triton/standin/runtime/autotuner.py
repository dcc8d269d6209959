"""`triton.runtime.autotuner`."""

from npu_triton.runtime.autotuner import Autotuner, Config, Heuristics, autotune, heuristics
