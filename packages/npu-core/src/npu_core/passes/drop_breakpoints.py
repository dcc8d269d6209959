"""Removes the marks that a front end has left for a debugger, so that they cost a launch nothing."""

from __future__ import annotations

from dataclasses import replace

from npu_core import ir
from npu_core.ops.breakpoints import is_mark, without_marks
from npu_core.passes.dead_code import remove_dead_code


def drop_breakpoints(kernel: ir.Kernel) -> ir.Kernel:
    if not any(map(is_mark, ir.walk(kernel.body))):
        return kernel
    # The marks have kept alive the variables that only a debugger reads.
    return replace(kernel, body=remove_dead_code(without_marks(kernel.body)))
