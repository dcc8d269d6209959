"""The passes that only this target needs. They also run where the simulator stands in for it."""

from __future__ import annotations

from collections.abc import Callable

from npu_core import ir
from npu_core.errors import MemoryOverflowError
from npu_core.pipeline import Options, Pass
from npu_core.targets.ascend import TARGET
from npu_core.targets.ascend.flag_ids import renumber_flags
from npu_core.targets.ascend.lend_scratch import lend_scratch
from npu_core.targets.ascend.packed_moves import split_packed_moves
from npu_core.targets.ascend.unit_flags import replace_unit_flags


def _own_pass(name: str, change: Callable[[ir.Kernel, Options], ir.Kernel], after: str) -> Pass:
    def run(kernel: ir.Kernel, options: Options) -> ir.Kernel:
        is_ours = kernel.level is ir.Level.PLACED and TARGET in (options.target, options.stands_in_for)
        return change(kernel, options) if is_ours else kernel

    return Pass(name, run, after=(after,))


def _with_scratch(kernel: ir.Kernel, options: Options) -> ir.Kernel:
    try:
        return lend_scratch(kernel, options.chip)
    except MemoryOverflowError:
        if options.target == TARGET:
            raise
        return kernel  # The simulator needs no scratch, and the vendor's compiler may find room where we do not.


PASSES = (
    _own_pass("renumber-flags", lambda kernel, _: renumber_flags(kernel), after="insert-sync"),
    _own_pass("replace-unit-flags", lambda kernel, _: replace_unit_flags(kernel), after="renumber-flags"),
    _own_pass("split-packed-moves", lambda kernel, _: split_packed_moves(kernel), after="replace-unit-flags"),
    _own_pass("lend-scratch", _with_scratch, after="split-packed-moves"),
)
