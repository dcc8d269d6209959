"""Printing from a kernel, checking it and stopping it. Output goes to the process's standard output."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from npu_core import ir, ops
from npu_core.chips import Space
from npu_core.errors import InvalidKernelError
from npu_core.tracing.values import Scalar, Value, is_scalar
from npu_pypto.datatypes import dt_names, from_ir
from npu_pypto.emitting.emitter import Emitter
from npu_pypto.emitting.issue import issue
from npu_pypto.errors import ArgumentError, DTypeError, FormatError, LayoutError, ShapeError
from npu_pypto.values import scalars
from npu_pypto.values.base import describe
from npu_pypto.values.control import intrinsic
from npu_pypto.values.enums import TensorLayout
from npu_pypto.values.tensors import Pointer, Tensor, as_tensor
from npu_pypto.values.tiles import Tile, check_offset

Sizes = tuple[ir.Expr, ...]

_CONVERSION = re.compile(r"%[-+ #0-9.]*(.?)")


@intrinsic
def printf(emitter: Emitter, format_str: str, *args: Value, loc: bool = False) -> None:
    """Print scalars: signed ones by `%d` or `%i`, unsigned by `%u` or `%x`, FP32 by `%f`, and pointers by `%p`.

    Flags, widths and precisions are C's. `loc=True` puts `[file:line]` first.
    """
    _print(emitter, "printf", [], format_str, args, loc=_flag(loc))


@intrinsic
def pto_assert(
    emitter: Emitter, condition: Scalar, format_str: str | None = None, *args: Value, loc: bool = False
) -> None:
    """Unless `condition` holds, print it, and then a message as `printf` would. The kernel goes on."""
    if not is_scalar(condition) or not scalars.typed(condition).dtype.is_bool:
        raise DTypeError(
            f"the condition must be a BOOL scalar, not {describe(condition)}", hint="compare it, as in `x != 0`"
        )
    call = emitter.call.node
    named = [keyword.value for keyword in call.keywords if keyword.arg in ("condition", None)]
    text = ast.unparse([*call.args, *named, call][0])  # With `functools.partial`, the call may have no arguments.
    _print(emitter, "assert", [scalars.typed(condition)], format_str or "", args, text=text, loc=_flag(loc))


@intrinsic
def trap(emitter: Emitter) -> None:
    """Stop the launch with an AIC Error at this line."""
    issue(emitter, "trap", [], message="the kernel called pl.trap()")


@intrinsic
def dump_data(
    emitter: Emitter,
    data: Value,
    offsets: Sequence[Scalar] | None = None,
    shapes: Sequence[Scalar] | None = None,
    *,
    workspace: Value = None,
    loc: bool = False,
    flag: str | None = None,
) -> None:
    """Print a tensor or the valid shape of a tile or, with `offsets` and `shapes`, a window of it.

    An Acc tile passes through `workspace`, a tensor of its dtype, and overwrites it. `flag` is a label to print.
    """
    if not isinstance(data, Tile | Tensor):
        raise ArgumentError(
            f"pl.dump_data prints tensors and tiles, not {describe(data)}", hint="print scalars with pl.printf"
        )
    if (workspace is not None) != (isinstance(data, Tile) and data.space is Space.L0C):
        raise ArgumentError(
            "an Acc tile needs a `workspace`, and nothing else takes one",
            hint="for an Acc tile, pass a tensor of its dtype that is as large as what is printed",
        )
    if not isinstance(flag, str | None):
        raise ArgumentError(f"`flag` must be text, not {describe(flag)}", hint="pass a string")
    window = _window(emitter, data, offsets, shapes)
    label = "" if flag is None else f"=== [flag] {flag} ===\n".replace("%", "%%")
    if isinstance(data, Tile):
        _dump_tile(emitter, data, window, workspace, label, _flag(loc))
    else:
        _dump_tensor(emitter, data, window, label, _flag(loc))


def _flag(loc: Value) -> bool:
    return bool(scalars.constant(loc, "`loc`"))


def _print(
    emitter: Emitter, op: str, first: list[ir.Expr], text: Value, args: Sequence[Value], /, **attributes: ir.Attribute
) -> None:
    if not isinstance(text, str):
        raise FormatError(f"the format must be a constant string, not {describe(text)}", hint="write it as a literal")
    conversions = _CONVERSION.findall(text)
    if "%" in conversions:
        raise FormatError("a format cannot hold `%%`", hint="the chip prints no percent sign: write it as a word")
    for conversion, value in zip(conversions, args, strict=False):
        if (conversion == "p") != isinstance(value, Pointer) or not (is_scalar(value) or isinstance(value, Pointer)):
            raise FormatError(
                f"`%{conversion}` cannot print {describe(value)}",
                hint="`%p` prints pointers, the others scalars, and pl.dump_data tensors and tiles",
            )
    values = [value.address if isinstance(value, Pointer) else scalars.typed(value) for value in args]
    call = ir.call(op, *first, *values, result=None, location=emitter.builder.location, format=text, **attributes)
    bound = ops.bind(call)
    try:
        if bound.instruction.check is not None:
            bound.instruction.check(bound, emitter.chip)
    except InvalidKernelError as error:
        raise FormatError(error.diagnostic.message, hint=error.diagnostic.hint) from None
    emitter.builder.body.append(call)


def _window(emitter: Emitter, data: Tile | Tensor, offsets: Value, shapes: Value) -> tuple[Sizes, Sizes] | None:
    if offsets is None and shapes is None:
        return None
    if offsets is None or shapes is None:
        raise ArgumentError("`offsets` and `shapes` go together", hint="give both, or neither to print everything")
    starts, sizes = scalars.indices(offsets, "`offsets`"), scalars.indices(shapes, "`shapes`")
    if not len(starts) == len(sizes) == len(data.shape):
        raise ShapeError(
            f"`{data.name}` has {len(data.shape)} axes, but there are {len(starts)} offsets and {len(sizes)} sizes",
            hint="give one of each for each axis",
        )
    for axis, (start, size, limit) in enumerate(zip(starts, sizes, scalars.indices(data.shape, "sizes"), strict=True)):
        check_offset(start, limit, axis, data.name)
        if isinstance(size, ir.Const) and size.value < 1:
            raise ShapeError(f"a window cannot have a size of {size.value}", hint="sizes are positive")
        # A tile's window is cut to its valid shape. That of a tensor would show the next row as part of this one.
        if isinstance(data, Tensor) and (excess := ir.static(start + size - limit) or 0) > 0:
            message = f"the window ends {excess} past the end of axis {axis} of `{data.name}`"
            emitter.defer(ShapeError(message, hint="make it smaller, or start it earlier"))
    return starts, sizes


def _dump_tile(
    emitter: Emitter, tile: Tile, window: tuple[Sizes, Sizes] | None, workspace: Value, label: str, loc: bool
) -> None:
    shown = tile.window(emitter)
    heading = f"{label}=== [TPRINT Tile{' Window' if window else ''}] {_facts(tile.dtype, tile.type.layout)}"
    heading += f", TileType: {tile.memory} ===\n  Source Shape: {list(tile.shape)}"
    values: Sizes = ()
    if window is not None:
        (row, col), sizes = window
        room = shown.rows - row, shown.cols - col
        rows, cols = (ir.maximum(ir.minimum(size, left), 0) for size, left in zip(sizes, room, strict=True))
        shown = replace(shown, row=shown.row + row, col=shown.col + col, rows=rows, cols=cols)
        heading += ", Window Offsets: [%d, %d], Requested Shape: [%d, %d]"
        values = row, col, *sizes
    if workspace is not None:
        _through_workspace(emitter, tile, shown, as_tensor(workspace, "workspace"))
    heading += ", Valid Shape: [%d, %d]"
    issue(emitter, "dump_data", [shown, *values, *shown.shape], [tile], format=heading, loc=loc)


def _through_workspace(emitter: Emitter, tile: Tile, shown: ir.Tile, workspace: Tensor) -> None:
    if workspace.dtype is not tile.dtype:
        raise DTypeError(
            f"the workspace holds {dt_names(workspace.dtype)}, but `{tile.name}` {dt_names(tile.dtype)}",
            hint="make the two agree",
        )
    if len(workspace.shape) < 2:
        workspace = replace(
            workspace, shape=(workspace.shape[0] // ir.maximum(shown.cols, 1), shown.cols), strides=(shown.cols, ir.ONE)
        )
    if any((ir.static(size - needed) or 0) < 0 for size, needed in zip(workspace.shape[-2:], shown.shape, strict=True)):
        raise ShapeError(
            "the workspace is smaller than what is printed", hint="use a larger tensor or a smaller window"
        )
    for base in workspace.bases(emitter):
        issue(emitter, "drain", [ir.View.of(base, None, shown.shape), shown], [tile])


def _dump_tensor(emitter: Emitter, tensor: Tensor, window: tuple[Sizes, Sizes] | None, label: str, loc: bool) -> None:
    if window is not None and tensor.strides[-1:] != (ir.ONE,):
        raise LayoutError(
            f"a window of `{tensor.name}` needs a last stride that is 1 at compile time", hint="print the whole tensor"
        )
    if tensor.dtype.bits < 8:
        tensor = replace(tensor, pointer=replace(tensor.pointer, dtype=ir.DType.U8))
    starts, sizes = window or ((ir.ZERO,) * len(tensor.shape), tensor.shape)
    heading = (
        f"{label}=== [TPRINT GlobalTensor] {_facts(tensor.dtype, tensor.layout.name)} ===\n  Shape: {_list(sizes)}"
    )
    values = sizes
    if window is not None:
        heading, values = f"{heading}, Window Offsets: {_list(starts)}", (*sizes, *starts)
    if len(sizes) > 2:
        issue(emitter, "printf", values, format=heading + "\n", loc=loc)
    for base in tensor.bases(emitter):
        with _batches(emitter, starts[:-2], sizes[:-2]) as batch:
            if batch:
                heading, values = f"  Batch {_list(batch)}:", batch
            laid_out = base.in_fractals(tensor.block) if tensor.layout is TensorLayout.NZ else base
            view = ir.View.of(laid_out, (*batch, *starts[-2:]), sizes[-2:])
            issue(emitter, "dump_data", [view, *values], format=heading, loc=loc and not batch)


@contextlib.contextmanager
def _batches(emitter: Emitter, starts: Sizes, sizes: Sizes) -> Iterator[Sizes]:
    with contextlib.ExitStack() as loops:
        axes = zip(starts, sizes, strict=True)
        yield tuple(loops.enter_context(emitter.builder.loop("batch", start, start + size)) for start, size in axes)


def _facts(dtype: ir.DType, layout: str) -> str:
    return f"Data Type: {dtype.torch_name or from_ir(dtype)}, Layout: {layout}"


def _list(values: Sizes) -> str:
    return f"[{', '.join(['%d'] * len(values))}]"
