"""`T.sync_grid`. A port's blocks take turns, so one core runs all blocks up to it, and then all from there on.

UB has no room for what every block holds at the barrier. So a block works that out again, from the start of the kernel.
"""

from __future__ import annotations

from dataclasses import dataclass

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.transform import nodes


@dataclass(frozen=True, eq=False)
class GridBarrier(m.Statement):
    """Stands between two phases until `last_phase` takes it out."""


def beginnings(launch: m.Launch) -> list[m.Block]:
    """For each phase, the statements of a launch up to its end."""
    calls = [call for call in m.find(launch, m.Call) if call.name == "sync_grid"]
    for call in (call for call in calls if call not in launch.body):
        message = "`T.sync_grid` in a loop or a branch needs all blocks to run at once, and a port's blocks take turns"
        raise Refusal(message, hint="write one kernel for each phase", location=call.location)
    return [*(launch.body[: launch.body.index(call)] for call in calls), launch.body]


def last_phase(block: m.Block, tensors: set[m.Buffer]) -> m.Block:
    """What follows the last barrier, after the work on the chip that it needs. `tensors` are those that are written."""
    barriers = [step for step in block if isinstance(step, GridBarrier)]
    if not barriers:
        return block
    stores = {step for step in nodes.maps(block[: block.index(barriers[-1])]) if nodes.is_global(step.target)}
    block = nodes.without_dead_code(nodes.normalised(nodes.without(block, stores)))
    again = block[: block.index(barriers[-1])]
    for tensor in (load.buffer for load in nodes.reads(again) if nodes.is_global(load) and load.buffer in tensors):
        raise Refusal(
            f"a block keeps values from `{tensor}` across `T.sync_grid`, and a port cannot work them out again, "
            "because the kernel writes that tensor",
            hint="store them in a tensor before the barrier, and load them after it",
            location=barriers[-1].location,
        )
    return nodes.without(block, barriers)
