"""Turns each region of threads into loops over its threads, one for each stretch between two barriers.

Control flow around a barrier moves outside those loops. Threads must agree on its conditions, which is checked
as the kernel runs: whether they do can depend on the data.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from npu_core import ir

_BITS = {16: ir.DType.U16, 32: ir.DType.U32}
_DIVERGED = "only some threads of the block would reach a barrier: they disagree on {}"


def split_threads(kernel: ir.Kernel) -> ir.Kernel:
    names = ir.Names.beside(kernel)

    body = ir.replace_statements(kernel.body, ir.Threads, lambda region: _Splitter(region, names).run())
    return replace(kernel, body=body)


def private_variables(region: ir.Threads) -> set[ir.Var]:
    """The variables of which each thread has its own."""
    return {region.var}.union(*map(ir.assigned, _per_thread_runs(region.body)))


def _is_collective(statement: ir.Statement) -> bool:
    """Whether threads run a statement together, given that they run the loop around it together."""
    if isinstance(statement, ir.If):
        return any(map(_is_collective, statement.body + statement.otherwise))
    jumps = isinstance(statement, ir.Break | ir.Continue)
    return jumps or any(isinstance(inner, ir.Barrier) for inner in ir.walk((statement,)))


def _per_thread_runs(block: ir.Block) -> Iterator[ir.Block]:
    """The runs of statements that each thread goes through alone."""
    for collective, run in itertools.groupby(block, _is_collective):
        if not collective:
            yield tuple(run)
            continue
        for statement in run:
            for inner in () if isinstance(statement, ir.Barrier) else ir.blocks_of(statement):
                yield from _per_thread_runs(inner)


class _Splitter:
    def __init__(self, region: ir.Threads, names: ir.Names) -> None:
        self._region, self._out = region, ir.Builder(names, region.location)
        self._own = private_variables(region)
        self._copies = {buffer: replace(buffer, shape=(region.count, *buffer.shape)) for buffer in region.private}
        carried = set(self._read_collectively(region.body)).union(
            *(ir.read_before_assigned(run, set()) for run in _per_thread_runs(region.body))
        )
        self._kept = {
            var: self._out.buffer(f"{var.name}_of_thread", var.dtype, (region.count,))
            for var in sorted(carried & self._own - {region.var}, key=lambda var: var.name)
        }
        """Where threads keep the variables that live from one stretch to another."""

    def run(self) -> ir.Block:
        if self._kept:
            self._each_thread(tuple(ir.Assign(var, ir.const(0, var.dtype)) for var in self._kept))
        self._block(self._region.body)
        return tuple(self._out.body)

    def _read_collectively(self, block: ir.Block) -> Iterator[ir.Var]:
        for statement in filter(_is_collective, block):
            if isinstance(statement, ir.Barrier):
                yield from ir.find(statement, ir.Var)
                continue
            yield from ir.find(ir.without_blocks(statement), ir.Var)
            for inner in ir.blocks_of(statement):
                yield from self._read_collectively(inner)

    def _block(self, block: ir.Block) -> None:
        for collective, run in itertools.groupby(block, _is_collective):
            if not collective:
                self._each_thread(tuple(run))
                continue
            for statement in run:
                self._out.location = statement.location
                self._collective(statement)

    def _nested(self, block: ir.Block) -> ir.Block:
        with self._out.block() as body:
            self._block(block)
        return tuple(body)

    def _collective(self, statement: ir.Statement) -> None:
        out = self._out
        match statement:
            case ir.Barrier(body):
                read = [var for var in dict.fromkeys(ir.find(body, ir.Var)) if var in self._own]
                message = "the whole block runs this once, but its threads disagree on `{}`"
                out.body += ir.substitute(body, {var: self._uniform(var, message.format(var.name)) for var in read})
                return
            case ir.If(condition, body, otherwise):
                condition = self._uniform(condition, _DIVERGED.format("this condition"))
                statement = ir.If(condition, self._nested(body), self._nested(otherwise), location=statement.location)
            case ir.For(var, start, stop, step, body):
                start, stop, step = (self._uniform(x, _DIVERGED.format("this loop")) for x in (start, stop, step))
                counter = out.var(var.name, var.dtype) if var in self._own else var
                body = body if counter is var else (ir.Assign(var, counter), *body)
                statement = replace(statement, var=counter, start=start, stop=stop, step=step, body=self._nested(body))
            case ir.While(condition, body):
                leave = ir.If(ir.apply("not", condition), (ir.Break(),), location=statement.location)
                statement = replace(statement, condition=ir.as_expr(True), body=self._nested((leave, *body)))
        out.body.append(statement)

    def _uniform(self, value: ir.Expr, message: str) -> ir.Expr:
        """A value that all threads must have in common."""
        if not any(node in self._own or node in self._copies for node in ir.find(value, ir.Node)):
            return value
        common, where = self._out.var("common", value.dtype), self._out.location
        ours, theirs = (ir.bitcast(x, _BITS[x.dtype.bits]) if x.dtype.is_float else x for x in (value, common))
        check = ir.If(ir.apply("ne", ours, theirs), (ir.call("trap", message=message, location=where),), location=where)
        first = ir.apply("eq", self._region.var, 0)
        self._each_thread((ir.If(first, (ir.Assign(common, value, location=where),), (check,), location=where),))
        return common

    def _each_thread(self, block: ir.Block) -> None:
        thread, count, where = self._region.var, self._region.count, block[0].location or self._out.location
        defined: set[ir.Var] = set()
        changed = ir.assigned(block)
        needed = ir.read_before_assigned(block, defined) | (changed - defined)
        kept = self._kept.items()
        body = (
            *(ir.Assign(var, ir.Element(buffer, (thread,)), location=where) for var, buffer in kept if var in needed),
            *ir.rewrite(block, self._own_copy),
            *(ir.Store(buffer, (thread,), var, location=where) for var, buffer in kept if var in changed),
        )
        self._out.body.append(ir.Parallel((ir.Axis(thread, ir.Const(count), count),), body, location=where))

    def _own_copy(self, node: ir.Node) -> ir.Node:
        thread = self._region.var
        if isinstance(node, ir.Element | ir.Store | ir.Atomic) and node.base in self._copies:
            return replace(node, base=self._copies[node.base], indices=(thread, *node.indices))
        if isinstance(node, ir.View) and node.base in self._copies:
            dims = tuple(dim if dim.axis is None else replace(dim, axis=dim.axis + 1) for dim in node.dims)
            return ir.View(self._copies[node.base], (thread, *node.offsets), dims)
        return node
