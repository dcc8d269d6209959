"""One class for each error. Each carries a diagnostic, and prints as one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from npu_core.diagnostics import Diagnostic, Location, Related

if TYPE_CHECKING:
    from npu_core.pipeline import Artifact

__all__ = [
    "AICError",
    "CacheError",
    "CompileError",
    "CompilerNotFoundError",
    "IRSyntaxError",
    "InvalidKernelError",
    "LaunchError",
    "LoadError",
    "MemoryOverflowError",
    "MissingExtraError",
    "NoSpellingError",
    "NotCheckedError",
    "NpuError",
    "PluginError",
    "SanitizerError",
    "SettingError",
    "TargetError",
    "TooLargeError",
    "TorchVersionError",
    "UnknownChipError",
    "UnsupportedError",
    "WrapperCompileError",
]


class NpuError(RuntimeError):
    """The base of every error that the toolkit raises on purpose."""

    kind: ClassVar[str] = "ERROR"

    def __init__(
        self,
        message: str,
        *,
        hint: str = "",
        location: Location | None = None,
        related: Iterable[Related] = (),
        kind: str | None = None,
    ) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic(kind or self.kind, message, hint=hint, location=location, related=tuple(related))

    def at(self, location: Location | None) -> Self:
        """Attach the user's location, unless the error has one already."""
        if self.diagnostic.location is None:
            self.diagnostic = replace(self.diagnostic, location=location)
        return self

    def __str__(self) -> str:
        return self.diagnostic.render()

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take required keywords, which the default way of pickling exceptions drops.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class SettingError(NpuError):
    """An environment variable has a value that it cannot take."""

    kind = "BAD_SETTING"


class UnknownChipError(NpuError):
    """A chip was named that the chip table does not hold."""

    kind = "UNKNOWN_CHIP"


class PluginError(NpuError):
    """Plugins contradict each other, or one that is needed is not installed."""

    kind = "PLUGIN"


class MissingExtraError(PluginError):
    """A feature was asked for whose extra is not installed."""

    kind = "EXTRA_MISSING"


class TargetError(NpuError):
    """The target that was asked for is not available."""

    kind = "TARGET_MISSING"


class TorchVersionError(NpuError):
    """The installed torch is not one that the toolkit runs on."""

    kind = "TORCH_VERSION"


class CompilerNotFoundError(NpuError):
    """There is no working C++ compiler."""

    kind = "COMPILER_MISSING"


class CompileError(NpuError):
    """The C++ compiler refused generated code."""

    kind = "COMPILE_FAILED"

    folder: Path | None = None
    """Where the sources of the kernel that failed are kept."""


class WrapperCompileError(CompileError):
    """The C++ compiler refused the wrapper that launches a kernel."""


class NotCheckedError(NpuError):
    """A target's compiler cannot judge a kernel, which may well be right."""

    kind = "NOT_CHECKED"


class LoadError(NpuError):
    """A library was built, but does not load."""

    kind = "LOAD_FAILED"


class CacheError(NpuError):
    """A cache folder cannot be used."""

    kind = "CACHE"


class IRSyntaxError(NpuError):
    """The text form of a kernel does not parse."""

    kind = "IR_SYNTAX"


class InvalidKernelError(NpuError):
    """A kernel breaks a rule of the IR or of an instruction."""

    kind = "INVALID_KERNEL"


class TooLargeError(InvalidKernelError):
    """A kernel passes a limit on size, nesting or unrolling."""

    kind = "TOO_LARGE"


class UnsupportedError(InvalidKernelError):
    """A kernel is well formed, but the chosen chip cannot do what it asks."""

    kind = "UNSUPPORTED"


class NoSpellingError(UnsupportedError):
    """The chip can do what a kernel asks, but the chosen target has no way to write it."""

    kind = "NO_SPELLING"


class MemoryOverflowError(InvalidKernelError):
    """A kernel's tiles do not fit an on-chip memory."""

    kind = "MEMORY_OVERFLOW"

    def __init__(self, message: str, *, needed: int, available: int, hint: str, location: Location | None) -> None:
        super().__init__(message, hint=hint, location=location)
        self.needed = needed
        self.available = available


class LaunchError(NpuError):
    """The arguments of a launch do not fit the kernel."""

    kind = "BAD_LAUNCH"


class AICError(NpuError):
    """A kernel faulted while it ran. `core` and `pipe` say where; `pc` is the offset in its library."""

    kind = "AIC_ERROR"

    kernel: str = ""
    core: str = ""
    pipe: str = ""
    pc: int | None = None
    artifact: Artifact | None = None
    """The build that ran."""


class SanitizerError(NpuError):
    """The sanitizer found errors in a launch. `findings` holds all that it found."""

    kind = "SANITIZER"

    findings: tuple[Diagnostic, ...] = ()


@contextlib.contextmanager
def attach_location(location: Location | None) -> Iterator[None]:
    """Give an error that is raised inside the user's location, unless it has one already."""
    try:
        yield
    except NpuError as error:
        raise error.at(location) from None
