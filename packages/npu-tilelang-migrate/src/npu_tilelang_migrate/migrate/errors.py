"""Why a kernel is not ported, or why its port needs a look."""

from __future__ import annotations

from npu_core.diagnostics import Diagnostic, Location, Severity
from npu_core.errors import NpuError


class Refusal(NpuError):
    """A construct has no port that is sure to mean the same. The hint says what to write instead."""

    kind = "NOT_PORTED"


class TooLarge(Refusal):
    """The smallest tiles that the passes found do not fit the chip."""


class ValueNotGiven(Refusal):
    """The port depends on an argument's value, and neither the file nor `--arg` gives it."""


def review_note(message: str, location: Location | None, hint: str = "") -> Diagnostic:
    return Diagnostic("NEEDS_A_PERSON", message, Severity.WARNING, hint, location)
