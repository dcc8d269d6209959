"""What `--verify` is asked to do, and what it finds. These pass between the command and the sides' processes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from npu_core.diagnostics import Diagnostic, Location
from npu_tilelang_migrate.migrate.port import KernelPort

COMPILE = "tilelang.compile"
"""In the place of a method's name: the step from a `T.prim_func` to a kernel."""
VARIABLES = "the file's variables"
"""In the same place, before all calls: its keywords stand for variables of the module while the case runs."""
LONG_ROWS = "long rows"
"""The origin of a case whose rows may be longer than any that a GPU could hold."""

HostCall = tuple[str, Sequence[Any], Mapping[str, Any]]
"""A method, or nothing for the object itself, and its arguments."""


@dataclass(frozen=True)
class Plan:
    """One file, its port, and the kernels that were ported."""

    source: Path
    port: Path
    kernels: Sequence[KernelPort]
    package: Path | None = None
    """The top package that the source is a module of. A script has none."""
    saves: bool = False
    """Whether the port's `run_test` needs the original's results."""
    has_own_test: bool = True
    """Whether the file is meant to be run as a script too."""


@dataclass(frozen=True)
class Project:
    """All files of one command."""

    plans: Mapping[Path, Plan]
    """By their sources."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    inputs: Path | None = None
    to_float16: bool = False
    tests: Sequence[Path] = ()
    """The files to give to pytest."""
    are_tests_named: bool = False
    """Whether the user has asked for these tests, so that more of them are worth running."""
    literals: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The values that the project's code gives to each name, the most common first."""

    @property
    def with_kernels(self) -> list[Path]:
        return [source for source, plan in self.plans.items() if plan.kernels]


@dataclass
class Case:
    """One use of a public function or class: calls, each on the result of the one before, up to a kernel's launch."""

    entry: str
    calls: list[HostCall]
    origin: str
    outputs: list[Any] = field(default_factory=list)
    """What the original returned, and then the last call's arguments as it left them."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """The compile-time values among the calls' arguments, by name."""
    is_unstable: bool = False
    """Whether most of the original's results change with the last bit of its inputs, so a difference proves nothing."""


@dataclass
class Recording:
    """What the runs of one kernel's original gave."""

    reference: str = "the original on the simulator"
    is_from_gpu: bool = False
    cases: list[Case] = field(default_factory=list)
    failed: list[Case] = field(default_factory=list)
    """The cases that the simulator could not run, which a GPU still may."""
    obstacle: str = ""
    """Why the first case that was tried is not among `cases`."""
    full_size: Case | None = None
    """A call that has work for the whole chip. It is modelled on the port, and never run."""
    operations: int | None = None
    """The arithmetic that the original does in that call, if it can be counted."""
    guessed: Sequence[str] = ()
    """If all cases were made up, the arguments of the first that nothing gave."""


@dataclass
class Verdict:
    status: Literal["VERIFIED", "UNVERIFIED", "FAILED", "REFUSED"]
    lines: list[str] = field(default_factory=list)
    """The lines that the report shows for this verdict."""
    findings: list[Diagnostic] = field(default_factory=list)
    better_guesses: Mapping[str, Any] | None = None
    """For a port whose asserts turn down all guessed arguments, some that pass them."""

    @classmethod
    def unverified(cls, reason: str, location: Location, hint: str = "") -> Verdict:
        return cls("UNVERIFIED", ["UNVERIFIED"], [Diagnostic("UNVERIFIED", reason, hint=hint, location=location)])

    @property
    def withholds(self) -> bool:
        """Whether the kernel's port must not be used."""
        return self.status in ("FAILED", "REFUSED")


@dataclass(frozen=True)
class Judgement:
    """What `--verify` finds for one file."""

    verdicts: dict[int, Verdict]
    """The verdict of each kernel, by the line that it is defined at."""
    saved_results: bytes | None = None
    findings: Sequence[Diagnostic] = ()
    """Those that concern no single kernel."""
