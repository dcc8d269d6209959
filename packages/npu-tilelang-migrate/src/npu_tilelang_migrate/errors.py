"""What can be wrong with a TileLang kernel."""

from __future__ import annotations

from npu_core.errors import InvalidKernelError, NpuError, UnsupportedError

ARGUMENT_ERRORS = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What Python raises when a function is given a value of the wrong kind."""


class TileLangError(InvalidKernelError):
    """A kernel breaks a rule of its dialect."""

    kind = "TILELANG"


class UnknownNameError(TileLangError, AttributeError):
    """A kernel uses a `T.*` name that its dialect does not have."""

    kind = "UNKNOWN_NAME"

    def __init__(self, message: str, *, missing: str, hint: str = "") -> None:
        super().__init__(message, hint=hint)
        self.missing = missing
        """The name without `T.`, such as `vconv` or `tile.add`."""


class NotADTypeError(TileLangError):
    """A value stands where a dtype is needed, and names none."""

    def __init__(self, given: object) -> None:
        super().__init__(f"{given!r} is not a dtype", hint='name one such as "float16"', kind="WRONG_DTYPE")
        self.given = given


class UnsupportedDTypeError(UnsupportedError):
    """The chip lacks a dtype, or lacks an instruction for that dtype."""


class DialectError(TileLangError):
    """A kernel uses Python or TileLang that the real compiler of its dialect does not have."""

    kind = "NOT_IN_DIALECT"


class TooLargeError(TileLangError):
    """A kernel passes one of the limits on size, nesting and unrolling."""

    kind = "TOO_LARGE"


class UnimplementedKernelError(TileLangError, NotImplementedError):
    """A kernel raises `NotImplementedError` while it is read, as one does that `npu migrate` has refused."""


def as_diagnosed(cause: Exception) -> NpuError:
    """Turn an exception that Python raised in a kernel's code into a diagnosed error."""
    if isinstance(cause, RecursionError):
        return TooLargeError("this is nested too deeply", hint="assign parts to variables, and use loops for recursion")
    if isinstance(cause, MemoryError):
        return TooLargeError("computing this at compile time ran out of memory", hint="check the sizes")
    if isinstance(cause, NpuError):
        return cause
    reason = f"there is no key {cause}" if isinstance(cause, KeyError) else str(cause) or "it raises an exception"
    return TileLangError(
        f"this cannot be worked out while the kernel is read: {reason}",
        hint="Python works out whatever does not depend on run-time values, so check the values that this line uses",
    )
