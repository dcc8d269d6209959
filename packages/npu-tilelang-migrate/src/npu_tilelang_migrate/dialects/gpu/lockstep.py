"""Takes all threads of a block through code together, so that they can meet where only some of them are active."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from npu_core import ir
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.divergence import buffers_in
from npu_tilelang_migrate.dialects.gpu.memory import TRUE, MemoryLowering
from npu_tilelang_migrate.dialects.gpu.structure import thread_extents


class LockstepLowering(MemoryLowering):
    def __init__(self, kernel: m.Kernel, launch: m.Launch, guarded: bool) -> None:
        super().__init__(kernel, launch, guarded)
        self.thread_count = math.prod(m.static(extent) or 0 for extent in thread_extents(launch))
        self.thread = self.builder.var("thread")
        self._in_lockstep = False
        """Whether all threads are at this statement, so that they can meet."""
        self._once = True
        """Whether this code runs once for the block, and not for each thread."""
        self.active = TRUE
        """While they are in lockstep inside a branch, whether this thread has taken it."""
        self._exits: tuple[ir.Var, ir.Var] | None = None
        """In a loop that threads leave one by one, whether this one is still in it, and still in this iteration."""

    def _barrier(self) -> None:
        self.builder.body.append(ir.Barrier(location=self.builder.location))

    def _barrier_before(self, tree: object) -> None:
        if any(buffer.scope == "shared" for buffer in buffers_in(tree)):
            self._barrier()

    @contextlib.contextmanager
    def _mode(self, *, once: bool = False, in_lockstep: bool = False, active: ir.Expr = TRUE) -> Iterator[None]:
        outer = self._once, self._in_lockstep, self.active
        self._once, self._in_lockstep, self.active = once, in_lockstep, active
        yield
        self._once, self._in_lockstep, self.active = outer

    @contextlib.contextmanager
    def _for_the_block(self) -> Iterator[None]:
        """Code that runs once, if any thread is active."""
        builder, wanted = self.builder, self._in_any_thread(self.active)
        with builder.block() as body, self._mode(once=True), self.where(wanted):
            yield
        builder.body.append(ir.Barrier(tuple(body), location=builder.location))

    def _in_any_thread(self, condition: ir.Expr) -> ir.Expr:
        """Whether a condition holds in some thread. It can be read after the next barrier."""
        if condition == TRUE:
            return TRUE
        builder = self.builder
        flag = builder.buffer("any_active", ir.DType.BOOL, (1,))
        reset = ir.Store(flag, (ir.ZERO,), ir.as_expr(False), location=builder.location)
        builder.body.append(ir.Barrier((reset,), location=builder.location))
        builder.store(flag, (0,), TRUE, mask=condition)
        return ir.Element(flag, (ir.ZERO,))

    @contextlib.contextmanager
    def _in_first_thread(self) -> Iterator[None]:
        """The GPU gives work on one element to the first of the threads that come to it."""
        builder, at = self.builder, (ir.ZERO,)
        first = builder.buffer("first_active", ir.INDEX, (1,))
        builder.body.append(ir.Barrier((ir.Store(first, at, ir.Const(self.thread_count)),), location=builder.location))
        builder.body.append(ir.Atomic("min", first, at, self.thread, self.active, location=builder.location))
        self._barrier()
        with builder.when(ir.apply("eq", self.thread, ir.Element(first, at))):
            yield

    def _branch_in_lockstep(self, condition: m.Scalar, body: m.Block, otherwise: m.Block = ()) -> None:
        """All threads go through both arms, and those that did not take one do nothing there."""
        taken = self.builder.var("taken", ir.DType.BOOL)
        with self.where(self.active):
            self.builder.assign(taken, self.condition(condition))
        for arm, takes_it in ((body, taken), (otherwise, ir.apply("not", taken))):
            with self._mode(in_lockstep=True, active=ir.apply("and", self.active, takes_it)):
                self.block(arm)

    @contextlib.contextmanager
    def _leaving_by(self, exits: tuple[ir.Var, ir.Var] | None) -> Iterator[None]:
        outer, self._exits = self._exits, exits
        yield
        self._exits = outer

    def _loop_in_lockstep(self, loop: m.Loop | m.While) -> None:
        """All threads go round until the last is done, and those that have left do nothing."""
        builder = self.builder
        looping, iterating = (builder.var(name, ir.DType.BOOL) for name in ("looping", "iterating"))
        builder.assign(looping, self.active)
        if isinstance(loop, m.Loop):
            number, count, counters = builder.var("iteration"), builder.var("iterations"), []
            with self.where(looping):
                builder.assign(number, -1)
                builder.assign(count, 1)
                for axis in loop.axes[::-1]:
                    start, stop, step = self.indices((axis.start, axis.stop, axis.step))
                    extent = builder.let("extent", ir.maximum(-((start - stop) // step), 0))
                    counters.append((axis.var, start + number // builder.let("inner", count) % extent * step))
                    builder.assign(count, count * extent)
        with builder.block() as body:
            with self.where(looping):
                if isinstance(loop, m.Loop):
                    builder.assign(number, number + 1)
                goes_on = ir.apply("lt", number, count) if isinstance(loop, m.Loop) else self.condition(loop.condition)
                builder.assign(looping, goes_on)
            is_needed = self._in_any_thread(looping)
            self._barrier()
            with builder.when(ir.apply("not", is_needed)):
                builder.body.append(ir.Break(location=builder.location))
            builder.assign(iterating, looping)
            with self.where(looping):
                for var, value in counters if isinstance(loop, m.Loop) else ():
                    self.values[var] = builder.let(var.name or "i", value)
            with self._mode(in_lockstep=True, active=iterating), self._leaving_by((looping, iterating)):
                self.block(loop.body)
            self._barrier()
        builder.body.append(ir.While(TRUE, tuple(body), location=builder.location))
