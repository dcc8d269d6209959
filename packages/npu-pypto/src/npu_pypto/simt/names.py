"""SIMT functions, which kernels know as `pl.simt.*`."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from npu_core import ir
from npu_core.chips import Space
from npu_core.ir import DType
from npu_core.tracing.emitter import Local
from npu_core.tracing.texts import keep_function
from npu_core.tracing.values import Scalar, Value, is_scalar, same
from npu_pypto.datatypes import DataType, to_ir
from npu_pypto.emitting.emitter import Emitter, OpenRegion
from npu_pypto.errors import (
    ArgumentError,
    DTypeError,
    LayoutError,
    ParserSyntaxError,
    ParserTypeError,
    SignatureError,
)
from npu_pypto.reporting import entry_point
from npu_pypto.tracing.regions import trace_region
from npu_pypto.values import scalars
from npu_pypto.values.base import StructuredValue, describe
from npu_pypto.values.control import Lowering, intrinsic
from npu_pypto.values.tensors import Tensor
from npu_pypto.values.tiles import Tile, as_tile

__all__ = [
    "block_dim",
    "block_idx",
    "function",
    "grid_dim",
    "launch",
    "linear_thread_idx",
    "thread_idx",
    "warp_size",
]

_MAX_THREADS, _WARP_SIZE = 2048, 32


@dataclass(frozen=True)
class Dim3(StructuredValue):
    """Three DT_UINT32 scalars: `x`, `y` and `z`."""

    noun = "a triple of x, y and z"
    parts: tuple[ir.Expr, ...]

    @classmethod
    def of(cls, *parts: ir.ExprLike) -> Dim3:
        return cls(tuple(ir.cast(part, DType.U32) for part in parts))

    def attribute(self, emitter: Emitter, name: str) -> Value:
        return self.parts["xyz".index(name)] if name in ("x", "y", "z") else super().attribute(emitter, name)

    def shown(self, emitter: Emitter) -> ir.Fields:
        return ir.Fields(dict(zip("xyz", self.parts, strict=True)))

    def items(self, emitter: Emitter) -> tuple[Value, ...]:
        return self.parts


@dataclass
class _Launch(OpenRegion):
    thread: ir.Var
    shape: tuple[int, ...]


def _launch_of(emitter: Emitter) -> _Launch:
    if not isinstance(emitter.region, _Launch):
        raise ParserSyntaxError(
            "this can only be used inside a SIMT function",
            hint="move it into a function that has @pl.simt.function(max_threads=...), and use pl.simt.launch",
        )
    return emitter.region


@entry_point
def function(fn: Callable[..., Any] | None = None, *, max_threads: int | None = None) -> Any:
    """Marks scalar code for threads: with `max_threads` for `pl.simt.launch`, and without for other such functions.

    It reads and writes single elements of Vec tiles and of tensors. Only the 950 runs it.
    """
    if fn is None and max_threads is None:
        raise SignatureError("pl.simt.function() requires max_threads", hint="for a helper, leave out the brackets")
    if max_threads is not None and (type(max_threads) is not int or not 1 <= max_threads <= _MAX_THREADS):
        raise SignatureError(f"`max_threads` cannot be {max_threads!r}", hint=f"use a number in [1, {_MAX_THREADS}]")

    @entry_point
    def decorate(defined: Callable[..., Any]) -> Callable[..., Any]:
        if not isinstance(defined, FunctionType):
            raise SignatureError(
                f"pl.simt.function takes a function, not {describe(defined)}", hint="put it on a `def`"
            )

        def lower(emitter: Emitter, /, *args: Value, **kwargs: Value) -> Value:
            _launch_of(emitter)
            _check_annotations(defined, args)
            return emitter.call.inline(defined, args, kwargs)

        keep_function(defined)
        vars(defined).update(max_threads=max_threads, lowering=Lowering(lower, inspect.signature(defined)))
        return defined

    return decorate if fn is None else decorate(fn)


def _check_annotations(callee: FunctionType, args: tuple[Value, ...]) -> None:
    """Scalars keep their own types, which must be of the kind that an annotation names."""
    for name, value in zip(callee.__code__.co_varnames[: callee.__code__.co_argcount], args, strict=False):
        if isinstance(wanted := callee.__annotations__.get(name), DataType) and (
            not is_scalar(value) or (isinstance(value, ir.Expr) and value.dtype.is_float != to_ir(wanted).is_float)
        ):
            raise DTypeError(f"`{name}` is annotated as {wanted!r}, but gets {describe(value)}", hint="make them agree")


def _shape(threads: Value, most: int) -> tuple[int, ...]:
    sizes = threads if isinstance(threads, tuple) else (threads,)
    shape = tuple(scalars.constant(size, "the number of threads") for size in sizes)
    if not 1 <= len(shape) <= 3 or min(shape) < 1:
        raise ArgumentError(f"`threads` cannot be {describe(threads)}", hint="give one to three positive numbers")
    if math.prod(shape) > most:
        raise ArgumentError(f"{math.prod(shape)} threads exceed the function's {most}", hint="raise its max_threads")
    return (*shape, 1, 1)[:3]


def _tiles(args: Value) -> list[Tile]:
    if not isinstance(args, tuple):
        raise ArgumentError(f"`args` must be a tuple, not {describe(args)}", hint="write args=(tile,) for a single one")
    tiles = [
        as_tile(value, "an argument", Space.UB)
        for value in args
        if not is_scalar(value) and not isinstance(value, Tensor)
    ]
    for tile in (tile for tile in tiles if tile.type.layout is not ir.Layout.ND):
        raise LayoutError(f"`{tile.name}` has the layout {tile.type.layout}", hint="threads need pl.ND")
    return tiles


@intrinsic
def launch(emitter: Emitter, callee: Callable[..., None], *, threads: int | tuple[int, ...], args: Value) -> None:
    """Run a SIMT function on `threads` threads of this vector core: a number, or up to three for x, y and z.

    `args` are scalars, tensors and Vec tiles. `auto_mutex` holds the tiles for the whole launch, on the pipe V.
    """
    most = getattr(callee, "max_threads", None)
    if not isinstance(callee, FunctionType) or most is None:
        raise ParserTypeError(
            f"{getattr(callee, '__name__', describe(callee))} is not a launchable SIMT function",
            hint="give it @pl.simt.function(max_threads=...)",
        )
    region = _Launch("a SIMT function", {}, emitter.var("thread"), _shape(threads, most))
    tiles, location = _tiles(args), emitter.builder.location

    def make(body: list[ir.Statement]) -> ir.Statement:
        return ir.Threads(region.thread, math.prod(region.shape), tuple(body), location=location)

    _check_annotations(callee, args)
    inline = functools.partial(emitter.call.inline, callee, args, {})
    shared = {slot: value for slot, value in emitter.state.items() if not isinstance(slot, Local)}
    if trace_region(emitter, region, tiles, inline, make) is not None:
        raise ParserSyntaxError("a launched SIMT function cannot return a value", hint="store it in a tile")
    if not all(same(value, emitter.state.get(slot)) for slot, value in shared.items()):
        raise ParserSyntaxError("threads cannot change a valid shape or a stride", hint="set it before the launch")


@intrinsic
def linear_thread_idx(emitter: Emitter) -> Scalar:
    """This thread's number within its launch, in which x runs fastest."""
    return ir.cast(_launch_of(emitter).thread, DType.U32)


@intrinsic
def thread_idx(emitter: Emitter) -> Dim3:
    """This thread's place within its launch: `.x`, `.y` and `.z`."""
    region = _launch_of(emitter)
    width, height, _ = region.shape
    return Dim3.of(region.thread % width, region.thread // width % height, region.thread // (width * height))


@intrinsic
def block_dim(emitter: Emitter) -> Dim3:
    """The `threads` of the launch: `.x`, `.y` and `.z`."""
    return Dim3.of(*_launch_of(emitter).shape)


@intrinsic
def block_idx(emitter: Emitter) -> Dim3:
    """`.x` is this vector core's number, as from `pl.get_block_idx`. `.y` and `.z` are 0."""
    _launch_of(emitter)
    return Dim3.of(ir.BLOCK_IDX * ir.SUBBLOCK_NUM + ir.SUBBLOCK_IDX, 0, 0)


@intrinsic
def grid_dim(emitter: Emitter) -> Dim3:
    """`.x` is the number of vector cores that run the kernel. `.y` and `.z` are 1."""
    _launch_of(emitter)
    return Dim3.of(ir.BLOCK_NUM * ir.SUBBLOCK_NUM, 1, 1)


@intrinsic
def warp_size(emitter: Emitter) -> Scalar:
    """The threads that the chip runs in step: 32."""
    _launch_of(emitter)
    return ir.const(_WARP_SIZE, DType.I32)
