"""`triton.compiler`."""

from npu_triton.errors import CompilationError
from npu_triton.runtime.compiled import CompiledKernel
from npu_triton.standin.compiler import errors
