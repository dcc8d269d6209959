"""The cores that run a kernel which has no section.

Huawei's PyPTO Pro builds it as a mixed kernel: in each block, a cube core and two vector cores run all of it.
"""

from __future__ import annotations

import itertools

from npu_core import ir, ops
from npu_core.diagnostics import Diagnostic, Severity
from npu_core.errors import NpuError
from npu_core.ops.breakpoints import BREAKPOINT
from npu_pypto.instructions.checks import CHECK_PORTABLE

_REPEATABLE = frozenset({"getval", "setval", "dcci", "barrier", "trap", BREAKPOINT, CHECK_PORTABLE})
"""The instructions that leave the same behind whether one core runs them or several do, with the same operands."""


def bodies_that_matter(vector: ir.Block, cube: ir.Block) -> dict[ir.Unit, ir.Block]:
    """What each kind of core runs, leaving out the cores that only store again what another core stores.

    Such stores cannot change a result, but the sanitizer would have to report them as races.
    """
    builtins = set(ir.find(cube, ir.Builtin))
    if builtins & {ir.SUBBLOCK_IDX, ir.SUBBLOCK_NUM} or not _is_repeatable(cube):
        return {ir.Unit.CUBE: cube, ir.Unit.VECTOR: vector}
    if ir.BLOCK_IDX in builtins:
        # Each cube core has the number of one of the vector cores. Its empty section keeps the kernel mixed.
        return {ir.Unit.CUBE: (), ir.Unit.VECTOR: vector}
    return {ir.Unit.VECTOR: vector}


def vector_work_warning(refusal: NpuError) -> Diagnostic:
    """For a kernel that a cube core cannot run. Huawei's compiler writes it for cube cores all the same."""
    return Diagnostic(
        "PL_VENDOR_REFUSES",
        "this is work for a vector core, but Huawei's compiler builds a kernel with no section for cube cores too",
        Severity.WARNING,
        "put the work inside `with pl.section_vector():`, which is how it runs here",
        refusal.diagnostic.location,
    )


def _is_repeatable(body: ir.Block) -> bool:
    calls = list(ir.calls(body))
    if any(call.op not in _REPEATABLE for call in calls):
        return False
    reads, writes = (
        {window for call in calls if call.op == op for _, window in ops.bind(call).memory()}
        for op in ("getval", "setval")
    )
    return not any(_may_be_same_element(*pair) for pair in itertools.product(reads, writes))


def _may_be_same_element(first: ir.Window, second: ir.Window) -> bool:
    if not isinstance(first, ir.View) or not isinstance(second, ir.View):
        return True
    if first.name != second.name:
        return False
    starts = ((ir.static(one), ir.static(other)) for one, other in zip(first.offsets, second.offsets, strict=False))
    return first.base != second.base or not any(None not in pair and pair[0] != pair[1] for pair in starts)
