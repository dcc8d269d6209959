"""The further rules of the reference level: what it runs, its memory, and its threads."""

from __future__ import annotations

import math
from collections.abc import Set

from npu_core import ir
from npu_core.errors import InvalidKernelError, MemoryOverflowError, attach_location
from npu_core.passes.split_threads import private_variables

INSTRUCTIONS = ("load", "store", "move", "matmul", "printf", "dump_data", "assert", "trap", "breakpoint")
ATOMICS = ("add", "max", "min", "and", "or", "xor")
MAX_THREADS = 1 << 16
MAX_BUFFER_BYTES = 1 << 28
"""This limit holds for each block. It keeps a mistaken shape from taking the host's memory."""


def check_reference(kernel: ir.Kernel, constants: Set[ir.Var]) -> None:
    """`constants` are the variables that come from the host."""
    _check_block(kernel.body, constants, None)
    sizes = {buffer: buffer.dtype.bytes_for(math.prod(buffer.shape)) for buffer in ir.find(kernel.body, ir.Buffer)}
    if (needed := sum(sizes.values())) > MAX_BUFFER_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise MemoryOverflowError(
            f"the buffers of one block take {needed} bytes, and the simulator gives it {MAX_BUFFER_BYTES}",
            needed=needed,
            available=MAX_BUFFER_BYTES,
            hint=f"the largest is `{largest.name}`, which is {list(largest.shape)}",
            location=None,
        )


def _check_block(block: ir.Block, constants: Set[ir.Var], holder: ir.Statement | None) -> None:
    """`holder` is the innermost region or barrier around the block."""
    for statement in block:
        with attach_location(statement.location):
            _check_statement(statement, holder)
            _check_memory(ir.without_blocks(statement), constants)
        holds = isinstance(statement, ir.Threads | ir.Barrier | ir.Parallel)
        for inner in ir.blocks_of(statement):
            _check_block(inner, constants, statement if holds else holder)


def _check_statement(statement: ir.Statement, holder: ir.Statement | None) -> None:
    match statement:
        case ir.Call(op) if op not in INSTRUCTIONS:
            hint = f"write it element by element, or use one of {', '.join(INSTRUCTIONS)}"
            raise InvalidKernelError(f"a reference kernel has no instruction `{op}`", hint=hint)
        case ir.Atomic(op) if op not in ATOMICS:
            raise InvalidKernelError(f"there is no atomic `{op}`", hint=f"use one of {', '.join(ATOMICS)}")
        case ir.Section():
            raise InvalidKernelError("a reference kernel has no sections")
        case ir.Barrier() if not isinstance(holder, ir.Threads):
            raise InvalidKernelError("a barrier stands in a region of threads, outside its other regions and barriers")
        case ir.Threads() | ir.Return() if holder is not None:
            raise InvalidKernelError(f"a region cannot hold a `{type(statement).__name__}`")
        case ir.Threads():
            _check_threads(statement)


def _check_threads(region: ir.Threads) -> None:
    if not 1 <= region.count <= MAX_THREADS or not region.var.dtype.is_integer:
        raise InvalidKernelError(f"a region has from 1 to {MAX_THREADS} threads, which an integer counts")
    if region.var in ir.assigned(region.body):
        raise InvalidKernelError(f"`{region.var.name}` is the thread's number, and cannot be assigned")
    own = private_variables(region)
    for barrier in ir.find(region.body, ir.Barrier):
        touched = [buffer.name for buffer in ir.find(barrier.body, ir.Buffer) if buffer in region.private]
        for name in (*touched, *sorted(var.name for var in ir.assigned(barrier.body) & own)):
            raise InvalidKernelError(
                f"each thread has its own `{name}`, so code that runs once for them all cannot use it",
                location=barrier.location,
            )


def _check_memory(head: ir.Statement, constants: Set[ir.Var]) -> None:
    for node in ir.find(head, ir.Node):
        if isinstance(node, ir.Tensor | ir.Buffer) and node.dtype is ir.DType.MASK:
            raise InvalidKernelError(f"`{node.name}` holds bits, which a reference kernel lacks", hint="use bool")
        if isinstance(node, ir.Tensor):
            for part in ir.find(node, ir.Expr):
                if not isinstance(part, ir.Const | ir.Apply) and part not in constants:
                    raise InvalidKernelError(f"the host must know the layout of `{node.name}` in a reference kernel")
