"""Tells which cores of a launch must do the same as each other, whatever its arguments."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from npu_core import chips, ir, ops
from npu_core.chips import Space
from npu_core.passes.dead_code import remove_dead_code


class Repetition(NamedTuple):
    of_blocks: bool
    """Whether no block can tell which it is."""
    of_vector_cores: bool
    """Whether the two vector cores of a block cannot tell which they are. With no cube core, blocks come in pairs."""


def repetition(kernel: ir.Kernel) -> Repetition:
    kernel = replace(kernel, body=remove_dead_code(kernel.body))  # A front end may name an index that nothing uses.
    return Repetition(_blocks_repeat(kernel), _vector_cores_repeat(kernel))


def _blocks_repeat(kernel: ir.Kernel) -> bool:
    """A block could tell by its index, or by reading or adding to GM that the kernel writes."""
    if _uses(kernel.body, ir.BLOCK_IDX):
        return False
    written = ops.written_pointers(kernel)
    windows = (pair for call in ir.calls(kernel.body) for pair in ops.bind(call).memory())
    overwritten = tuple(window for argument, window in windows if argument.access is ops.Access.WRITE)
    all_uses, plain_writes = (
        sum(tensor.name in written for tensor in ir.find(tree, ir.Tensor)) for tree in (kernel.body, overwritten)
    )
    return all_uses == plain_writes


def _vector_cores_repeat(kernel: ir.Kernel) -> bool:
    """One could tell by its index, or by what the cube core puts in its UB.

    It could also tell by reading GM that the other writes, but that race is an error of its own.
    """
    units = ir.units(kernel)
    if ir.Unit.CUBE not in units:
        halved = _uses(kernel.body, ir.BLOCK_IDX // chips.SUBBLOCKS)
        return 0 < halved == _uses(kernel.body, ir.BLOCK_IDX) and not _uses(kernel.body, ir.SUBBLOCK_IDX)
    return ir.Unit.VECTOR in units and not _uses(kernel.body, ir.SUBBLOCK_IDX) and not _cube_writes_ub(kernel)


def _uses(block: ir.Block, value: ir.Expr) -> int:
    return sum(found == value for found in ir.find(block, type(value)))


def _cube_writes_ub(kernel: ir.Kernel) -> bool:
    for call in ir.calls(kernel.body):
        spaces = {(window.space, argument.writes) for argument, window in ops.bind(call).memory()}
        if (Space.UB, True) in spaces and any(space not in (Space.UB, Space.GM) for space, _ in spaces):
            return True
    return False
