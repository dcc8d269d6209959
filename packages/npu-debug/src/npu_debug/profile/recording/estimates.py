"""The row of an operator, from the cycle model or from the chip's roofline."""

from __future__ import annotations

from npu_core.chips import Chip, Pipe
from npu_core.profiling import roofline
from npu_debug.profile.records import DEVICE_MEMORY, Profile
from npu_debug.profile.run import Estimate, Operator
from npu_debug.profile.time_model import account_of


def from_cycle_model(profile: Profile) -> Operator:
    account = account_of(profile)
    return Operator(
        profile.kernel,
        profile.arguments,
        Estimate.CYCLE_MODEL,
        profile.microseconds(profile.modelled_cycles),
        profile.modelled_bottleneck,
        profile.gm_bytes,
        account.memory_microseconds,
        max(account.cube_microseconds, account.vector_microseconds),
        profile,
    )


def from_roofline(name: str, arguments: str, work: roofline.Work, chip: Chip) -> Operator:
    timing = roofline.estimate(work, chip)
    [busy] = timing.busy.values()
    pipe = Pipe.M.value if work.cube_flops else Pipe.V.value
    memory, arithmetic = busy[Pipe.MTE2.value], busy[pipe]
    bottleneck = pipe if arithmetic > memory else DEVICE_MEMORY
    return Operator(
        name, arguments, Estimate.ROOFLINE, timing.microseconds, bottleneck, work.gm_bytes, memory, arithmetic
    )
