"""The instruction. The verifier, the passes, the simulator and the sanitizer all read this one declaration."""

from npu_core import ir, ops

SOFTSIGN = ops.unary(
    "softsign",
    "`a / (|a| + 1)`.",
    "$a / (npu::absolute($a) + 1.0f)",
    ops.on([ir.DType.F16, ir.DType.F32]),
    reference=lambda a: a / (a.abs() + 1),
    ascend="TABS($work, $a); npu::vector_barrier(); TADDS($work, $work, $T(1)); npu::vector_barrier();"
    " TDIV($dst, $a, $work)",
)
