"""Writes a launch as maps: every store, copy and reduction becomes one, and every loop counts from zero."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from npu_core.errors import NpuError
from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.divergence import Divergence, is_split_among_threads
from npu_tilelang_migrate.dialects.gpu.reducers import Reducer
from npu_tilelang_migrate.dialects.gpu.structure import THREAD_AXES, ThreadIndex, thread_extents
from npu_tilelang_migrate.migrate.errors import Refusal
from npu_tilelang_migrate.migrate.read.interface import written_by
from npu_tilelang_migrate.migrate.symbolic import algebra
from npu_tilelang_migrate.migrate.symbolic.algebra import simplified
from npu_tilelang_migrate.migrate.symbolic.injectivity import undetermined
from npu_tilelang_migrate.migrate.symbolic.meta import Counter, is_python, is_static
from npu_tilelang_migrate.migrate.transform import atomics, butterflies, nodes, phases
from npu_tilelang_migrate.migrate.transform.addressing import Addressing
from npu_tilelang_migrate.migrate.transform.nodes import For, Map, MapProgram
from npu_tilelang_migrate.migrate.transform.races import REDUCER

_BARRIERS = ("sync_threads", "sync_warp")
Translate = Callable[["Elements", m.Call], None]


class Elements:
    """`translate` writes a call of an instruction."""

    def __init__(self, launch: m.Launch, translate: Translate) -> None:
        self._launch, self._translate, self._written = launch, translate, written_by(launch)
        self._divergence, self._addressing = Divergence(launch), Addressing(launch)
        self._values: dict[m.Var, m.Scalar] = {}
        self._buffers: dict[m.Buffer, m.Buffer] = {}
        self._threads = [nodes.lane(f"t{'xyz'[axis]}", size) for axis, size in enumerate(thread_extents(launch))]
        self._body: list[m.Statement] = []
        self._preamble: list[m.Statement] = []
        self._lanes: list[Any] = []
        """Those of the `T.Parallel` loops around the statement at hand."""
        self._at: m.Statement = launch
        self.issuers = [thread for thread in reversed(self._threads) if m.static(thread.extent) != 1]
        """The threads that each run the statement at hand. Under `T.Parallel`, one thread runs each turn."""
        self.program = MapProgram([], ())

    def run(self, before: Sequence[m.Statement]) -> MapProgram:
        """`before` are the statements of the host."""
        program = self.program
        self._statements([statement for statement in before if isinstance(statement, m.Let)])
        beginnings = phases.beginnings(self._launch)
        targets = (call.arguments["dst"].buffer for call in atomics.in_turns(self._launch))
        is_on_one_core = len(beginnings) > 1 or any(map(nodes.is_global, targets))
        for statements in beginnings:
            self._buffers, program.grid = {}, self._grid()
            body = phases.last_phase(self._block(statements), self._written)
            while is_on_one_core and program.grid:
                block = program.grid.pop(0)
                block.role, body = m.Role.LOOP, (For(block, body, location=self._launch.location),)
            self._body += body
        program.body = nodes.without_dead_code(nodes.normalised((*self._preamble, *self._body)))
        if any(nodes.mentions(program.body, thread) for thread in self._threads):
            program.threads = self.issuers
        return program

    def _grid(self) -> list[Counter]:
        """A new counter for each axis of the grid that has more than one block."""
        grid = []
        for position, (var, extent) in enumerate(zip(self._launch.vars, self._launch.grid, strict=True)):
            counter = Counter(var.name or f"b{'xyz'[position % 3]}", m.INT32, m.Role.BLOCK, extent=self.scalar(extent))
            self._values[var] = 0 if m.static(counter.extent) == 1 else counter
            grid += [counter] if m.static(counter.extent) != 1 else []
        return grid

    def scalar(self, value: Any) -> Any:
        """A value of the model in the terms of this program."""

        def change(node: Any) -> Any:
            if isinstance(node, ThreadIndex):
                return self._thread(node.axis, node.name)
            if isinstance(node, m.Var) and node in self._values:
                found = self._values[node]
                return found if isinstance(found, m.Expr) or node.dtype == m.INT32 else m.cast(found, node.dtype)
            return self._read(node) if isinstance(node, m.Load) else node

        return simplified(nodes.rewrite(nodes.rewrite(value, _with_source_dtype), change))

    def _thread(self, axis: int, name: str) -> m.Scalar:
        thread = self._threads[axis]
        thread.name = name or thread.name
        return 0 if m.static(thread.extent) == 1 else thread

    def thread_number(self) -> tuple[Any, m.Scalar]:
        """A thread's number in its block, and how many there are. Warps are runs of these numbers."""
        number: Any = 0
        count: Any = 1
        for axis, thread in enumerate(self._threads):
            number, count = number + self._thread(axis, "") * count, count * thread.extent
        return m.cast(simplified(number), m.INT32), simplified(count)

    def is_guarded(self, load: m.Load) -> bool:
        """Whether reading an element takes a test of its own."""
        return bool(self._addressing.edge_tests(load, is_read=True))

    def _read(self, load: m.Load) -> m.Scalar:
        if not (tests := self._addressing.edge_tests(load, is_read=True)):
            return self._element(load)
        beyond = m.cast(self.scalar(self._addressing.safe_values.get(load.buffer, 0)), load.dtype)
        return m.Op("select", (m.chained("logical_and", *tests), self._element(load), beyond), load.dtype)

    def _target(self, load: m.Load) -> tuple[m.Load, list[m.Scalar]]:
        """The element that a store writes, and the tests under which it exists."""
        load = m.Load(load.buffer, tuple(map(self.scalar, load.starts)))
        element = self._element(load)
        tests = self._addressing.edge_tests(load, is_read=False)
        return m.Load(element.buffer, tuple(map(simplified, element.starts))), tests

    def _element(self, load: m.Load) -> m.Load:
        """A view becomes its buffer, and on the chip axes of one element go."""
        load = self._addressing.in_storage(load)
        buffer, starts = load.buffer, load.starts
        if nodes.is_global(buffer):
            return load
        kept = [axis for axis, size in enumerate(buffer.shape) if m.static(size) != 1]
        if buffer not in self._buffers:
            shape = tuple(self.scalar(buffer.shape[axis]) for axis in kept)
            scope = "local" if buffer.scope == "fragment" and buffer in self._divergence.varying else buffer.scope
            scope = REDUCER if isinstance(buffer, Reducer) and scope != "local" else scope
            self._buffers[buffer] = m.Buffer(buffer.name, shape, buffer.dtype, scope, location=buffer.location)
        return m.Load(self._buffers[buffer], tuple(starts[axis] for axis in kept))

    def issuers_of(self, call: m.Call) -> list[Counter]:
        """The threads that each make a call for themselves. There are none if they share its work."""
        return [] if self._divergence.is_collective(call) else self.issuers

    def emit(self, statement: m.Statement) -> None:
        self._body.append(dataclasses.replace(statement, location=self._at.location))

    def map(self, target: m.Load, value: m.Scalar, lanes: Iterable[Any] = (), **options: Any) -> None:
        """Emit a map of values of the model. A choice at compile time becomes a branch: one arm may be unusable."""
        element, tests = self._target(target)
        options["mask"] = (*options.get("mask", ()), *tests)
        step = Map(element, self.scalar(value), tuple(filter(nodes.is_lane, lanes)), **options)
        self._body += _branched(dataclasses.replace(step, location=self._at.location))

    def lane(self, name: str, extent: m.Scalar, room: m.Scalar | None = None) -> tuple[m.Scalar, tuple[m.Scalar, ...]]:
        """A lane for an extent of the model. One that changes at run time gets a fixed bound, and a mask."""
        count = self.scalar(extent)
        if m.static(count) == 1:
            return 0, ()
        if _is_fixed(count):
            return nodes.lane(name, count), ()
        bounds = [*(count.args if isinstance(count, m.Op) and count.op == "min" else ()), room]
        bound = next((bound for bound in bounds if bound is not None and _is_fixed(bound)), None)
        if bound is None:
            raise Refusal("this extent changes at run time and has no bound", hint="bound it, as in `T.min(n, block)`")
        made = nodes.lane(name, bound)
        return made, (made < count,)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[list[m.Statement]]:
        """What is emitted inside goes into a list of its own."""
        outer, self._body, at = self._body, [], self._at
        yield self._body
        self._body, self._at = outer, at

    def _block(self, statements: Sequence[m.Statement]) -> m.Block:
        with self.collecting() as inner:
            self._statements(statements)
        return tuple(inner)

    def _statements(self, statements: Sequence[m.Statement]) -> None:
        for position, statement in enumerate(statements):
            self._at = statement
            try:
                self._statement(statement, statements[position + 1 :])
            except NpuError as error:
                raise error.at(statement.location) from None

    def _statement(self, statement: m.Statement, later: Sequence[m.Statement]) -> None:
        match statement:
            case m.Allocate(buffer):
                if buffer.scope == "var":
                    self.map(m.Load(buffer, (0,)), 0)
            case m.Let(var, value):
                self._let(var, value, later)
            case m.Store(target, value):
                self.map(target, value)
            case m.Call():
                self._translate(self, statement)
            case m.If(condition, body, otherwise):
                test = self.scalar(condition)
                arms = self._block(body), self._block(otherwise)
                if nodes.read_in(test) & nodes.written_in(arms) and (
                    len(nodes.maps(arms)) > 1 or m.contains(arms, For)
                ):
                    test = self.held("taken", algebra.truth(test))
                self.emit(m.If(algebra.truth(test), *arms))  # type: ignore[arg-type]
            case m.Loop() if self.issuers and (reduction := butterflies.as_reduction(statement)):
                self._translate(self, reduction)
            case m.Loop():
                self._check_iteration_order(statement)
                self._loop(statement, statement.axes)
            case m.While() | m.Jump():
                name = statement.kind if isinstance(statement, m.Jump) else "while"
                raise Refusal(f"npuir has no `{name}`", hint="use a `T.serial` loop with a bound, and an `if` inside")
            case _:
                raise Refusal(f"npuir has no `with {getattr(statement, 'name', '')}`", hint="take the block out of it")

    def _check_iteration_order(self, loop: m.Loop) -> None:
        """Refuses a loop whose result depends on which thread the GPU gives which turn."""
        if not self.issuers or not is_split_among_threads(loop):
            return
        if kept := self._divergence.private_results_of(loop):
            raise Refusal(
                f"each thread's `{kept[0]}` gets only the turns of `T.Parallel` that the GPU gives that thread",
                hint="allocate it inside the loop, or use a fragment or `T.alloc_reducer`",
            )
        if self._divergence.varies(loop):
            raise Refusal(
                "this `T.Parallel` uses what differs between threads, and the GPU decides which takes which turn",
                hint="work the value out from the loop's variables, or use a `T.serial` loop",
            )

    def _let(self, var: m.Var, value: m.Expr, later: Sequence[m.Statement]) -> None:
        found = self.scalar(value)
        read = nodes.read_in(found)
        is_whole = not any(part.dtype.is_float for part in m.find(found, m.Expr))
        uses = [statement for statement in later if nodes.mentions(statement, var)]
        if is_static(found) or (is_whole and not read):
            self._values[var] = found
        elif is_whole and all(nodes.is_global(buffer) and buffer not in self._written for buffer in read):
            self._values[var] = made = m.Var(var.name, var.dtype, m.Role.LET, found)
            self.emit(m.Let(made, found))
        elif _is_worth_inlining(var, found, uses) and self._is_unchanged_until_use(value, later, uses):
            self._values[var] = found
        else:
            self._values[var] = self.held(var.name, found)

    def _is_unchanged_until_use(self, value: m.Expr, later: Sequence[m.Statement], uses: Sequence[m.Statement]) -> bool:
        """Whether what a value reads is the same wherever it is used. One that is passed on may be used anywhere."""
        if uses and isinstance(uses[-1], m.Store) and not m.contains(uses, m.Let):
            before = later[: later.index(uses[-1])]
            later = later if self._has_barrier_between(value, before, uses[-1]) else before
        changed = {self._buffers.get(buffer, buffer) for buffer in written_by(later)}
        return changed.isdisjoint(nodes.read_in(self.scalar(value)))

    def _has_barrier_between(self, value: m.Expr, between: Sequence[m.Statement], store: m.Store) -> bool:
        """Whether a barrier keeps other threads from changing, by the store, what one has read for the value.

        TileLang puts one between statements that use shared memory.
        """
        target, _ = self._target(store.target)
        waits = target.buffer.scope == "shared" or any(call.name in _BARRIERS for call in m.find(between, m.Call))
        reads = [load for load in nodes.reads(self.scalar(value)) if load.buffer is target.buffer]
        if not (self.issuers and waits and reads) or target.buffer.scope in nodes.PRIVATE:
            return False
        return not all(m.same(load, target) for load in reads) or bool(undetermined(target.starts, self.issuers))

    def held(self, name: str, value: m.Scalar) -> m.Load:
        """Keep a value of this program in a buffer of its own."""
        dtype = m.dtype_of(value)
        element = m.Load(m.Buffer(name, (), m.FLOAT32 if dtype.is_float else dtype, "let"), ())
        self._body += _branched(Map(element, value, location=self._at.location))
        return element

    def _differs_by_data(self, axis: m.Axis, start: m.Scalar, stop: m.Scalar) -> bool:
        """Whether a loop's bounds are read from memory, and each lane may read other ones."""
        bounds = nodes.written_out([start, stop])
        is_private = any(load.buffer.scope in nodes.PRIVATE for load in m.find(bounds, m.Load))
        may_differ = nodes.lanes_in(bounds) or self._divergence.varies(axis) or (is_private and self._lanes)
        return m.contains(bounds, m.Load) and bool(may_differ) and not _has_widest(start, stop)

    def _to_the_longest(self, axis: m.Axis, start: Any, stop: Any, step: Any) -> tuple[Counter, list[m.Scalar]]:
        """A counter that runs until the last lane is done, and the test under which a lane is not."""
        if nodes.read_in([start, step]) & {self._buffers.get(buffer, buffer) for buffer in written_by(self._at)}:
            raise Refusal("this loop changes its own start or step", hint="keep them in variables of their own")
        first, last, stride = (stop, start, -step) if (m.static(step) or 0) < 0 else (start, stop, step)
        count = self.held("count", m.cast(m.apply("ceildiv", last - first, stride), m.INT32))
        most = m.Load(m.Buffer("most", (), m.INT32, "shared"), ())
        self._preamble.append(Map(most, 0, location=self._at.location))  # For a loop that no lane comes to.
        self.emit(Map(most, count, (*self.issuers, *self._lanes), op="max", clear=True))
        counter = Counter(axis.var.name or "k", m.INT32, m.Role.LOOP, extent=most)
        return counter, [counter < count]

    def _loop(self, loop: m.Loop, axes: Sequence[m.Axis]) -> None:
        if not axes:
            self._statements(loop.body)
            return
        axis, guards = axes[0], list[m.Scalar]()
        start, stop, step = map(self.scalar, (axis.start, axis.stop, axis.step))
        if loop.kind == "thread_binding":
            along = THREAD_AXES.index(loop.options["thread"]) if loop.options.get("thread") in THREAD_AXES else None
            if along is None or m.static(start) != 0 or not algebra.equal(stop, self._threads[along].extent):
                raise Refusal("this loop is not bound to all threads of the block", hint="use `T.Parallel`")
            self._values[axis.var] = self._thread(along, axis.var.name)
            self._loop(loop, axes[1:])
            return
        counter: m.Scalar
        if is_split_among_threads(loop) and not nodes.lanes_in(stop) and not atomics.in_turns(loop):
            counter, masks = self.lane(axis.var.name, axis.stop)
            guards += masks
        elif not is_split_among_threads(loop) and self._differs_by_data(axis, start, stop):
            counter, guards = self._to_the_longest(axis, start, stop, step)
        else:
            first, last, stride = (stop, start, -step) if (m.static(step) or 0) < 0 else (start, stop, step)
            if nodes.lanes_in([start, stop]):
                first, last = _widest(first, last)
            count = simplified(m.apply("ceildiv", last - first, stride))
            counter = Counter(axis.var.name or "k", m.INT32, m.Role.LOOP, extent=count)
            counter = 0 if m.static(count) == 1 else counter
            if nodes.lanes_in([start, stop]):
                guards.append(m.apply("lt" if stride is step else "gt", start + counter * step, stop))
        self._values[axis.var] = simplified(start + counter * step)
        outer, self._body, issuers = self._body, [], self.issuers
        self.issuers = [] if is_split_among_threads(loop) else issuers
        lanes, self._lanes = self._lanes, [*self._lanes, *filter(nodes.is_lane, [counter])]
        self._loop(loop, axes[1:])
        self._lanes = lanes
        body, self._body, self._at, self.issuers = tuple(self._body), outer, loop, issuers
        for guard in guards:
            body = (m.If(guard, body, location=loop.location),)  # type: ignore[arg-type]
        if isinstance(counter, Counter):
            stages = loop.options.get("num_stages", 0)
            self.emit(For(counter, body, 1 if m.static(stages) in (0, 1) else 2))
        else:
            self._body += body


def _with_source_dtype(node: Any) -> Any:
    """A named float is held as float32, so a bit cast of a narrower one must say which it was."""
    if not isinstance(node, m.Op) or node.op != "bitcast" or not isinstance(source := node.args[0], m.Var):
        return node
    is_narrow = source.dtype.is_float and source.dtype.bits < 32
    return m.Op("bitcast", (m.Op("cast", (source,), source.dtype),), node.dtype) if is_narrow else node


def _is_fixed(extent: m.Scalar) -> bool:
    return not m.contains(extent, m.Load) and all(var.role is m.Role.SYMBOL for var in m.find(extent, m.Var))


def _is_worth_inlining(var: m.Var, value: m.Scalar, uses: Sequence[m.Statement]) -> bool:
    if isinstance(value, m.Load) or var.dtype == m.BOOL:
        return True
    count = sum(other is var for other in m.find(uses, m.Var))
    return count <= 1 and all(isinstance(use, m.Store | m.Let) for use in uses)


def _widest(first: m.Scalar, last: m.Scalar) -> tuple[m.Scalar, m.Scalar]:
    """Bounds that span those of each lane. If they can, they are the same for all blocks too."""
    for roles in ((m.Role.THREAD, m.Role.BLOCK), (m.Role.THREAD,)):
        starts, stops = ([one for one in m.find(bound, Counter) if one.role in roles] for bound in (first, last))
        low = simplified(nodes.substituted(first, dict.fromkeys(starts, 0)))
        high = simplified(nodes.substituted(last, {one: one.extent - 1 for one in stops}))
        if algebra.at_most(low, first) and algebra.at_most(last, high) and (not stops or len(roles) == 1):
            return low, high
    raise Refusal("the count of this loop differs between threads", hint="loop to a common bound, with an `if` inside")


def _has_widest(start: m.Scalar, stop: m.Scalar) -> bool:
    """Whether only lanes in plain sight make the bounds differ, as in `T.serial(first + tx, last, 32)`."""
    hidden = [*m.find([start, stop], m.Load), *(var.value for var in m.find([start, stop], m.Var))]
    reads = nodes.written_out(hidden)
    return not nodes.lanes_in(reads) and all(buffer.scope not in nodes.PRIVATE for buffer in nodes.read_in(reads))


def _branched(step: Map) -> m.Block:
    for choice in m.find(step.value, m.Op):
        if choice.op in algebra.SELECTS and is_python(choice.args[0]) and not is_python(choice):
            arms = [nodes.replaced(step, choice, m.cast(arm, choice.dtype)) for arm in choice.args[1:]]
            return (m.If(choice.args[0], *map(_branched, arms), location=step.location),)  # type: ignore[arg-type]
    return (step,)
