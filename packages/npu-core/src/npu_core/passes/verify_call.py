"""Checks one instruction against its declaration and the chip."""

from __future__ import annotations

from npu_core import ir, ops
from npu_core.chips import UNIT_OF_PIPE, Chip, Space
from npu_core.errors import InvalidKernelError, MemoryOverflowError, UnsupportedError
from npu_core.ops.cube import is_staged_by_pass


def check_tensor(tensor: ir.Tensor, level: ir.Level) -> None:
    if len(tensor.shape) != len(tensor.strides):
        raise InvalidKernelError(f"`{tensor.name}` has {tensor.rank} sizes but {len(tensor.strides)} strides")
    if tensor.layout is ir.Layout.ND:
        return
    if tensor.layout is not ir.Layout.NZ or level is not ir.Level.PLACED:
        raise InvalidKernelError(f"in a {level} kernel, the tensor `{tensor.name}` cannot be {tensor.layout}")
    if (block := tensor.block or 0) < 2 or block.bit_count() != 1:
        raise InvalidKernelError(
            f"the NZ tensor `{tensor.name}` needs rows, whose stride is the width of a fractal",
            hint="use a constant power of two, such as 16",
        )


def check_window(window: ir.Window, chip: Chip, level: ir.Level) -> None:
    if isinstance(window, ir.View):
        rank = window.base.rank
        if len(window.offsets) != rank or any(dim.axis not in (None, *range(rank)) for dim in window.dims):
            raise InvalidKernelError(f"this view does not match the {rank} axes of `{window.name}`")
        if level is not ir.Level.LOGICAL and len(window.dims) != 2:
            raise InvalidKernelError(f"a {level} kernel needs a 2-D view of `{window.name}`")
        if window.layout is ir.Layout.NZ:
            steps = [dim.step for dim in window.dims if dim.axis == rank - 1]
            if steps not in ([], [ir.ONE]):
                raise InvalidKernelError(f"a view of the NZ tensor `{window.name}` must take its columns one by one")
        return
    kind = window.type
    if level is not ir.Level.PLACED:
        raise InvalidKernelError(f"the tile `{window.name}` has an address, but the kernel is {level}")
    if kind.space is Space.GM or kind.rows < 1 or kind.cols < 1:
        raise InvalidKernelError(f"the tile `{window.name}` must be on the chip, with sizes of 1 or more")
    address = ir.static(window.address)
    if address is None:
        return
    if address < 0 or address % chip.alignment(kind.space):
        raise InvalidKernelError(
            f"the tile `{window.name}` is at byte {address} of {kind.space.name}",
            kind="MISALIGNED_ACCESS",
            hint=f"use a multiple of {chip.alignment(kind.space)}",
        )
    pitch = kind.pitch if window.pitch is None else ir.static(window.pitch)
    if pitch is not None and (end := address + kind.bytes_at(pitch)) > chip.memory[kind.space]:
        raise MemoryOverflowError(
            f"the tile `{window.name}` ends at byte {end} of {kind.space.name}, which has {chip.memory[kind.space]}",
            needed=end,
            available=chip.memory[kind.space],
            hint="make the tile smaller, or move it down",
            location=None,
        )


def check_call(bound: ops.Bound, chip: Chip, level: ir.Level, unit: ir.Unit | None) -> None:
    """`unit` is None for code that both kinds of core run."""
    instruction, op = bound.instruction, bound.call.op
    if instruction.meaning is None or (instruction.dtypes is not None and chip.arch not in instruction.dtypes):
        raise UnsupportedError(f"the {chip.name} has no instruction `{op}`")
    result = bound.call.result
    if instruction.has_result != (result is not None) or (result and bound.dtype not in (None, result.dtype)):
        raise InvalidKernelError(
            f"`{op}` gives {bound.dtype or 'a value'}" if instruction.has_result else f"`{op}` gives no value"
        )
    for argument in bound.arguments:
        _check_argument(argument, bound, level)
    if bound.dtype is not None and not instruction.accepts(bound.dtype, chip):
        allowed = ", ".join(str(dtype) for dtype in ir.DType if instruction.accepts(dtype, chip))
        raise UnsupportedError(f"the {chip.name} has no `{op}` of {bound.dtype}", hint=f"it has it for {allowed}")
    if level is not ir.Level.PLACED:
        _check_shapes(bound)
    if level is not ir.Level.REFERENCE:
        _check_unit(bound, unit)
    if instruction.check is not None:
        instruction.check(bound, chip)


def check_region(bound: ops.Bound, region: ir.Statement | None) -> None:
    """`region` is the vector function, or the threads of a placed kernel, that a call stands in."""
    instruction = bound.instruction
    if instruction.regions and not isinstance(region, instruction.regions):
        names = " or ".join(kind.__name__ for kind in instruction.regions)
        raise InvalidKernelError(f"`{instruction.name}` stands only in a `{names}`")
    only_scalars = instruction.ordering is ops.Ordering.NONE and not any(bound.memory())
    if region is not None and not instruction.regions and not only_scalars:
        raise InvalidKernelError(f"a `{type(region).__name__}` cannot hold `{instruction.name}`")


def _check_argument(argument: ops.Argument, bound: ops.Bound, level: ir.Level) -> None:
    port, value, window = argument.port, argument.value, argument.window
    what = f"`{port.name}` of `{bound.call.op}`"
    is_moved_later = level is ir.Level.LOGICAL and port.dtype == "main" and is_staged_by_pass(bound.call)
    if isinstance(value, ir.Register):
        if not port.register:
            raise InvalidKernelError(f"{what} cannot be a register")
    elif port.register and not (port.scalar and window is None):
        raise InvalidKernelError(f"{what} must be a register")
    elif window is None:
        if argument.access is not ops.Access.VALUE and not port.scalar:
            raise InvalidKernelError(f"{what} cannot be a scalar")
    elif argument.access is ops.Access.VALUE:
        raise InvalidKernelError(f"{what} must be a scalar")
    elif isinstance(value, ir.Broadcast) and not port.broadcast:
        raise UnsupportedError(f"{what} cannot be a row or a column", hint="`broadcast` it to a whole tile first")
    elif isinstance(window, ir.View) and window.layout is ir.Layout.NZ and not port.fractals:
        raise InvalidKernelError(f"{what} cannot be an NZ tensor", hint="lay an ND tensor over the same bytes")
    elif window.space not in port.spaces and level is not ir.Level.REFERENCE and not is_moved_later:
        allowed = " or ".join(space.name for space in Space if space in port.spaces)
        raise InvalidKernelError(f"{what} is in {window.space.name}, but must be in {allowed}", kind="WRONG_SPACE")
    wanted = bound.dtype if port.dtype == "main" else port.dtype
    if wanted is ir.DType.MASK and isinstance(value, ir.Expr):
        wanted = ir.DType.BOOL
    if not (value.dtype is wanted or wanted == "any" or (wanted == "integer" and value.dtype.is_integer)):
        raise InvalidKernelError(
            f"{what} is {value.dtype}, but must be {wanted}", kind="WRONG_DTYPE", hint="cast it first"
        )


def _check_shapes(bound: ops.Bound) -> None:
    """A view says how much it spans, so it must agree with the others. A tile is read as far as is needed."""
    given = (operand for operand in bound.call.operands if operand is not None)
    for operand, argument in zip(given, bound.arguments, strict=True):
        before, after = ir.window_of(operand), argument.window
        if before is None or after is None:
            continue
        for old, new in zip(map(ir.static, before.shape), map(ir.static, after.shape), strict=True):
            if None not in (old, new) and old != new:
                shapes = (", ".join(map(ir.to_text, window.shape)) for window in (before, after))
                raise InvalidKernelError(
                    f"`{before.name}` is [{next(shapes)}], where `{bound.call.op}` needs [{next(shapes)}]",
                    kind="WRONG_SHAPE",
                )


def _check_unit(bound: ops.Bound, unit: ir.Unit | None) -> None:
    spaces = {window.space for _, window in bound.memory()} - {Space.GM}
    if not spaces:
        return
    pipe = bound.pipe
    on_cube = UNIT_OF_PIPE.get(pipe) is ir.Unit.CUBE or Space.UB not in spaces
    needed = ir.Unit.CUBE if on_cube else ir.Unit.VECTOR
    if unit is not needed:
        raise InvalidKernelError(
            f"`{bound.call.op}` runs on the {needed} core here, but stands outside a {needed} section",
            kind="WRONG_SECTION",
            hint=f"move it into a {needed} section",
        )
