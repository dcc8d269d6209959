"""`triton.runtime.jit`."""

from npu_triton.compiler.functions import constexpr_function
from npu_triton.runtime.jit import JITFunction, KernelInterface, jit
