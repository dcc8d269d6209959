"""`triton.runtime`."""

from npu_triton.errors import OutOfResources
from npu_triton.runtime.autotuner import Autotuner, Config, Heuristics, autotune, heuristics
from npu_triton.runtime.jit import JITFunction, KernelInterface
from npu_triton.standin.runtime import autotuner, driver, errors, jit, libentry
