"""What can be wrong with a TileLang kernel."""

from __future__ import annotations

from npu_core.errors import InvalidKernelError, NpuError


class TileLangError(InvalidKernelError):
    """A kernel breaks a rule of its dialect."""

    kind = "TILELANG"


class UnknownNameError(TileLangError, AttributeError):
    """A kernel uses a `T.*` name that its dialect does not have."""

    kind = "UNKNOWN_NAME"


class DialectError(TileLangError):
    """A kernel uses Python or TileLang that the real compiler of its dialect does not have."""

    kind = "NOT_IN_DIALECT"


class TooLargeError(TileLangError):
    """A kernel passes one of the limits on size, nesting and unrolling."""

    kind = "TOO_LARGE"


def as_diagnosed(cause: Exception) -> NpuError:
    """What Python raised for a kernel's code, as an error of the kernel."""
    if isinstance(cause, RecursionError):
        return TooLargeError("this is nested too deeply", hint="assign parts to variables, and use loops for recursion")
    if isinstance(cause, MemoryError):
        return TooLargeError("computing this at compile time ran out of memory", hint="check the sizes")
    return cause if isinstance(cause, NpuError) else TileLangError(f"{type(cause).__name__}: {cause}")
