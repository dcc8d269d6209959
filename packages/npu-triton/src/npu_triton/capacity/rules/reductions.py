"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from dataclasses import replace

from npu_core.ir import DType
from npu_triton.capacity.blocks import Blocks, compact_shape
from npu_triton.capacity.rules.table import rule
from npu_triton.capacity.vector import Block, long_sizes
from npu_triton.values import Step

_SORT_COPIES = 5
"""The scratch of a sort, in rows of float32."""


@rule("sum max min argmax argmin reduce xor_sum reduce_or")
def _reduction(blocks: Blocks, step: Step) -> tuple[Block, ...]:
    unit, results = blocks.unit, []
    has_indices = step.name.startswith("arg") or step.arguments.get("return_indices")
    for tensor, result in zip(step.tensors * 2, step.results, strict=False):
        block, axis = blocks.whole(tensor), step.arguments.get("axis")
        if block.node.op.startswith(f"reduce {step.name}") and not result.shape:
            inner = block.node.operands[0]
            block, axis = Block(inner, inner.shape, DType.F32 if block.dtype.is_float else block.dtype), None
        if axis is None and len(long_sizes(block.shape)) > 1 and not has_indices and not unit.has_registers:
            # The axes are reduced one after another, and the first result has a buffer of the whole size.
            block = unit.cast(block, DType.F32) if block.dtype.is_float else block
            size = block.dtype.bytes_for(math.prod(block.shape))
            block = unit.emit(f"partial {step.name}", block.shape, block.dtype, block, scratch=size, pads_rows=True)
        if axis is None:
            block, axis = replace(block, shape=(math.prod(block.shape),)), 0
        axis %= len(block.shape)
        if block.shape[axis] > 1 and has_indices and block.dtype.is_float:
            # A second search runs over a copy in which NaN is replaced.
            block = unit.cast(block, DType.F32)
            copy = unit.select(unit.elementwise("isnan", DType.BOOL, block), block, unit.constant(0, DType.F32))
            block = unit.emit("search", compact_shape(result.array), result.array.dtype, copy, pads_rows=True)
        elif block.shape[axis] > 1:
            block = unit.reduce(step.name, block, axis, result.array.dtype)
        results.append(replace(block, shape=result.shape, dtype=result.array.dtype, sources=None))
    return tuple(results)


@rule("cumsum cumprod associative_scan")
def _scan(blocks: Blocks, step: Step) -> tuple[Block, ...]:
    operands = [
        blocks.unit.cast(blocks.whole(one), new.array.dtype)
        for one, new in zip(step.tensors, step.results, strict=False)
    ]
    is_along_rows = math.prod(step.results[0].shape[step.arguments.get("axis", 0) :][1:]) == 1
    return tuple(
        blocks.unit.emit(step.name, one.shape, one.dtype, one, *operands, pads_rows=True, is_scalar_loop=is_along_rows)
        for one in operands
    )


@rule("softmax")
def _softmax(blocks: Blocks, step: Step) -> Block:
    unit, block = blocks.unit, blocks.whole(step.first)
    axis = (step.arguments.get("dim") or 0) % len(block.shape)
    block = unit.cast(block, DType.F32)
    powers = unit.function("exp", DType.F32, unit.arithmetic("sub", block, unit.reduce("max", block, axis, DType.F32)))
    return unit.cast(unit.arithmetic("div", powers, unit.reduce("sum", powers, axis, DType.F32)), step.dtype)


@rule("sort topk")
def _sort(blocks: Blocks, step: Step) -> Block:
    block = blocks.whole(step.first)
    scratch = _SORT_COPIES * DType.F32.bytes_for(block.shape[-1])
    ordered = blocks.unit.emit("sort", block.shape, block.dtype, block, scratch=scratch)
    return replace(ordered, shape=step.results[0].shape)
