"""The debugger's errors."""

from __future__ import annotations

from npu_core.errors import NpuError


class NonFiniteError(NpuError):
    """A kernel has made a NaN or an infinity out of finite values, and it has reached an output."""

    kind = "NON_FINITE"

    op: str
    core: str
    operands: tuple[str, ...]
    """Each operand with its value, in words."""


class RecordingError(NpuError):
    """A recording lacks a line or a name that was asked for."""

    kind = "NOT_RECORDED"
