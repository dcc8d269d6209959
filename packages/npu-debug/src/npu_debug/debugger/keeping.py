"""Keeps the values of buffers under their names, whatever becomes of their memory.

Passes give a logical buffer slots, and give its bytes to another once it is dead. So the debugger never reads those
bytes at a stop. After each instruction that writes a buffer, a probe copies what was written into the debugger's own
array of the buffer's logical shape. The probe is an ordinary reader, which the later passes place like any other.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from npu_core import ir, ops
from npu_core.chips import Chip, Space
from npu_core.passes.placement import Placement
from npu_core.pipeline import Options, Pass
from npu_debug.debugger.probes import PROBE


def named_buffers(kernel: ir.Kernel) -> list[ir.Buffer]:
    """The buffers on the chip that a mark names."""
    values = (value for call in ir.calls(kernel.body) if call.scopes for value in call.scopes.values())
    bases = (value.base for value in values if isinstance(value, ir.View))
    return [base for base in dict.fromkeys(bases) if isinstance(base, ir.Buffer) and base.space is not Space.GM]


def written_windows(call: ir.Call) -> list[ir.Window]:
    """The windows on the chip in which a call leaves values."""
    written = (w for a, w in ops.bind(call).memory() if a.writes and a.access is not ops.Access.SCRATCH)
    return [window for window in written if window.space is not Space.GM]


def keep(name: str, window: ir.Window, offset: ir.Expr, strides: list[ir.Expr], after: ir.Statement) -> ir.Call:
    """Copy a window into the array `name`. `offset` and the two `strides` count that array's elements."""
    return ir.call(PROBE.name, None, window, offset, *strides, location=after.location, buffer=name)


def _keep_values(kernel: ir.Kernel, options: Options) -> ir.Kernel:
    if not options.keeps_breakpoints or kernel.level is not ir.Level.LOGICAL:
        return kernel
    named, names = named_buffers(kernel), ir.Names.beside(kernel)

    def with_copies(call: ir.Call) -> Iterator[ir.Statement]:
        yield call
        for view in written_windows(call):
            assert isinstance(view, ir.View)
            assert isinstance(view.base, ir.Buffer)
            if view.base in named:
                yield _keep_view(view, call)
            for other in named:
                if other != view.base and _share_bytes(other, view.base, options.chip):
                    yield _keep_whole(other, names, call)

    return replace(kernel, body=ir.replace_statements(kernel.body, ir.Call, lambda call: list(with_copies(call))))


def _keep_view(view: ir.View, after: ir.Call) -> ir.Call:
    assert isinstance(view.base, ir.Buffer)
    steps = [math.prod(view.base.shape[axis + 1 :]) for axis in range(view.base.rank)]
    offset = sum(
        (ir.cast(start, ir.INDEX) * step for start, step in zip(view.offsets, steps, strict=True)), ir.as_expr(0)
    )
    strides = [ir.ZERO if dim.axis is None else ir.cast(dim.step, ir.INDEX) * steps[dim.axis] for dim in view.dims]
    return keep(view.name, view, offset, strides, after)


def _keep_whole(buffer: ir.Buffer, names: ir.Names, after: ir.Call) -> ir.Statement:
    counters = [ir.Var(names.fresh("matrix")) for _ in buffer.shape[:-2]]
    sizes = buffer.shape[-2:]
    statement: ir.Statement = _keep_view(ir.View.of(buffer, [*counters, *(0 for _ in sizes)], sizes), after)
    for counter, size in zip(counters, buffer.shape, strict=False):
        statement = ir.For(counter, ir.ZERO, ir.Const(size), ir.ONE, (statement,), location=after.location)
    return statement


def _share_bytes(first: ir.Buffer, second: ir.Buffer, chip: Chip) -> bool:
    """Whether the kernel's author has laid two buffers over each other, so that a write of one changes the other."""
    one, other = first.owner.at, second.owner.at
    if first.space is not second.space or not isinstance(one, int) or not isinstance(other, int):
        return first.owner == second.owner
    return one < other + Placement(second, chip).bytes and other < one + Placement(first, chip).bytes


KEEP_VALUES = Pass("keep-values", _keep_values, after=("split-transfers",), before=("double-buffer",))
