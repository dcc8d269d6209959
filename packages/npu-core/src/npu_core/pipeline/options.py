"""What flows between the stages of a build."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from npu_core import settings
from npu_core.chips import Chip, Pipe, current_chip
from npu_core.diagnostics import Location, Severity
from npu_core.ir import Kernel, Statement


def _default_mode() -> Literal["fast", "step"]:
    return "step" if settings.SIM_MODE.get() == "step" else "fast"


@dataclass(frozen=True)
class Options:
    """How to build a kernel. The defaults come from the settings."""

    chip: Chip = field(default_factory=current_chip)
    target: str = field(default_factory=settings.TARGET.get)
    mode: Literal["fast", "step"] = field(default_factory=_default_mode)
    """Only `step` kernels can be observed."""
    skip_copies: bool = True
    """Whether fast mode may assume that no argument that is written overlaps another."""
    source_comments: bool = True
    """Name the user's lines in the generated code. Without them, equal kernels share a cache entry."""
    debug_info: bool = False
    """Build the library with debug information."""
    host_source: str = "call_kernel.cpp"
    """The name of the file with the host's tiling and launch code."""
    wrapper: bool = False
    """Build `wrapper.so` too, and launch through it, as the kernels of `torch.compile` do."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Further files for the kernel's source to include, as text by name."""
    extras: Mapping[str, str] = field(default_factory=dict)
    """What front ends tell plugins, such as `{"sanitize": "1"}`."""
    rebuild: bool = False
    """Compile the kernel even if the cache holds it. A front end sets this when its own cache is switched off."""
    stands_in_for: str | None = None
    """A device target whose own passes run too, so that the simulator runs what that target would write."""
    keeps_breakpoints: bool = False
    """Whether the kernel's `breakpoint` instructions stay. Only a debugger's own build sets this."""

    @property
    def is_generated(self) -> bool:
        """Whether a compiler wrote the kernel, and no user. A front end says so with the extra `generated`."""
        return "generated" in self.extras

    @property
    def signature(self) -> str | None:
        """How a profile writes a launch, if a front end passes more than the user's arguments.

        The extra `signature` is a template for `str.format`, which gets each integer and each tensor's shape.
        """
        return self.extras.get("signature")

    @property
    def is_dry_run(self) -> bool:
        """Whether step mode only shows its observer each instruction that touches memory, and does not do it."""
        return "dry_run" in self.extras

    def hint_for(self, kind: str, severity: Severity = Severity.ERROR) -> str:
        """A front end's own hint for a fault or a finding, if it gave one in an extra such as `hint.error.TIMEOUT`."""
        return self.extras.get(f"hint.{severity}.{kind}", "")


@dataclass(frozen=True)
class Site:
    """A statement of a built kernel. Generated code and observers know it by its index."""

    op: str
    pipe: Pipe
    location: Location | None
    statement: Statement | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Sources:
    """The generated code of one kernel."""

    files: Mapping[str, str]
    """Text by file name."""
    library: str
    """The name of the file that compiling them makes."""
    toolchain: str
    """Identifies everything else that shapes the library: headers, compiler, flags and host."""
    sites: tuple[Site, ...] = ()


@dataclass(frozen=True)
class Artifact:
    """A built kernel in the cache."""

    kernel: Kernel
    """The lowered kernel."""
    options: Options
    sources: Sources
    folder: Path
    fetch: Callable[[], Path] | None = field(default=None, compare=False, repr=False)
    """Finds or builds its entry in the cache."""
    unlowered: Kernel | None = field(default=None, compare=False, repr=False)
    """The kernel as the front end gave it, with its `breakpoint` instructions, if the build started from that."""

    @property
    def library(self) -> Path:
        """The file of the kernel's library. If the cache has let it go since the build, it is built again first."""
        if self.fetch is not None and not (self.folder / self.sources.library).exists():
            return self.fetch() / self.sources.library
        return self.folder / self.sources.library


Launcher: TypeAlias = Callable[..., None]
"""Runs a kernel. It takes a torch tensor (or None) for each pointer and a number for each scalar.

It may return with the kernel queued: see `npu_core.device.synchronize`.
"""


@dataclass(frozen=True)
class Pass:
    """A step of lowering. It sees every kernel, and returns as it is one that it has no work on.

    The built-in passes are, in order: `verify-input`, `drop-breakpoints`, `split-threads`, `tile-matmul`,
    `split-cores`, `cut-at-masks`, `vectorise`, `split-transfers`, `double-buffer`, `plan-memory`, `insert-sync` and
    `verify`.
    The target `ascend` adds its own before the last, of which `lend-scratch` runs last.
    A logical kernel has tiles from `plan-memory` on, and counts as placed once `insert-sync` has run.
    """

    name: str
    run: Callable[[Kernel, Options], Kernel]
    after: tuple[str, ...] = ()
    before: tuple[str, ...] = ()
