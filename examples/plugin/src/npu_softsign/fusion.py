"""A pass that finds softsign written out in per-element code, and makes it one instruction."""

from npu_core import ir
from npu_core.pipeline import Options, Pass


def fuse(kernel: ir.Kernel, options: Options) -> ir.Kernel:
    # The instruction has no spelling for `npuir`, whose kernels must go on building as they did.
    if kernel.level is not ir.Level.LOGICAL or options.target == "npuir":
        return kernel
    return ir.rewrite(kernel, lambda node: _fuse_region(node) if isinstance(node, ir.Parallel) else node)


def _fuse_region(region: ir.Parallel) -> ir.Parallel:
    assignments = list(ir.find(region, ir.Assign))
    values: dict[ir.Expr, ir.Expr] = {assignment.target: assignment.value for assignment in assignments}
    if len(values) < len(assignments):  # A variable with two values may not be the same `x` on both sides.
        return region

    def fused(node: ir.Node) -> ir.Node:
        match node:
            case ir.Apply("div", (ir.Var() as x, divisor), ir.DType.F32):
                match values.get(divisor, divisor):
                    case ir.Apply("add", (size, ir.Const(1))) if values.get(size, size) == ir.apply("abs", x):
                        return ir.apply("softsign", x)
        return node

    return ir.rewrite(region, fused)


FUSE_SOFTSIGN = Pass("fuse-softsign", fuse, before=("vectorise",))
