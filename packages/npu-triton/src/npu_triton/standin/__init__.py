"""What scripts get for `import triton`."""

from __future__ import annotations

from npu_triton.compiler.functions import constexpr_function
from npu_triton.errors import CompilationError, OutOfResources, TritonError
from npu_triton.runtime.autotuner import Config, autotune, heuristics
from npu_triton.runtime.jit import JITFunction, KernelInterface, jit
from npu_triton.standin import backends, compiler, language, runtime, testing
from npu_triton.torch_compat.probes import hide_from_torch as _hide_from_torch

__version__ = "3.2.0"

_hide_from_torch()


def cdiv(x: int, y: int) -> int:
    return (x + y - 1) // y


def next_power_of_2(n: int) -> int:
    return 1 << (int(n) - 1).bit_length() if n > 0 else 0


def set_allocator(allocator: object) -> None:
    """Tensor descriptors need no memory of their own here."""
