"""What values an integer expression can take anywhere in a kernel, and what it is a multiple of."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping

from npu_core.ir.expr import INTEGER_MEANING, Apply, Builtin, Expr, Var, static
from npu_core.ir.memory import Tile
from npu_core.ir.statements import Assign, Atomic, Block, Call, For, Kernel, Parallel, Threads
from npu_core.ir.traversal import blocks_of, variables_read

Interval = tuple[int, int]
"""The least and the greatest value."""
Spans = tuple[tuple[int, int], ...]
"""Ranges of bytes, each from its first up to but without its second."""

_MAX_VALUES = 64
_MAX_DEPTH = 48
_MAX_BLOCKS = 1 << 31
_BUILTINS = {
    "block_idx": (0, _MAX_BLOCKS),
    "block_num": (1, _MAX_BLOCKS),
    "subblock_idx": (0, 1),
    "subblock_num": (1, 2),
}


def overlap(first: Spans, second: Spans) -> bool:
    return any(begin < other_end and other_begin < end for begin, end in first for other_begin, other_end in second)


def is_multiple(value: Expr, unit: int) -> bool:
    """Whether the way in which a value is written proves it to be a multiple of `unit`."""
    return _known_factor(value) % unit == 0


def _known_factor(value: Expr) -> int:
    if (known := static(value)) is not None:
        return known
    if not isinstance(value, Apply) or value.op not in ("add", "sub", "mul", "min", "max", "select"):
        return 1
    factors = [_known_factor(arg) for arg in value.args[-2:]]
    return math.prod(factors) if value.op == "mul" else math.gcd(*factors)


class Ranges:
    """Sound bounds: a variable can hold anything that any statement gives it.

    `known` has the bounds that a front end can promise for parameters and builtins.
    """

    def __init__(self, kernel: Kernel, known: Mapping[Expr, Interval] | None = None) -> None:
        self._sources: defaultdict[Var, list[Expr | For | Interval]] = defaultdict(list)
        self._bounds: dict[Expr, Interval] = dict(known or {})
        self._values: dict[Var, frozenset[int] | None] = {}
        self._depth = 0
        for param in kernel.scalar_params:
            self._sources[param].append(param.dtype.limits)
        self._collect((*kernel.tiling, *kernel.body), set(kernel.scalar_params))

    def bounds(self, expr: Expr) -> Interval:
        limits = expr.dtype.limits
        if (known := static(expr)) is not None:
            return known, known
        if expr.dtype.is_float or self._depth > _MAX_DEPTH:
            return limits
        self._depth += 1
        lowest, highest = self._interval(expr) or limits
        self._depth -= 1
        # A result that can wrap can be anything.
        return (lowest, highest) if limits[0] <= lowest <= highest <= limits[1] else limits

    def values(self, expr: Expr) -> frozenset[int] | None:
        """Every value of an expression, or None if there are many."""
        lowest, highest = self.bounds(expr)
        if highest - lowest < 8:
            return frozenset(range(lowest, highest + 1))
        if self._depth > _MAX_DEPTH:
            return None
        self._depth += 1
        found = self._enumerate(expr)
        self._depth -= 1
        if found is None and highest - lowest < _MAX_VALUES:
            return frozenset(range(lowest, highest + 1))
        return found if found is not None and len(found) <= _MAX_VALUES else None

    def spans(self, tile: Tile) -> Spans:
        """The bytes of its memory that a tile may take up."""
        size = tile.type.bytes if tile.pitch is None else tile.type.bytes_at(max(self.bounds(tile.pitch)[1], 0))
        if (addresses := self.values(tile.address)) is not None:
            return tuple((address, address + size) for address in sorted(addresses))
        lowest, highest = self.bounds(tile.address)
        return ((lowest, highest + size),)

    def _collect(self, block: Block, defined: set[Var]) -> None:
        """`defined` has the variables that are surely assigned before the block, and is left as it was."""
        own: set[Var] = set()
        for statement in block:
            for var in variables_read(statement) - defined:
                self._sources[var].append((0, 0))
            inner: set[Var] = set()
            match statement:
                case Assign(target=var, value=value):
                    self._sources[var].append(value)
                    own |= {var} - defined
                    defined.add(var)
                case Call(result=Var() as var) | Atomic(result=Var() as var):
                    self._sources[var].append(var.dtype.limits)
                case For(var=var):
                    self._sources[var].append(statement)
                    inner.add(var)
                case Threads(var=var, count=count):
                    self._sources[var].append((0, count - 1))
                    inner.add(var)
                case Parallel(axes=axes):
                    for axis in axes:
                        self._sources[axis.var].append((0, axis.capacity - 1))
                        inner.add(axis.var)
            inner = inner - defined
            defined |= inner
            for body in blocks_of(statement):
                self._collect(body, defined)
            defined -= inner
        defined -= own

    def _interval(self, expr: Expr) -> Interval | None:
        if isinstance(expr, Builtin):
            return self._bounds.get(expr, _BUILTINS[expr.name])
        if isinstance(expr, Var):
            if expr not in self._bounds:
                self._bounds[expr] = expr.dtype.limits  # What a definition in terms of itself sees.
                parts = [self._source_bounds(source) for source in self._sources[expr]] or [(0, 0)]
                self._bounds[expr] = min(part[0] for part in parts), max(part[1] for part in parts)
            return self._bounds[expr]
        if not isinstance(expr, Apply) or any(arg.dtype.is_float for arg in expr.args):
            return None
        args = [self.bounds(arg) for arg in expr.args]
        match expr.op:
            case "cast":
                return None if expr.dtype.is_bool else args[0]
            case "select":
                return min(args[1][0], args[2][0]), max(args[1][1], args[2][1])
            case "mod" if args[1][0] > 0:
                return 0, args[1][1] - 1
            case "rem" if args[1][0] > 0:
                return (0 if args[0][0] >= 0 else 1 - args[1][1]), args[1][1] - 1
            case "and" if max(args[0][0], args[1][0]) >= 0:
                return 0, min(highest for lowest, highest in args if lowest >= 0)
            case "add" | "sub" | "mul" | "min" | "max" | "neg" | "floordiv":
                if expr.op == "floordiv" and args[1][0] <= 0:
                    return None
                corners = [INTEGER_MEANING[expr.op](*corner) for corner in itertools.product(*args)]
                return min(corners), max(corners)
        return None

    def _source_bounds(self, source: Expr | For | Interval) -> Interval:
        if isinstance(source, For):
            start, stop = self.bounds(source.start), self.bounds(source.stop)
            if self.bounds(source.step)[0] > 0:
                return start[0], max(start[0], stop[1] - 1)
            return min(start[0], stop[0]), max(start[1], stop[1])
        return self.bounds(source) if isinstance(source, Expr) else source

    def _enumerate(self, expr: Expr) -> frozenset[int] | None:
        if isinstance(expr, Var):
            if expr not in self._values:
                self._values[expr] = None
                self._values[expr] = _union([self._source_values(source) for source in self._sources[expr]])
            return self._values[expr]
        if not isinstance(expr, Apply) or not expr.dtype.is_integer:
            return None
        if expr.op == "select":
            return _union([self.values(arg) for arg in expr.args[1:]])
        if expr.op not in ("add", "sub", "mul"):
            return None
        left, right = map(self.values, expr.args)
        if left is None or right is None:
            return None
        return frozenset(expr.dtype.wrap(INTEGER_MEANING[expr.op](a, b)) for a in left for b in right)

    def _source_values(self, source: Expr | For | Interval) -> frozenset[int] | None:
        if isinstance(source, Expr):
            return self.values(source)
        lowest, highest = self._source_bounds(source)
        return frozenset(range(lowest, highest + 1)) if highest - lowest < _MAX_VALUES else None


def _union(parts: list[frozenset[int] | None]) -> frozenset[int] | None:
    known = [part for part in parts if part is not None]
    return frozenset().union(*known) if len(known) == len(parts) else None
