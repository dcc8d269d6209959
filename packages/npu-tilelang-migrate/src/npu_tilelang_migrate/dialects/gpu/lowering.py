"""Lowers one launch: its grid, its loops and, where they differ, its threads.

TileLang puts a barrier wherever threads meet in shared memory. Here they meet before every statement that touches
it, which gives the same result for every kernel without a race.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from npu_core import ir
from npu_core.errors import UnsupportedError
from npu_core.ops.breakpoints import MarkKind
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import grid_sync
from npu_tilelang_migrate.dialects.gpu.atomics import ATOMIC
from npu_tilelang_migrate.dialects.gpu.divergence import Divergence, buffers_in, escaping_jumps, is_split_among_threads
from npu_tilelang_migrate.dialects.gpu.lockstep import LockstepLowering
from npu_tilelang_migrate.dialects.gpu.memory import TRUE
from npu_tilelang_migrate.dialects.gpu.returns import has_return, without_returns
from npu_tilelang_migrate.dialects.gpu.structure import THREAD_AXES, ThreadIndex, thread_extents
from npu_tilelang_migrate.dialects.gpu.warps import SYNC, is_warp_operation
from npu_tilelang_migrate.dialects.gpu.windows import window
from npu_tilelang_migrate.dialects.lowering import marks
from npu_tilelang_migrate.errors import TileLangError

MAX_THREADS = 1024
_MAX_BLOCKS = 65535
"""The most blocks of one launch on the simulator. Each of them takes several blocks of a larger grid."""


class GpuLowering(LockstepLowering):
    def __init__(self, kernel: m.Kernel, launch: m.Launch, guarded: bool) -> None:
        super().__init__(kernel, launch, guarded)
        self._threads_may_leave = has_return(launch)
        """Whether some threads may have returned, for which no barrier waits."""
        self.launch = launch = without_returns(launch)
        self._divergence = Divergence(launch)
        self._threads = [m.static(extent) or 0 for extent in thread_extents(launch)]
        atomics = [call for call in m.find(launch, m.Call) if call.instruction is ATOMIC]
        self._returned = set(buffers_in([call.arguments["previous"] for call in atomics]))
        """The variables that `return_prev` makes."""
        self._exchanged = set(
            buffers_in([s.arguments.get("result") for s in m.walk(launch.body) if is_warp_operation(s)])
        )
        """The variables that hold what a warp's threads gave each other."""

    def run(self) -> ir.Kernel:
        builder, launch = self.builder, self.launch
        if len(launch.grid) > 3:
            raise TileLangError(f"a grid has at most 3 axes, not {len(launch.grid)}")
        if len(launch.vars) != len(launch.grid):
            hint = "write `is_npu=True` out in the call of `T.Kernel`, where it picks the dialect"
            raise TileLangError("this launch asks for the NPU, and the kernel was taken for a GPU's", hint=hint)
        if min(self._threads) < 1 or self.thread_count > MAX_THREADS:
            raise TileLangError(f"a block has from 1 to {MAX_THREADS} threads, not {launch.options['threads']}")
        extents = [builder.on_host("grid", ir.maximum(self.index(extent), 0)) for extent in launch.grid]
        blocks = builder.on_host("blocks", math.prod(extents, start=ir.ONE))
        if len(phases := grid_sync.phases_of(launch)) > 1:
            self._in_phases(phases)
            return self.finish(1, ir.Level.REFERENCE)
        with builder.loop("block", ir.BLOCK_IDX, blocks, ir.BLOCK_NUM) as block:
            self._bind_block(block, extents)
            if self._divergence.per_thread or self._divergence.varying:
                region = self._thread_region(launch.body)
                builder.body.append(region)
            else:
                self.block(launch.body)
        return self.finish(ir.minimum(blocks, _MAX_BLOCKS), ir.Level.REFERENCE)

    def _bind_block(self, block: ir.Expr, extents: Sequence[ir.Expr]) -> None:
        for var, index in zip(self.launch.vars, _coordinates(block, extents), strict=True):
            self.values[var] = self.builder.let(var.name or "block", index)

    def _in_phases(self, phases: Sequence[m.Block]) -> None:
        extents = [self.index(extent) for extent in self.launch.grid]
        if (blocks := ir.static(math.prod(extents, start=ir.ONE))) is None or blocks < 1:
            raise UnsupportedError("with `T.sync_grid`, the size of the grid must be known at compile time")
        block = self.builder.var("block")
        self.values.update(zip(self.launch.vars, _coordinates(block, extents), strict=True))
        regions = [self._thread_region(phase) for phase in phases]
        grid_sync.run_in_phases(self.builder, regions, block, blocks)

    def _thread_region(self, statements: m.Block) -> ir.Threads:
        for var in m.find(self.launch, ThreadIndex):
            self.values[var] = self._thread_index(var.axis)
        self._in_lockstep, self._once = True, False
        with self.builder.block() as body:
            self.block(statements)
        private = tuple(own for buffer, own in self.buffers.items() if buffer in self._divergence.varying)
        return ir.Threads(self.thread, self.thread_count, tuple(body), private, location=self.launch.location)

    def _thread_index(self, axis: int) -> ir.Expr:
        return _coordinates(self.thread, [*map(ir.as_expr, self._threads)])[axis]

    def statement(self, statement: m.Statement) -> None:
        divergence = self._divergence
        if is_warp_operation(statement):
            self._warp_operation(statement)
        elif self._once:
            super().statement(statement)
        elif _is_sync(statement):
            self._barrier()
        elif divergence.is_collective(statement):
            self._collective(statement)
        elif not self._in_lockstep:
            super().statement(statement)
        elif isinstance(statement, m.If | m.Loop | m.While | m.Scope):
            self._compound(statement)
        elif isinstance(statement, m.Jump) and self._exits is not None:
            with self.where(self.active):
                for flag in self._exits if statement.kind == "break" else self._exits[1:]:
                    self.builder.assign(flag, False)
        elif self._is_for_the_block(statement):
            with self._for_the_block():
                super().statement(statement)
        else:
            self._barrier_before(statement)
            is_pure = isinstance(statement, m.Let) and not divergence.varies(statement)
            with self.where(TRUE if is_pure or isinstance(statement, m.Jump) else self.active):
                super().statement(statement)

    def mark(self, kind: MarkKind, run: Sequence[m.Statement]) -> None:
        """Threads meet at a mark. Each stops there if it has values of its own, and otherwise the block stops once."""
        if not self._in_lockstep:
            super().mark(kind, run)
        elif self._divergence.varies(marks.values_at(kind, run)):
            self._barrier()
            with self.where(self.active):
                super().mark(kind, run)
        else:
            with self._for_the_block():
                super().mark(kind, run)

    def shown(self, value: m.Var | m.Buffer) -> object:
        if self._once and value in self._divergence.varying:
            return ir.Absent("each thread has its own, and this line runs once for the block")
        return super().shown(value)

    def _warp_operation(self, call: m.Call) -> None:
        if self._in_lockstep:
            self._barrier()
            super().statement(call)
        elif call.instruction is not SYNC:
            raise UnsupportedError(
                f"what `T.{call.name}` gives in `T.Parallel` depends on which thread takes which iteration",
                hint="index by `T.get_thread_binding()`, or use `T.reduce_sum` and its kin on a fragment",
            )

    def _is_for_the_block(self, statement: m.Statement) -> bool:
        if isinstance(statement, m.Allocate):
            return statement.buffer.scope == "var" and statement.buffer not in self._divergence.varying
        return isinstance(statement, m.Store | m.Call) and statement not in self._divergence.per_thread

    def _collective(self, statement: m.Statement) -> None:
        differs = statement in self._divergence.per_thread
        if self._in_lockstep and not differs:
            with self._for_the_block():
                super().statement(statement)
        elif self._in_lockstep and self.active == TRUE and isinstance(statement, m.Loop):
            self._split_among_threads(statement)
        elif self._in_lockstep and _is_atomic_on_one_element(statement):
            with self._in_first_thread():
                super().statement(statement)
        else:
            name = statement.name if isinstance(statement, m.Call) else "Parallel"
            raise UnsupportedError(
                f"a block's threads share the work of `T.{name}`, but here they differ in its operands or its count",
                hint="move it out of the code that depends on the thread, or write it as a serial loop",
            )

    def _split_among_threads(self, loop: m.Loop) -> None:
        """Give the iterations of a `T.Parallel` to the threads in turn."""
        extents = self.indices([axis.stop for axis in loop.axes])
        total = math.prod((ir.maximum(extent, 0) for extent in extents), start=ir.ONE)
        self._barrier()
        # Inside an iteration nothing is shared out again, as in code that runs once.
        with self.builder.loop("item", self.thread, total, self.thread_count) as item, self._mode(once=True):
            for axis, index in zip(loop.axes[::-1], _coordinates(item, extents[::-1]), strict=True):
                self.values[axis.var] = self.builder.let(axis.var.name or "i", index)
            self.block(loop.body)
        self._barrier()

    def _compound(self, statement: m.If | m.Loop | m.While | m.Scope) -> None:
        inner = list(m.walk((statement,)))
        # Where all must reach a barrier they take one way, which the simulator checks.
        all_meet = any(isinstance(step, m.Call) and _is_sync(step) and self._awaits_all(step) for step in inner)
        meets = any(_is_sync(step) or is_warp_operation(step) for step in inner)
        jumps, is_masked = bool(escaping_jumps((statement,))), self._exits is not None
        all_meet = (all_meet and not self._threads_may_leave) or (meets and jumps and not is_masked)
        if statement not in self._divergence.per_thread or all_meet:
            self._barrier_before([getattr(statement, part, None) for part in ("condition", "axes")])
            with self._leaving_by(self._exits if isinstance(statement, m.If | m.Scope) else None):
                super().statement(statement)
        elif isinstance(statement, m.Loop) and statement.kind == "thread_binding":
            super().statement(statement)
        elif isinstance(statement, m.If) and (is_masked if jumps else meets or self._needs_lockstep(inner)):
            self._barrier_before(statement.condition)
            self._branch_in_lockstep(statement.condition, statement.body, statement.otherwise)
        elif isinstance(statement, m.Loop | m.While) and meets:
            self._check_repeatable(getattr(statement, "condition", True))
            self._barrier()
            self._loop_in_lockstep(statement)
        else:
            self._barrier_before(statement)
            with self.where(self.active), self._mode():
                super().statement(statement)

    def _awaits_all(self, sync: m.Call) -> bool:
        return m.static(sync.arguments["arrive_count"]) in (None, self.thread_count)

    def _needs_lockstep(self, statements: Sequence[m.Statement]) -> bool:
        return any(self._divergence.is_collective(step) or self._is_for_the_block(step) for step in statements) or any(
            buffer.scope == "shared" for buffer in buffers_in(statements[0])
        )

    def on_loop(self, statement: m.Loop, stages: int = 1) -> None:
        if statement.kind == "thread_binding":
            self._bind_threads(statement)
        elif is_split_among_threads(statement) and not escaping_jumps(statement.body):
            with self.each(self.indices([axis.stop for axis in statement.axes])) as counters:
                self.values.update(zip((axis.var for axis in statement.axes), counters, strict=True))
                self.block(statement.body)
        else:
            super().on_loop(statement)

    def _bind_threads(self, loop: m.Loop) -> None:
        (axis,), name = loop.axes, loop.options.get("thread")
        if name not in THREAD_AXES or self._once:
            raise UnsupportedError(f"this loop cannot be bound to {name!r}", hint="bind `threadIdx.x`, `.y` or `.z`")
        along = THREAD_AXES.index(name)
        if m.static(axis.start) != 0 or m.static(axis.stop) != self._threads[along]:
            raise TileLangError(f"a loop that is bound to {name} runs from 0 to {self._threads[along]} in this block")
        self.values[axis.var] = self._thread_index(along)
        self.block(loop.body)

    def operation(self, node: m.Op) -> ir.Expr:
        """An atomic is a statement of the model, so it would be made whether or not its operand is chosen."""
        if node.op in ("if_then_else", "logical_and", "logical_or"):
            conditional = set(buffers_in(node.args[1:])) - set(buffers_in(node.args[0]))
            if conditional & self._returned:
                raise UnsupportedError(
                    "an atomic cannot stand in an operand that a condition may skip", hint="put it under an `if`"
                )
        return super().operation(node)

    def _check_repeatable(self, condition: m.Scalar) -> None:
        """Atomics and warp intrinsics are statements of the model, so a loop's test would not make them again."""
        for results, what in ((self._returned, "an atomic"), (self._exchanged, "a warp intrinsic")):
            if results.intersection(buffers_in(condition)):
                raise UnsupportedError(
                    f"{what} cannot stand in the condition of a loop", hint="keep its result in a var"
                )

    def on_while(self, statement: m.While) -> None:
        self._check_repeatable(statement.condition)
        if self._in_lockstep and isinstance(statement.condition, m.Expr):
            # As a statement of the body, each test has the threads meet before it reads shared memory.
            leave = m.Jump("break", location=statement.location)
            test = m.If(m.apply("logical_not", statement.condition), (leave,), location=statement.location)
            statement = replace(statement, condition=True, body=(test, *statement.body))
        super().on_while(statement)

    def on_jump(self, statement: m.Jump) -> None:
        if statement.kind == "return":
            raise UnsupportedError("a GPU kernel cannot `return` early", hint="use `T.thread_return()`")
        super().on_jump(statement)


def _is_sync(statement: m.Statement) -> bool:
    return isinstance(statement, m.Call) and statement.name == "sync_threads"


def _is_atomic_on_one_element(statement: m.Statement) -> bool:
    if not isinstance(statement, m.Call) or statement.instruction is not ATOMIC:
        return False
    return not window(statement.arguments["dst"]).axes


def _coordinates(number: ir.Expr, extents: Sequence[ir.Expr]) -> list[ir.Expr]:
    """Split a number into one index for each axis. The first axis runs fastest."""
    found = []
    for axis, extent in enumerate(extents):
        is_last = all(later == ir.ONE for later in extents[axis + 1 :]) and extent != ir.ONE
        found.append(number if is_last else number % extent)
        number = number // extent
    return found
