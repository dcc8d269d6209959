"""What can be wrong with a TileLang kernel."""

from __future__ import annotations

from npu_core.errors import InvalidKernelError


class TileLangError(InvalidKernelError):
    """A kernel breaks a rule of its dialect."""

    kind = "TILELANG"


class UnknownNameError(TileLangError, AttributeError):
    """A kernel uses a `T.*` name that its dialect does not have."""

    kind = "UNKNOWN_NAME"
