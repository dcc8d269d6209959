"""Counts the arithmetic that an original asks for, so that what a port does beyond it never passes for necessary.

The unit is one element of a vector instruction such as an addition. Conversions between the chip's own dtypes, copies
and the arithmetic of indices count as nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from npu_tilelang_migrate import model as m
from npu_tilelang_migrate.dialects.gpu.structure import thread_extents

Sizes = Callable[[m.Scalar], int | None]

_CONVERSION = 20
_INSTRUCTIONS = {"div": 2, "rsqrt": 2, "pow": 4, "sigmoid": 5, "tanh": 8, "erf": 15, "sin": 20, "cos": 20}
"""The functions that take the chip the time of several instructions. So does a conversion of fp8 or fp4."""
_MOVES = ("copy", "fill", "clear")


class _Unknown(Exception):
    """Only a run would show how often a loop repeats."""


def operations_of(kernel: m.Kernel, size: Sizes) -> int | None:
    """Of two branches the costlier counts. None if the count of a loop is not known."""
    try:
        return sum(_Counter(launch, size).total() for launch in kernel.launches)
    except _Unknown:
        return None


class _Counter:
    def __init__(self, launch: m.Launch, size: Sizes) -> None:
        self._launch, self._size = launch, size

    def total(self) -> int:
        launch = self._launch
        has_threads = any(var.role is m.Role.THREAD for var in m.find(launch.body, m.Var))
        threads = self._product(*thread_extents(launch)) if has_threads else 1
        return self._product(*launch.grid) * self._block(launch.body, threads)

    def _product(self, *sizes: m.Scalar) -> int:
        known = [size for size in map(self._size, sizes) if size is not None]
        if len(known) < len(sizes):
            raise _Unknown
        return math.prod(max(size, 0) for size in known)

    def _block(self, block: m.Block, threads: int) -> int:
        return sum(self._statement(statement, threads) for statement in block)

    def _statement(self, statement: m.Statement, threads: int) -> int:
        """Each of `threads` runs it, but for a `T.Parallel` or an instruction on tiles, which they share."""
        match statement:
            case m.Loop(kind, axes, body):
                turns = (m.apply("ceildiv", m.buffers.difference(axis.stop, axis.start), axis.step) for axis in axes)
                return self._product(*turns) * self._block(
                    body, 1 if kind in ("Parallel", "thread_binding") else threads
                )
            case m.While():
                raise _Unknown
            case m.If(condition, body, otherwise):
                return threads * _cost(condition) + max(self._block(arm, threads) for arm in (body, otherwise))
            case m.Store(target, value):
                return threads * (_cost(value) + _conversion(m.dtype_of(value), target.dtype))
            case m.Let(_, value):
                return threads * _cost(value)
            case m.Call():
                return self._instruction(statement, threads)
        return self._block(m.inside(statement), threads)

    def _instruction(self, call: m.Call, threads: int) -> int:
        tiles = [one for one in call.arguments.values() if isinstance(one, m.Buffer | m.Slice)]
        if not tiles:
            return threads * sum(_cost(one) for one in call.arguments.values() if isinstance(one, m.Expr))
        if "gemm" in call.name:
            return 0
        each = _conversion(tiles[0].dtype, tiles[-1].dtype) if call.name in _MOVES else 1
        on_chip = [tile for tile in tiles if tile.buffer.scope != "global"] or tiles
        return each and each * max(self._product(*tile.shape) for tile in on_chip)


def _cost(value: m.Scalar) -> int:
    if not isinstance(value, m.Op) or not (m.contains(value, m.Load) or m.contains(value, m.Var)):
        return 0
    own = _conversion(m.dtype_of(value.args[0]), value.dtype) if value.op == "cast" else _INSTRUCTIONS.get(value.op, 1)
    return (own if _is_data(value) else 0) + sum(map(_cost, value.args))


def _is_data(value: m.Scalar) -> bool:
    if isinstance(value, m.Op):
        return value.dtype.is_float or any(map(_is_data, value.args))
    return isinstance(value, m.Load) or (isinstance(value, m.Var) and value.value is not None and _is_data(value.value))


def _conversion(source: m.DType, target: m.DType) -> int:
    return _CONVERSION if source != target and (source.is_minifloat or target.is_minifloat) else 0
