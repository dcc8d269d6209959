"""What a whole kernel does to its arguments."""

from __future__ import annotations

from npu_core import ir
from npu_core.chips import Space
from npu_core.ops.binding import bind


def written_pointers(kernel: ir.Kernel) -> set[str]:
    """The names of the pointers through which a kernel of any level can write."""
    places: list[ir.Window | ir.Tensor] = []
    for statement in ir.walk(kernel.body):
        if isinstance(statement, ir.Call):
            places += [window for argument, window in bind(statement).memory() if argument.writes]
        elif isinstance(statement, ir.Store | ir.Reduce | ir.Atomic) and isinstance(statement.base, ir.Tensor):
            places.append(statement.base)
    return {place.name for place in places if place.space is Space.GM}
