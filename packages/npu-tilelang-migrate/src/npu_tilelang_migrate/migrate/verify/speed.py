"""The modelled time of a port beside the least that its work allows, and the cause if it is much more.

The model is whichever the hook `npu_time_model` gives. Without one, nothing is said.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from npu_core.chips import Pipe, Unit
from npu_core.diagnostics import Diagnostic, Location, Related, Severity
from npu_core.profiling import listening
from npu_core.profiling.timing import Account, Timing
from npu_tilelang_migrate.migrate.verify import calls, values
from npu_tilelang_migrate.migrate.verify.plan import Case, Recording

SLOW = 2.0
"""A port is slow if it takes more than this many times the least."""
_NEGLIGIBLE_MICROSECONDS = 5.0
"""A launch itself takes some microseconds, so a smaller loss says only that the tensors were small."""
_LONGEST_MICROSECONDS = 5000.0
"""The simulator needs several seconds to model a call that keeps all cores busy for this long."""


@dataclass(frozen=True)
class ModelledLaunch:
    shapes: str
    timing: Timing
    account: Account

    @property
    def microseconds(self) -> float:
        """Without the launch's own cost, which no port can avoid."""
        return self.timing.microseconds - self.account.launch_microseconds

    @property
    def ratio(self) -> float:
        return self.microseconds / self.account.least_microseconds

    def with_at_most(self, operations: int | None) -> ModelledLaunch:
        """With no more arithmetic in its least time than the original's, so that masks and padding do not count."""
        if operations is None:
            return self
        needed = min(self.account.vector_microseconds, operations * self.account.operation_microseconds)
        account = replace(self.account, vector_microseconds=needed)
        return replace(self, account=account) if account.least_microseconds else self


class _Listener:
    def __init__(self, runs: bool) -> None:
        self._runs = runs
        self.launches: list[ModelledLaunch | None] = []

    def launch(self, launch: listening.Launch) -> None:
        timing, found = launch.model(), None
        if timing is not None and timing.account is not None and timing.account.least_microseconds:
            tensors = {id(tensor): tensor for tensor in (*launch.reads, *launch.writes)}
            found = ModelledLaunch(", ".join(str(list(one.shape)) for one in tensors.values()), timing, timing.account)
        self.launches.append(found)
        if self._runs:
            launch.run()

    def mark(self, message: str, domain: str, start_ns: int, end_ns: int) -> None:
        pass


@contextlib.contextmanager
def modelling(runs: bool = True) -> Iterator[list[ModelledLaunch | None]]:
    """Give a list that gets an entry for each launch. It is None for one that has no modelled time.

    Without `runs`, kernels are only modelled, and their results stay undefined.
    """
    before, listening.listener = listening.listener, (listener := _Listener(runs))
    try:
        yield listener.launches
    finally:
        listening.listener = before


def modelling_if_largest(case: Case, passed: Sequence[Case]) -> AbstractContextManager[list[ModelledLaunch | None]]:
    """To model a call costs another build, and only the largest is reported."""
    return modelling() if all(_bytes(case) > _bytes(other) for other in passed) else contextlib.nullcontext([])


def _bytes(case: Case) -> int:
    return sum(tensor.nbytes for tensor in values.tensors_in(case.calls))


def at_full_size(
    module: types.ModuleType, recording: Recording, verified: Sequence[ModelledLaunch | None]
) -> list[ModelledLaunch | None]:
    """The launch of the port for the recording's call at full size. There is none if it would take too long."""
    case, largest = recording.full_size, _with_most_work(verified)
    if case is None or largest is None:
        return []
    growth = _bytes(case) / max(largest.account.least_gm_bytes, 1)
    share_of_cores = min(largest.timing.block_dim / largest.account.chip.vector_cores, 1)
    if largest.microseconds * share_of_cores * growth > _LONGEST_MICROSECONDS:
        return []
    try:
        with modelling(runs=False) as launches:
            calls.play(module, case, "npu", target="npuir")
    except Exception:  # The port may assert that its tiles fit UB. Nobody has asked for these sizes.
        return []
    return [launch.with_at_most(recording.operations) for launch in launches[-1:] if launch is not None]


def _with_most_work(launches: Sequence[ModelledLaunch | None]) -> ModelledLaunch | None:
    return max(filter(None, launches), key=lambda one: one.account.least_microseconds, default=None)


def judged(launches: Sequence[ModelledLaunch | None], name: str, place: Location) -> tuple[list[str], list[Diagnostic]]:
    """A line for the report on the launch with the most work, and a warning if that is slow."""
    launch = _with_most_work(launches)
    if launch is None:
        return [], []
    account, time = launch.account, launch.microseconds
    limit = "bytes" if account.least_microseconds == account.memory_microseconds else "flops"
    line = (
        f"modelled time, not measured: {_figure(time)} us on an {account.chip.name} for {launch.shapes}, "
        f"and {account.launch_microseconds:.1f} us to launch; "
        f"its {limit} need at least {_figure(account.least_microseconds)} us ({launch.ratio:.1f}x)"
    )
    if launch.ratio <= SLOW:
        return [line], []
    if time - account.least_microseconds < _NEGLIGIBLE_MICROSECONDS:
        return [f"{line}, which says little for so small a call"], []
    cause, hint = _cause(launch)
    message = f"the port of `{name}` is modelled at {launch.ratio:.1f} times its least time, because {cause}"
    spot = account.hot_spot
    related = Related(f"{spot.share:.0%} of the work of {account.bottleneck}, in the port", spot.place)
    return [line], [Diagnostic("SLOW_PORT", message, Severity.WARNING, hint, place, (related,))]


def _figure(microseconds: float) -> str:
    return f"{microseconds:,.0f}" if microseconds >= 100 else f"{microseconds:.3g}"


def _cause(launch: ModelledLaunch) -> tuple[str, str]:
    """The first cause that can explain a factor of `SLOW`, and what to do about it."""
    timing, account = launch.timing, launch.account
    has_gemm = bool(account.cube_microseconds)
    cores, unit = (account.chip.cube_cores, Unit.CUBE) if has_gemm else (account.chip.vector_cores, Unit.VECTOR)
    busiest = max(time for pipes in timing.busy.values() for time in pipes.values())
    if timing.block_dim * SLOW <= cores:
        return (
            f"it has work for only {timing.block_dim} of the {cores} {unit.value} cores",
            "cut the work into more blocks",
        )
    if account.bottleneck == Pipe.S.value:
        return (
            "the scalar unit handles elements one by one",
            "index the last axis with a loop variable plus an offset",
        )
    if account.bottleneck == Pipe.V.value and account.vector_use * SLOW < 1:
        return (
            f"its vector instructions are so short that {1 - account.vector_use:.0%} of their time is overhead",
            "give a block more rows, or make the longest axis the last one",
        )
    if (
        account.bottleneck in (Pipe.MTE2.value, Pipe.MTE3.value, "GM")
        and account.gm_bytes > SLOW * account.least_gm_bytes
    ):
        return (
            f"it moves each byte {account.gm_bytes / account.least_gm_bytes:.1f} times",
            "make the blocks larger, so that each uses what it loads more often",
        )
    if has_gemm or busiest * SLOW < launch.microseconds:
        return "its transfers and its arithmetic wait for each other", "make the blocks larger"
    hint = "`npu profile` shows the time of each line"
    if account.bottleneck == Pipe.V.value:
        return "the vector unit also casts, copies and broadcasts, and each instruction has a fixed cost", hint
    if account.bottleneck == "GM":
        return (
            "its transfers are short or misaligned, or miss the L2 cache",
            "move rows that are multiples of 512 bytes",
        )
    return f"its pipe {account.bottleneck} has more to do than the others", hint
