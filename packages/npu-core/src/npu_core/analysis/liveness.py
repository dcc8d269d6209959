"""When the contents of a logical buffer matter."""

from __future__ import annotations

from collections import defaultdict

from npu_core import ir, ops
from npu_core.analysis.outline import Step, Use, flatten, inputs_of


def uses_by_buffer(steps: list[Step]) -> dict[ir.Buffer, list[Use]]:
    """The uses of each buffer, in the order of the text. Those of a buffer that shares bytes are its owner's."""
    found: dict[ir.Buffer, list[Use]] = defaultdict(list)
    for step in flatten(steps):
        for use in step.uses:
            if isinstance(use.window, ir.View) and isinstance(use.window.base, ir.Buffer):
                found[use.window.base.owner].append(use)
    return dict(found)


def is_local(uses: list[Use], loop: Step) -> bool:
    """Whether a buffer lives within one iteration: nothing outside the loop uses it, and each writes it anew."""
    if any(loop not in use.step.loops() for use in uses):
        return False
    if any(getattr(use.window.base, "at", None) is not None for use in uses if isinstance(use.window, ir.View)):
        return False
    buffer, private = getattr(uses[0].window, "base", None), getattr(loop.statement, "private", ())
    if isinstance(buffer, ir.Buffer) and (buffer.is_value or buffer.name in private):
        return True
    first = uses[0].step
    opening = [use for use in uses if use.step is first]
    if any(use.argument.reads for use in opening):
        return False
    # The first write dominates the reads if they all stand in its block.
    reads = [(use, use.step.ancestor_in(first.siblings)) for use in uses if use.argument.reads]
    return all(top is not None and _covers(opening[0], use, top) for use, top in reads)


def live_range(uses: list[Use], order: dict[Step, int]) -> tuple[int, int]:
    """The first and the last step, by `order`, between which a buffer must keep its place."""
    steps = [use.step for use in uses]
    for loop in {loop for use in uses for loop in use.step.loops()}:
        # Iterations that overlap in time need their buffers apart throughout.
        if _is_overlapped(uses, loop) or not is_local(uses, loop):
            steps += [loop, loop.last_inside()]
    positions = [order[step] for step in steps]
    return min(positions), max(positions)


def is_transferred(uses: list[Use]) -> bool:
    return any(use.step.op in ("load", "store") for use in uses)


def _is_overlapped(uses: list[Use], loop: Step) -> bool:
    if not isinstance(loop.statement, ir.For) or loop.statement.stages == 1:
        return False
    slot, window = loop.statement.body[0], uses[0].window
    has_slots = isinstance(slot, ir.Assign) and isinstance(window, ir.View) and slot.target in window.offsets[:1]
    return has_slots or is_transferred(uses)


def _covers(write: Use, read: Use, top: Step) -> bool:
    written, wanted = write.window, read.window
    if write.argument.access is not ops.Access.WRITE or not isinstance(written, ir.View):
        return False
    sizes = {dim.axis: ir.static(dim.size) for dim in written.dims if dim.step == ir.ONE}
    if all(sizes.get(axis, 1) == size for axis, size in enumerate(written.base.shape)):
        return True
    inputs = inputs_of(written)
    is_within = wanted in (written, written.transposed()) or _is_slice(read, written)
    return is_within and inputs.isdisjoint(top.changes) and top.last_change(inputs) < write.step.position


def _is_slice(read: Use, whole: ir.View) -> bool:
    """Whether a read surely stays, along each axis, within a window that starts at the origin."""
    part = read.window
    if not isinstance(part, ir.View) or part.base != whole.base or set(whole.offsets) != {ir.ZERO}:
        return False
    sizes = {dim.axis: dim.size for dim in whole.dims if dim.step == ir.ONE}
    axes = {dim.axis for dim in part.dims}
    if any(offset != ir.ZERO and axis not in axes for axis, offset in enumerate(part.offsets)):
        return False
    for dim in part.dims:
        if dim.axis is None or dim.axis not in sizes or dim.step != ir.ONE:
            return False
        start, count, size = (ir.cast(x, ir.INDEX) for x in (part.offsets[dim.axis], dim.size, sizes[dim.axis]))
        if not read.step.facts().at_most(count, size - start):
            return False
    return True
