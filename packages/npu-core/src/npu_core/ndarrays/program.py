"""Makes a logical kernel of what one program of a grid does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from npu_core import ir
from npu_core.analysis.units import units_in
from npu_core.chips import Space
from npu_core.ndarrays.cleanup import coalesce_copies, remove_dead_buffers
from npu_core.ndarrays.emitter import ArrayEmitter
from npu_core.ndarrays.narrowing import narrow_to_reads
from npu_core.ndarrays.products import accumulate_in_l0c, load_factors_to_l1
from npu_core.ops.breakpoints import without_marks
from npu_core.passes.dead_code import remove_dead_code
from npu_core.tracing.emitter import flattened

_STAGES = 2


class Grid:
    """Programs in three dimensions. They are counted with the first dimension fastest, and dealt out to the cores."""

    def __init__(self, out: ArrayEmitter) -> None:
        builder = out.builder
        self.sizes = [builder.scalar(f"grid_{letter}") for letter in "xyz"]
        self._out, self._program = out, builder.var("program")
        x, y, _ = self.sizes
        self.indices: Sequence[ir.Expr] = self._program % x, self._program // x % y, self._program // (x * y)
        out.counters.update((*self.sizes, self._program))

    def kernels(self, name: str, pipelined: bool, may_overlap: bool = False) -> tuple[ir.Kernel, ir.Kernel | None]:
        """The kernel whose programs each do what has been emitted and, if it has marks, its form for a debugger.

        That form keeps a buffer for each name. With `pipelined`, inner loops overlap transfers. If arguments
        `may_overlap`, the vector cores make all the accesses, since the two kinds of core wait for each other only at
        those through the same argument.
        """
        builder, (x, y, z) = self._out.builder, self.sizes
        traced, programs = flattened(builder.body), builder.on_host("programs", x * y * z)
        body = coalesce_copies(remove_dead_buffers(without_marks(traced)))
        body = accumulate_in_l0c(body, builder.names)
        body = remove_dead_buffers(body if may_overlap else load_factors_to_l1(body, builder.names))
        kernel = self._finish(name, programs, narrow_to_reads(body), pipelined)
        return kernel, self._finish(name, programs, remove_dead_code(traced), False) if self._out.marks_lines else None

    def _finish(self, name: str, programs: ir.Expr, body: ir.Block, pipelined: bool) -> ir.Kernel:
        builder, chip = self._out.builder, self._out.chip
        body = ir.replace_statements(body, ir.Return, lambda one: (ir.Continue(location=one.location),))
        uses_cube = ir.Unit.CUBE in units_in(body)
        if uses_cube:
            body = _with_shared_scalars(body, builder.names)
        loop = self._share(programs, body)
        builder.body = [*(_pipelined((loop,)) if pipelined else (loop,))]
        return builder.finish(name, block_dim=ir.minimum(programs, chip.cube_cores if uses_cube else chip.vector_cores))

    def _share(self, programs: ir.Expr, body: ir.Block) -> ir.For:
        """One block's programs. Each round of the deal starts one block further on.

        The sanitizer finds races only between blocks. Without the shift, programs that differ only in their second
        index would share a block whenever the first dimension is a multiple of the count of blocks.
        """
        builder = self._out.builder
        turn, full_turns = builder.var("turn"), programs // ir.BLOCK_NUM
        has_last = ir.apply("lt", (ir.BLOCK_IDX + full_turns) % ir.BLOCK_NUM, programs % ir.BLOCK_NUM)
        program = turn * ir.BLOCK_NUM + (ir.BLOCK_IDX + turn) % ir.BLOCK_NUM
        body = ir.Assign(self._program, program, location=builder.location), *body
        return ir.For(turn, ir.ZERO, full_turns + ir.cast(has_last, ir.INDEX), ir.ONE, body, location=builder.location)


def _pipelined(block: ir.Block) -> ir.Block:
    """Innermost loops that load tiles into UB get two stages, unless they pass anything through GM."""

    def change(loop: ir.For) -> ir.Block:
        if any(ir.find(loop.body, ir.For)):
            return (ir.map_blocks(loop, _pipelined),)
        loads = any(isinstance(read.base, ir.Tensor) for read in ir.find(loop, ir.Element))
        is_all_in_ub = {buffer.space for buffer in ir.find(loop, ir.Buffer)} <= {Space.UB}
        return (replace(loop, stages=_STAGES) if loads and is_all_in_ub else loop,)

    return ir.replace_statements(block, ir.For, change)


def _with_shared_scalars(block: ir.Block, names: ir.Names) -> ir.Block:
    """The scalars from UB that steer the cube core go through GM, since it cannot read UB."""
    needed = _steering_the_cube(block)

    def change(call: ir.Call) -> ir.Block:
        source = call.operands[0] if call.op == "getval" and call.result in needed else None
        if not isinstance(source, ir.View) or source.space is not Space.UB or call.result is None:
            return (call,)
        passed = ir.Buffer(names.fresh(f"{call.result.name}_passed"), source.dtype, (1,), Space.GM, is_value=True)
        copy = ir.Store(passed, (ir.ZERO,), ir.Element(source.base, source.offsets), location=call.location)
        unit = ir.Axis(ir.Var(names.fresh("i")), ir.ONE, 1)
        read = replace(call, operands=(ir.View(passed, (ir.ZERO,), (ir.UNIT, ir.UNIT)),))
        return ir.Parallel((unit,), (copy,), location=call.location), read

    return ir.replace_statements(block, ir.Call, change)


def _steering_the_cube(block: ir.Block) -> set[ir.Var]:
    """The variables that the cube's instructions and the jumps depend on, by data or by control."""
    needed: set[ir.Var] = set()
    on_cube = tuple(call for call in ir.calls(block) if ir.Unit.CUBE in units_in((call,)))
    shared = {*ir.find(on_cube, ir.Pointer), *(one for one in ir.find(on_cube, ir.Buffer) if one.space is Space.GM)}

    def meets_the_cube(statement: ir.Statement) -> bool:
        """Whether the cores may have to wait for each other here, so that both must take the branches around it."""
        written = tuple(store.base for store in ir.find(statement, ir.Store))
        pointers = ir.find(written if isinstance(statement, ir.Parallel) else statement, ir.Pointer)
        return not shared.isdisjoint((*pointers, *ir.find(statement, ir.Buffer)))

    def matters(statement: ir.Statement) -> bool:
        if isinstance(statement, ir.Parallel):
            return meets_the_cube(statement)
        inner = [matters(one) for body in ir.blocks_of(statement) for one in reversed(body)]
        head = ir.without_blocks(statement)
        is_needed = isinstance(head, ir.Break | ir.Continue) or not needed.isdisjoint(ir.assigned((head,)))
        found = any(inner) or is_needed or ir.Unit.CUBE in units_in((head,))
        if found:
            needed.update(ir.variables_read(statement))
        return found or (isinstance(head, ir.Call) and head.op in ("setval", "atomic") and meets_the_cube(head))

    size = -1
    while len(needed) != size:
        size = len(needed)
        for statement in reversed(block):
            matters(statement)
    return needed
