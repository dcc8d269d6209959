"""The modelled time of a port beside the least that its work allows, and the cause if it is much more.

The model is whichever the hook `npu_time_model` gives. Without one, nothing is said.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npu_core.chips import Pipe, Unit
from npu_core.diagnostics import Diagnostic, Location, Related, Severity
from npu_core.profiling import listening
from npu_core.profiling.timing import Account, Timing

SLOW = 2.0
"""A port is slow if it takes more than this many times the least."""
_NEGLIGIBLE_MICROSECONDS = 5.0
"""A launch itself takes some microseconds, so a smaller loss says only that the tensors were small."""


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


class _Listener:
    def __init__(self) -> None:
        self.launches: list[ModelledLaunch | None] = []

    def launch(self, launch: listening.Launch) -> None:
        timing, found = launch.model(), None
        if timing is not None and timing.account is not None and timing.account.least_microseconds:
            tensors = {id(tensor): tensor for tensor in (*launch.reads, *launch.writes)}
            found = ModelledLaunch(", ".join(str(list(one.shape)) for one in tensors.values()), timing, timing.account)
        self.launches.append(found)
        launch.run()

    def mark(self, message: str, domain: str, start_ns: int, end_ns: int) -> None:
        pass


@contextlib.contextmanager
def modelling() -> Iterator[list[ModelledLaunch | None]]:
    """Give a list that gets an entry for each launch. It is None for one that has no modelled time."""
    before, listening.listener = listening.listener, (listener := _Listener())
    try:
        yield listener.launches
    finally:
        listening.listener = before


def judged(launches: Sequence[ModelledLaunch | None], name: str, place: Location) -> tuple[list[str], list[Diagnostic]]:
    """A line for the report on the launch with the most work, and a warning if that is slow."""
    launch = max(filter(None, launches), key=lambda one: one.account.least_microseconds, default=None)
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
            "cut the work into more blocks, or verify with larger tensors",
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
