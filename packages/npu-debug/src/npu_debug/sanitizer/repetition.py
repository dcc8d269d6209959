"""Tells whether all blocks of a launch must do the same, whatever its arguments."""

from __future__ import annotations

from npu_core import ir, ops


def blocks_repeat_each_other(kernel: ir.Kernel) -> bool:
    """Whether no block can tell which it is: by its index, or by reading or adding to GM that the kernel writes."""
    if ir.BLOCK_IDX in ir.find(kernel.body, type(ir.BLOCK_IDX)):
        return False
    written = ops.written_pointers(kernel)
    windows = (pair for call in ir.calls(kernel.body) for pair in ops.bind(call).memory())
    overwritten = tuple(window for argument, window in windows if argument.access is ops.Access.WRITE)
    all_uses, plain_writes = (
        sum(tensor.name in written for tensor in ir.find(tree, ir.Tensor)) for tree in (kernel.body, overwritten)
    )
    return all_uses == plain_writes
