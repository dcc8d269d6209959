"""The errors that scripts catch by Triton's names. Each is also the toolkit's error of the same kind."""

from __future__ import annotations

from npu_core.errors import InvalidKernelError, LaunchError, MemoryOverflowError, NpuError, UnsupportedError


class TritonError(NpuError):
    """The base of the errors of Triton kernels."""


class CompilationError(TritonError, InvalidKernelError):
    """A Triton kernel breaks a rule of the language."""

    kind = "INVALID_KERNEL"


class CompileTimeAssertionFailure(CompilationError):
    """A `tl.static_assert` does not hold."""

    kind = "STATIC_ASSERT"


class UnsupportedLanguageConstruct(CompilationError, UnsupportedError):
    """A Triton kernel uses what the chip or the toolkit lacks."""

    kind = "UNSUPPORTED"


class MLIRCompilationError(TritonError):
    """The vendor's compiler would refuse a Triton kernel that the language allows."""


class OutOfResources(MLIRCompilationError, MemoryOverflowError):
    """A Triton kernel's blocks do not fit an on-chip memory."""

    kind = "MEMORY_OVERFLOW"


class BadLaunchError(TritonError, LaunchError, ValueError, TypeError):
    """The arguments or the grid of a launch do not fit a Triton kernel."""

    kind = "BAD_LAUNCH"
