"""What surrounds the regions of a kernel: parameters, host tiling, and loops over tiles."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import sympy

from npu_core import ir
from npu_core.chips import Chip
from npu_inductor.ascir.graph import Axis, Graph
from npu_inductor.ascir.indexing import evaluate
from npu_inductor.codegen.axis_order import TILE_ELEMENTS
from npu_inductor.codegen.tiling import Tiling

_ONE_BLOCK_ELEMENTS = 2 * TILE_ELEMENTS
"""One core overlaps the transfers of two tiles, so up to here more cores cost more to start than they save."""


@dataclass(frozen=True)
class Span:
    """The part of an axis that a tile holds."""

    start: ir.Expr
    extent: ir.Expr
    capacity: int


POINT = Span(ir.ZERO, ir.ONE, 1)

Tile: TypeAlias = Mapping[Axis, Span]


class Frame:
    """A kernel that is being written."""

    def __init__(self, graph: Graph, tiling: Tiling, chip: Chip) -> None:
        self.graph, self.tiling, self.chip = graph, tiling, chip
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

    def integer(self, expr: sympy.Expr, axes: Mapping[sympy.Symbol, ir.Expr] | None = None) -> ir.Expr:
        """An expression of the sizes and of `axes`."""
        symbols = {**self.scalars, **(axes or {})}
        return evaluate(expr, lambda part: ir.const(int(part)) if part.is_Integer else symbols.get(part), ir.apply)

    def let(self, name: str, value: ir.Expr) -> ir.Expr:
        return value if isinstance(value, ir.Var) else self.builder.let(name, value)

    def useful_cores(self) -> ir.Expr:
        elements = math.prod(self.sizes.values(), start=ir.as_expr(1))
        is_small = ir.apply("le", elements, _ONE_BLOCK_ELEMENTS)
        return self.builder.on_host("cores", ir.select(is_small, 1, self.chip.vector_cores))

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

    def __init__(self, frame: Frame, name: str, axes: Sequence[Axis]) -> None:
        self._frame = frame
        host = frame.builder.on_host
        self._counts = {
            axis: host(f"{axis.symbol}_tiles", ir.ceil_div(frame.sizes[axis], frame.tiling.step(axis))) for axis in axes
        }
        self.count = host(name, math.prod(self._counts.values(), start=ir.as_expr(1)))

    def tile(self, number: ir.Expr) -> Tile:
        frame = self._frame
        moving = [axis for axis, count in self._counts.items() if count != ir.ONE]
        spans = {}
        for axis in reversed(self._counts):
            step, size = frame.tiling.step(axis), frame.sizes[axis]
            if axis not in moving:
                spans[axis] = Span(ir.ZERO, size, step)
                continue
            position = number if axis == moving[0] else number % self._counts[axis]
            start = frame.let(f"{axis.symbol}_start", position * step)
            is_full = ir.static(size % step) == 0
            extent = ir.const(step) if is_full else frame.let(f"{axis.symbol}_extent", ir.minimum(step, size - start))
            spans[axis] = Span(start, extent, step)
            number = number // self._counts[axis]
        return spans
