"""Finds what differs between the threads of a block. All else is done once for the block."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator

from npu_core.errors import UnsupportedError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu import gemm, reductions
from npu_tilelang_migrate.dialects.gpu.atomics import ATOMIC
from npu_tilelang_migrate.dialects.gpu.pointers import addressed_tensors
from npu_tilelang_migrate.dialects.gpu.warps import is_warp_operation

_PRIVATE = ("local", "var")


def buffers_in(tree: object) -> list[m.Buffer]:
    return [buffer.storage for buffer in m.find(tree, m.Buffer)]


def written_by(statement: m.Statement) -> list[m.Buffer]:
    """The buffers that a statement writes itself."""
    if isinstance(statement, m.Store):
        return [statement.target.buffer.storage]
    return [result.buffer.storage for result in statement.operands()[1]] if isinstance(statement, m.Call) else []


def is_split_among_threads(statement: m.Statement) -> bool:
    """Whether this is a `T.Parallel` whose iterations are dealt to the threads.

    One that writes nothing but a thread's `T.alloc_local` buffers is run in full by each.
    """
    if not isinstance(statement, m.Loop) or statement.kind != "Parallel":
        return False
    written = [buffer for inner in m.walk(statement.body) for buffer in written_by(inner)]
    if not written or any(buffer.scope != "local" for buffer in written):
        return True
    return any(buffer.scope == "fragment" for buffer in buffers_in(statement.body))


def escaping_jumps(block: m.Block) -> list[m.Jump]:
    """The `break`s and `continue`s that belong to the loop around a block."""
    found = [statement for statement in block if isinstance(statement, m.Jump)]
    for statement in block:
        if isinstance(statement, m.If | m.Scope):
            found += escaping_jumps(m.inside(statement))
    return found


class Divergence:
    """`varying` has the variables and buffers of which each thread has its own value. `per_thread` has the
    statements that each thread runs for itself, and the branches and loops whose path differs between threads.
    """

    def __init__(self, launch: m.Launch) -> None:
        self.varying: set[m.Var | m.Buffer] = {var for var in m.find(launch, m.Var) if var.role is m.Role.THREAD}
        self.per_thread: set[m.Statement] = set()
        self._mentions = Counter(buffers_in(launch))
        self._mentions.subtract(made.buffer for made in m.find(launch, m.Allocate))
        self._distributed_fragments = {
            buffer for step in m.walk(launch.body) if self._distributes_fragments(step) for buffer in buffers_in(step)
        }
        self._branch: m.Statement | None = None
        """The innermost statement around the current one whose path differs between threads."""
        self._made_in: dict[m.Buffer, m.Statement | None] = {}
        size = -1
        while size < (size := len(self.varying) + len(self.per_thread)):
            self._block(launch.body, is_diverged=False, in_parallel=False)

    def varies(self, tree: object) -> bool:
        addresses = [tensor.address for tensor in addressed_tensors(tree)]
        return any(var in self.varying for var in m.find((tree, addresses), m.Var)) or not self.varying.isdisjoint(
            buffers_in(tree)
        )

    def is_collective(self, statement: m.Statement) -> bool:
        """Whether the threads of a block do a statement's work together."""
        if not isinstance(statement, m.Call):
            return is_split_among_threads(statement)
        windows = [value for value in statement.arguments.values() if isinstance(value, m.Buffer | m.Slice)]
        own = (buffer.scope in _PRIVATE or buffer in self.varying for buffer in (w.buffer.storage for w in windows))
        return bool(windows) and not any(own)

    @staticmethod
    def _distributes_fragments(statement: m.Statement) -> bool:
        """A fragment that no such statement touches is whole in every thread."""
        if isinstance(statement, m.Call):
            return statement.name in gemm.NAMES or statement.name in reductions.NAMES
        return is_split_among_threads(statement)

    def _block(self, block: m.Block, is_diverged: bool, in_parallel: bool) -> None:
        """`is_diverged` says that only some threads come here."""
        for statement in block:
            match statement:
                case m.Let(var, value) if self.varies(value):
                    self.varying.add(var)
                case m.If(condition, body, otherwise):
                    differs = self._mark(statement, self.varies(condition))
                    with self._under(statement):
                        self._block(body + otherwise, is_diverged or differs, in_parallel)
                case m.Allocate(buffer):
                    self._made_in[buffer] = self._branch
                case m.Loop() | m.While():
                    self._loop(statement, is_diverged, in_parallel)
                case m.Scope(body=body):
                    self._block(body, is_diverged, in_parallel)
                case m.Store() | m.Call():
                    self._effect(statement, is_diverged, in_parallel)

    def _mark(self, statement: m.Statement, differs: bool) -> bool:
        if differs:
            self.per_thread.add(statement)
        return differs

    def _loop(self, loop: m.Loop | m.While, is_diverged: bool, in_parallel: bool) -> None:
        axes = loop.axes if isinstance(loop, m.Loop) else ()
        if is_split_among_threads(loop) and not in_parallel:
            differs, is_diverged, in_parallel = self.varies(loop) or bool(self.private_results_of(loop)), False, True
        elif isinstance(loop, m.Loop) and loop.kind == "thread_binding":
            differs = True
        else:
            branches = (inner for inner in m.walk(loop.body) if isinstance(inner, m.If) and inner in self.per_thread)
            inside = {jump for branch in branches for jump in escaping_jumps((branch,))}
            differs = self.varies(axes or getattr(loop, "condition", ())) or not inside.isdisjoint(
                escaping_jumps(loop.body)
            )
        if self._mark(loop, differs):
            self.varying.update(axis.var for axis in axes)
        with self._under(loop):
            self._block(loop.body, is_diverged or differs, in_parallel)

    @contextlib.contextmanager
    def _under(self, statement: m.Statement) -> Iterator[None]:
        outer = self._branch
        self._branch = statement if statement in self.per_thread else outer
        yield
        self._branch = outer

    def _is_among_its_owners(self, statement: m.Statement) -> bool:
        """A fragment that is made in a branch belongs to the threads that take it, and all of those are here."""
        owned = (
            b in self._distributed_fragments and self._made_in.get(b) is self._branch for b in written_by(statement)
        )
        return isinstance(statement, m.Store) and statement.target.buffer.scope == "fragment" and all(owned)

    def private_results_of(self, loop: m.Statement) -> list[m.Buffer]:
        """The buffers in which each thread is left with what its own iterations wrote."""
        inside = Counter(buffers_in(loop))
        written = (buffer for inner in m.walk((loop,)) for buffer in written_by(inner) if buffer.scope in _PRIVATE)
        return [buffer for buffer in written if inside[buffer] < self._mentions[buffer]]

    def _effect(self, statement: m.Store | m.Call, is_diverged: bool, in_parallel: bool) -> None:
        collective = self.is_collective(statement) and not in_parallel
        is_diverged = is_diverged and not self._is_among_its_owners(statement)
        # Every thread that comes to an atomic on one element makes it.
        repeats = isinstance(statement, m.Call) and statement.instruction is ATOMIC and not in_parallel
        repeats |= is_warp_operation(statement) and bool(written_by(statement))
        if not self._mark(statement, self.varies(statement) or (not collective and (is_diverged or repeats))):
            return
        for buffer in written_by(statement):
            if buffer.scope == "fragment" and buffer in self._distributed_fragments and not (in_parallel or collective):
                raise UnsupportedError(
                    f"single threads write the fragment `{buffer}`, so the result depends on its layout on the GPU",
                    hint="write it in a `T.Parallel` loop, or make it shared or local",
                    location=statement.location,
                )
            if buffer.scope in _PRIVATE or (buffer.scope == "fragment" and buffer not in self._distributed_fragments):
                self.varying.add(buffer)
