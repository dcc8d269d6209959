"""The pass `replace-unit-flags`: orders the cube and the FIX pipe by barriers where their unit flags would not match.

A product here spans its whole tile, while a drain reads only the valid shape. Unit flags are kept for each fractal, so
a drain that skips some would leave theirs set.
"""

from __future__ import annotations

from dataclasses import replace

from npu_core import ir
from npu_core.chips import Pipe, Space
from npu_core.ops.pto.tiles import is_whole


def replace_unit_flags(kernel: ir.Kernel) -> ir.Kernel:
    """Writes and reads must agree on whether they use unit flags, so one partly valid tile changes all calls."""
    windows = (ir.window_of(operand) for call in filter(_has_phase, ir.calls(kernel.body)) for operand in call.operands)
    if all(is_whole(tile) for tile in windows if isinstance(tile, ir.Tile) and tile.space is Space.L0C):
        return kernel
    return replace(kernel, body=ir.replace_statements(kernel.body, ir.Call, _with_barriers))


def _has_phase(call: ir.Call) -> bool:
    return dict(call.attributes).get("phase", "none") != "none"


def _with_barriers(call: ir.Call) -> ir.Block:
    if not _has_phase(call):
        return (call,)
    plain = replace(call, attributes=tuple(pair for pair in call.attributes if pair[0] != "phase"))
    return ir.call("barrier", pipe=Pipe.ALL.value, location=call.location), plain
