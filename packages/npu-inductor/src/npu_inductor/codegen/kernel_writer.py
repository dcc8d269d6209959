"""What surrounds the regions of a kernel: parameters, host tiling, and loops over tiles."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import sympy

from npu_core import ir
from npu_core.chips import Chip
from npu_inductor.ascir.graph import Axis, Graph
from npu_inductor.ascir.indexing import evaluate
from npu_inductor.codegen.tiling import LANES, LEAST_TILE_ELEMENTS, Tiling


@dataclass(frozen=True)
class AxisSpan:
    """The part of an axis that a tile holds."""

    start: ir.Expr
    extent: ir.Expr
    capacity: int


POINT = AxisSpan(ir.ZERO, ir.ONE, 1)

TileSpans: TypeAlias = Mapping[Axis, AxisSpan]


class KernelWriter:
    """Holds a kernel's builder and parameters, and the tiling of the body that is being written."""

    tiling: Tiling
    steps: dict[Axis, ir.Expr]
    """How far a tile reaches along each axis at a launch, which is at most its capacity."""

    def __init__(self, graph: Graph, chip: Chip) -> None:
        self.graph, self.chip = graph, chip
        self.builder = b = ir.Builder(location=graph.stores[-1].location)
        pointers = {operand: b.pointer(operand.name, operand.dtype) for operand in graph.operands}
        self.scalars = {scalar.symbol: b.scalar(str(scalar.symbol), scalar.dtype) for scalar in graph.scalars}
        self.sizes = {axis: b.on_host(f"{axis.symbol}_size", self.integer(axis.size)) for axis in graph.axes}
        self.tensors = {
            operand: ir.Tensor.dense(
                pointer, [b.on_host(f"{operand.name}_size", ir.maximum(self.integer(operand.extent), 0))]
            )
            for operand, pointer in pointers.items()
        }
        self._is_chosen = ir.as_expr(True)

    def write_bodies(self, tilings: Sequence[Tiling], write_body: Callable[[], ir.Expr]) -> ir.Expr:
        """Write a body for each tiling, and return the block_dim. A launch takes the first tiling that suits it."""
        b, key = self.builder, ir.as_expr(len(tilings) - 1)
        for number, tiling in reversed(list(enumerate(tilings[:-1]))):
            assert tiling.holds is not None, "only the last tiling serves every size"
            tiles = ir.ceil_div(self.sizes[tiling.holds], tiling.step(tiling.holds))
            key = ir.select(ir.apply("eq", tiles, 1), number, key)
        key = b.on_host("tiling_key", key)
        bodies = []
        for number, tiling in enumerate(tilings):
            self._is_chosen = ir.apply("eq", key, number)
            self._use(tiling)
            with b.block() as body:
                bodies.append((self._is_chosen, write_body(), body))
        _, block_dim, last = bodies.pop()
        chain = tuple(last)
        for is_chosen, blocks, body in reversed(bodies):
            block_dim = ir.select(is_chosen, blocks, block_dim)
            chain = ir.branch(is_chosen, tuple(body), chain, b.location)
        b.body += chain
        return b.on_host("blocks", block_dim)

    def _use(self, tiling: Tiling) -> None:
        self.tiling, self.steps = tiling, {axis: ir.const(tiling.step(axis)) for axis in self.graph.axes}
        if all(axis.is_static for axis in tiling.spread):
            return
        for axis in tiling.plane.axes:
            # Whole rows move in the longest transfers, and a whole reduced axis needs no running totals.
            stays_whole = tiling.covers(axis) and (axis.reduced or axis == tiling.plane.col or axis == tiling.holds)
            if axis in tiling.spread and not stays_whole and tiling.step(axis) > 1:
                self.steps[axis] = self._step_at_launch(axis)

    def _step_at_launch(self, axis: Axis) -> ir.Expr:
        """What `shrink_for_all_cores` does for static sizes: an even step that gives each vector core a tile."""
        tiling, host, one = self.tiling, self.builder.on_host, ir.as_expr(1)
        size, multiple = ir.maximum(self.sizes[axis], 1), LANES if axis == tiling.plane.col else 1
        others = math.prod((self.tiles(other) for other in tiling.spread if other != axis), start=one)
        wanted = ir.ceil_div(self.chip.vector_cores, ir.maximum(others, 1))
        extents = (ir.minimum(self.sizes[other], self.steps[other]) for other in tiling.plane.axes if other != axis)
        least = ir.const(LEAST_TILE_ELEMENTS) // ir.maximum(math.prod(extents, start=one), 1)
        limit = ir.maximum(ir.maximum(size // wanted, least) // multiple, 1) * multiple
        tiles = ir.ceil_div(size, ir.minimum(limit, tiling.step(axis)))
        even = ir.ceil_div(size, tiles * multiple) * multiple
        return host(f"{axis.symbol}_step", ir.minimum(ir.maximum(even, multiple), tiling.step(axis)))

    def tiles(self, axis: Axis) -> ir.Expr:
        """The number of tiles along an axis."""
        return ir.ONE if axis == self.tiling.holds else ir.ceil_div(self.sizes[axis], self.steps[axis])

    def workspace(self, name: str, dtype: ir.DType, shape: Sequence[ir.ExprLike]) -> ir.Tensor:
        """Scratch memory in GM, which takes no room at a launch that runs another body."""
        count = ir.select(self._is_chosen, math.prod(shape, start=ir.as_expr(1)), 0)
        return ir.Tensor.dense(self.builder.workspace(name, dtype, self.builder.on_host(f"{name}_size", count)), shape)

    def integer(self, expr: sympy.Expr, axes: Mapping[sympy.Symbol, ir.Expr] | None = None) -> ir.Expr:
        """An expression of the sizes and of `axes`."""
        symbols = {**self.scalars, **(axes or {})}
        return evaluate(expr, lambda part: ir.const(int(part)) if part.is_Integer else symbols.get(part), ir.apply)

    def let(self, name: str, value: ir.Expr) -> ir.Expr:
        return value if isinstance(value, ir.Var) else self.builder.let(name, value)

    @contextlib.contextmanager
    def when(self, condition: ir.Expr) -> Iterator[None]:
        """A branch, unless the condition is known to hold."""
        with contextlib.nullcontext() if ir.static(condition) else self.builder.when(condition):
            yield

    @contextlib.contextmanager
    def share(self, name: str, count: ir.Expr, part: ir.Expr, parts: ir.Expr, stages: int) -> Iterator[ir.Expr]:
        """Loop over one of `parts` even, contiguous runs of `count` items."""
        part = ir.ZERO if parts == ir.ONE else part
        if count == parts:
            yield part
            return
        with self.builder.loop(name, part * count // parts, (part + 1) * count // parts, stages=stages) as number:
            yield number


class Grid:
    """The tiles that cover some of the axes, numbered with the last axis fastest."""

    def __init__(self, writer: KernelWriter, name: str, axes: Sequence[Axis]) -> None:
        self._writer = writer
        host = writer.builder.on_host
        self._counts = {axis: host(f"{axis.symbol}_tiles", writer.tiles(axis)) for axis in axes}
        self.count = host(name, self.along(axes))

    def along(self, axes: Sequence[Axis]) -> ir.Expr:
        return math.prod((self._counts[axis] for axis in axes), start=ir.as_expr(1))

    def tile(self, number: ir.Expr) -> TileSpans:
        writer = self._writer
        moving = [axis for axis, count in self._counts.items() if count != ir.ONE]
        spans = {}
        for axis in reversed(self._counts):
            step, capacity, size = writer.steps[axis], writer.tiling.step(axis), writer.sizes[axis]
            if axis not in moving:
                spans[axis] = AxisSpan(ir.ZERO, size, capacity)
                continue
            position = number if axis == moving[0] else number % self._counts[axis]
            start = writer.let(f"{axis.symbol}_start", position * step)
            is_full = ir.static(size % step) == 0
            extent = step if is_full else writer.let(f"{axis.symbol}_extent", ir.minimum(step, size - start))
            spans[axis] = AxisSpan(start, extent, capacity)
            number = number // self._counts[axis]
        return spans
