"""The errors that scripts catch by Triton's names. Each is also the toolkit's error of the same kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from npu_core.diagnostics import Diagnostic, Location, Related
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
    _diagnostic: Diagnostic

    def __init__(
        self,
        message: str,
        *,
        needed: int,
        available: int,
        hint: str | Callable[[], str],
        location: Location | None,
        related: Iterable[Related] = (),
    ) -> None:
        """A function as `hint` runs when the error is first read. An autotuner drops most of these errors unread."""
        super().__init__(message, needed=needed, available=available, hint="", location=location)
        self._diagnostic = replace(self._diagnostic, related=tuple(related))
        self._hint: str | Callable[[], str] | None = hint

    @property
    def diagnostic(self) -> Diagnostic:
        if (hint := self._hint) is not None:
            self._diagnostic, self._hint = replace(self._diagnostic, hint=hint() if callable(hint) else hint), None
        return self._diagnostic

    @diagnostic.setter
    def diagnostic(self, value: Diagnostic) -> None:
        self._diagnostic = value

    def __reduce__(self) -> tuple[Any, ...]:
        self.diagnostic = self.diagnostic  # A function cannot be pickled.
        return super().__reduce__()


class BadLaunchError(TritonError, LaunchError, ValueError, TypeError):
    """The arguments or the grid of a launch do not fit a Triton kernel."""

    kind = "BAD_LAUNCH"
