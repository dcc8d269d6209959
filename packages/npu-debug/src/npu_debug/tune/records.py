"""What `npu tune` is asked to do, and what one run of the script reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from npu_core.diagnostics import Diagnostic, Location

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Request:
    """The command's arguments."""

    command: list[str]
    params: list[str]
    tolerance: float | None
    allow_fewer_bytes: bool
    timeout: float | None


class Offer(NamedTuple):
    """An autotuner's search, in a form that is the same in each run."""

    function: str
    place: str
    key: str
    configs: tuple[str, ...]
    repeat: int
    """How many searches before it looked the same. They may differ in the variables that the function closes over."""


class Cost(NamedTuple):
    """What the profiler says of a launch."""

    microseconds: float
    bottleneck: str
    touched_bytes: int
    """The distinct bytes of its arguments that were read, plus those that were written."""


class Values(NamedTuple):
    """A copy of a tensor's elements."""

    array: NDArray[Any]
    """Floats that NumPy lacks are held as float32."""
    dtype: str
    epsilon: float
    """The relative step between two values of the dtype. It is 0 for integers."""


@dataclass(eq=False)
class Output:
    """A storage that kernels wrote, as it was when the script next used it, or at the end."""

    name: str
    kernel: str
    location: Location | None
    values: Values
    writers: set[str] = field(default_factory=set)
    """The identities of the launches that wrote it."""
    is_workspace: bool = False
    """Whether a kernel got it unwritten, and both writes and reads it on the way to another output."""
    is_passed_on: bool = False
    """Whether another launch has read it since it was last written."""
    is_read_by_script: bool = False
    summed: Values | None = None
    """What the script got from it with `sum`, if that was its only use."""

    @property
    def is_result(self) -> bool:
        """What only kernels see may take any size and layout. If it is wrong, so is what they make of it."""
        return self.is_read_by_script or not (self.is_workspace or self.is_passed_on)


@dataclass(frozen=True)
class Launch:
    kernel: str
    location: Location | None
    code: str
    """A hash of the kernel's IR."""
    cost: Cost
    is_benchmark: bool
    """Whether an autotuner made it, on inputs of its own."""
    outputs: list[Output]
    """The storages among its arguments that it or an earlier launch wrote."""
    input_sizes: list[int]
    """The elements in the storage of each other argument."""


@dataclass
class Run:
    """One run of the script."""

    chip: str = ""
    choices: dict[Offer, int] = field(default_factory=dict)
    launches: dict[str, Launch] = field(default_factory=dict)
    """By identity: a hash of the kernel and of all that it is given. So a loop that only times a kernel counts once."""
    outputs: list[Output] = field(default_factory=list)
    eager_bytes: int = 0
    """What the script's eager operators read and wrote."""
    modules: Sequence[str] = ()
    """Those that were loaded at its end."""
    has_ended: bool = False
    """False where the process died or hung, and only the choices are known."""
    failure: Diagnostic | None = None
    last_refusal: Diagnostic | None = None
    """The last error from building a kernel. The script may have caught it."""
    last_words: str = ""
    """The end of what the script printed."""

    def forget_values(self) -> None:
        """Free the copies of its outputs, once they have been compared."""
        for output in self.outputs:
            output.values, output.summed = output.values._replace(array=output.values.array.flat[:0]), None

    @property
    def results(self) -> list[Output]:
        """In the order of their first launches, and without those that repeated launches wrote again."""
        distinct: dict[object, Output] = {}
        for output in self.outputs:
            if output.is_result:
                distinct.setdefault((output.name, frozenset(output.writers)), output)
        return list(distinct.values())

    @property
    def timed_launches(self) -> list[Launch]:
        """An autotuner's own launch stands in for the script's only where the script never launches that kernel."""
        launched = {launch.code for launch in self.launches.values() if not launch.is_benchmark}
        return [one for one in self.launches.values() if not (one.is_benchmark and one.code in launched)]

    @property
    def microseconds(self) -> float:
        return sum(launch.cost.microseconds for launch in self.timed_launches)


class Trial(NamedTuple):
    """A row of the ranking."""

    label: str
    run: Run
    objection: Diagnostic | None
    """Why it is dropped."""
