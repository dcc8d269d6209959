"""Splits one program into the cube core's and the vector cores'."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from npu_core import ir
from npu_core.analysis.units import is_one_program, unit_of, units_in
from npu_core.chips import FREE_EVENT_IDS, Chip
from npu_core.errors import InvalidKernelError
from npu_core.passes.channels import channels_in, place_channels
from npu_core.passes.core_shares import meets_other_cores, on_first_subblock, share_of
from npu_core.passes.order_cores import order_cores


def split_cores(kernel: ir.Kernel, chip: Chip) -> ir.Kernel:
    """A kernel with sections of its own keeps its order between cores, except in its channels."""
    if is_one_program(kernel):
        has_events = any(map(meets_other_cores, ir.calls(kernel.body)))
        by_author = {name for group in (kernel.user_sync.groups if kernel.user_sync else ()) for name in group}
        one_subblock = ir.SUBBLOCK_IDX not in ir.find(kernel.body, ir.Builtin)
        kernel = split(kernel, lambda name: not has_events and name not in by_author, one_subblock)
        _refuse_subblocks_on_the_cube(kernel)
        return kernel
    return split(kernel, lambda _: False, one_subblock=False) if channels_in(kernel) else kernel


def split(kernel: ir.Kernel, is_ordered: Callable[[str], bool], one_subblock: bool) -> ir.Kernel:
    """A section for each kind of core that has work, with the events that keep the order of the text.

    That order is kept for channels, and for the tensors that `is_ordered` picks by name. With `one_subblock`, the
    second vector core only keeps in step.
    """
    events = [call for call in ir.calls(kernel.body) if call.op.endswith("_cross_core")]
    ranges = ir.Ranges(kernel)
    taken = {id for call in events for id in ranges.values(_event_id(call)) or range(FREE_EVENT_IDS - 1)}
    *spare, plain = sorted(set(range(FREE_EVENT_IDS)) - taken) or [FREE_EVENT_IDS]
    channels = {channel.name for channel in channels_in(kernel)}
    kernel, unordered = place_channels(kernel, spare)
    units = units_in(kernel.body)
    if len(units) < 2 and all(dict(call.attributes).get("mode") == "inter_block" for call in events):
        return replace(kernel, body=(ir.Section(ir.Unit.CUBE, kernel.body),)) if ir.Unit.CUBE in units else kernel
    block = order_cores(kernel.body, lambda name: name in unordered if name in channels else is_ordered(name), plain)
    cube, vector = share_of(block, ir.Unit.CUBE), share_of(block, ir.Unit.VECTOR)
    vector = on_first_subblock(vector, cube) if one_subblock else vector
    return replace(kernel, body=(ir.Section(ir.Unit.CUBE, cube), ir.Section(ir.Unit.VECTOR, vector)))


def _event_id(call: ir.Call) -> ir.Expr:
    assert isinstance(call.operands[0], ir.Expr)
    return call.operands[0]


def _refuse_subblocks_on_the_cube(kernel: ir.Kernel) -> None:
    """A block has one cube core for its two vector cores, so its work cannot depend on which of them is meant."""
    on_cube = (one for part in kernel.body if unit_of(part) is ir.Unit.CUBE for one in ir.walk((part,)))
    for statement in on_cube:
        if ir.SUBBLOCK_IDX in ir.find(ir.without_blocks(statement), ir.Builtin):
            raise InvalidKernelError(
                "the cube core's work depends on `subblock_idx`, which only the vector cores have",
                hint="do the product once for the block, and let each vector core take a part of its result",
                location=statement.location,
                kind="WRONG_SECTION",
            )
