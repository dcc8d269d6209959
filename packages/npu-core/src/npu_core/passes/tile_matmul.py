"""Takes the factors of a `matmul` to L0A and L0B, from GM, UB or L1.

The depth is cut twice: into panels that go from GM to L1, and into slices of those that go on to L0. Each element is
still summed in ascending order, so the cuts change no bit.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from npu_core import ir, ops
from npu_core.analysis.tiling import even_step
from npu_core.chips import FRACTAL_ROWS, Chip, Space
from npu_core.errors import InvalidKernelError
from npu_core.ops.cube import is_staged_by_pass

_PANEL_BYTES = 512
"""Of the depth, in one load into L1. Shorter runs of GM waste the DMA's bandwidth."""
_STAGES = 2


def tile_matmuls(kernel: ir.Kernel, chip: Chip) -> ir.Kernel:
    if not any(map(is_staged_by_pass, ir.calls(kernel.body))):
        return kernel
    if ir.SUBBLOCK_IDX in ir.find(kernel.body, ir.Builtin):
        _refuse_factors_in_ub(kernel)
    builder = ir.Builder(ir.Names.beside(kernel))

    def visit(block: ir.Block) -> ir.Block:
        with builder.block() as body:
            for statement in block:
                builder.location = statement.location
                match statement:
                    case ir.Call() if is_staged_by_pass(statement):
                        _tile(builder, chip, statement, ir.as_expr(statement != _adding(statement)))
                    # The two arms differ only in whether the sum starts anew, so they share their transfers.
                    case ir.If(is_first, (ir.Call() as call,), (other,)) if is_staged_by_pass(call) and (
                        other == _adding(call)
                    ):
                        _tile(builder, chip, call, builder.let("is_first", is_first))
                    case _:
                        body.append(ir.map_blocks(statement, visit))
        return tuple(body)

    return replace(kernel, body=visit(kernel.body))


def _refuse_factors_in_ub(kernel: ir.Kernel) -> None:
    for call in filter(is_staged_by_pass, ir.calls(kernel.body)):
        for view in (view for view in ir.find(call, ir.View) if view.space is Space.UB):
            raise InvalidKernelError(
                f"both vector cores work here, and each has its own `{view.name}`, so it cannot be a factor",
                hint="let each store its part in a buffer in GM, and use that as the factor",
                location=call.location,
                kind="WRONG_SPACE",
            )


def _adding(call: ir.Call) -> ir.Call:
    """The same product, added to what its destination holds."""
    return replace(call, operands=(*call.operands[:3], call.operands[0]))


def _tile(builder: ir.Builder, chip: Chip, call: ir.Call, is_first: ir.Expr) -> None:
    """Where `is_first` holds, the sum starts as `call` says. Elsewhere it goes on from what the destination holds."""
    total, *factors = (window for _, window in ops.bind(call).memory())
    assert isinstance(total, ir.View) and isinstance(factors[0], ir.View) and isinstance(factors[1], ir.View)
    lhs, rhs = (_out_of_ub(builder, factor) for factor in (factors[0], factors[1]))
    depth, dtype = ir.cast(lhs.shape[1], ir.INDEX), lhs.dtype
    rows, cols = (ir.round_up(size, FRACTAL_ROWS) for size in total.capacity)
    if lhs.shape[1] != rhs.shape[0]:
        with builder.when(ir.apply("ne", depth, other := ir.cast(rhs.shape[0], ir.INDEX))):
            builder.call("trap", depth, other, message="the factors of `matmul` have the depths %d and %d")
    line = max(FRACTAL_ROWS, ir.BLOCK_BYTES * 8 // dtype.bits)
    bounds = [factor.capacity[dim] for factor, dim in ((lhs, 1), (rhs, 0)) if isinstance(factor.base, ir.Buffer)]
    most = ir.static(depth) or min(bounds, default=None)
    panel, stages = most or 1, 1
    if isinstance(lhs.base, ir.Tensor) or isinstance(rhs.base, ir.Tensor):
        limit, stages = _PANEL_BYTES * 8 // dtype.bits, _STAGES
        panel = ir.round_up(even_step(most or limit, limit, line), line)
    room = chip.memory[Space.L0A] // (stages * dtype.bytes_for(ir.round_up(max(rows, cols), 2 * FRACTAL_ROWS)))
    piece = even_step(panel, max(room, line), line)
    with _cut(builder, "panel", depth, most, panel, stages) as (start, held):
        left = _in_l1(builder, lhs.shifted(1, start).with_shape(lhs.shape[0], held), (rows, panel))
        right = _in_l1(builder, rhs.shifted(0, start).with_shape(held, rhs.shape[1]), (panel, cols))
        with _cut(builder, "slice", held, panel, piece, stages) as (offset, count):
            l0a = builder.buffer(f"{lhs.name}_l0a", dtype, (rows, ir.round_up(piece, line)), Space.L0A)
            l0b = builder.buffer(f"{rhs.name}_l0b", dtype, (ir.round_up(piece, line), cols), Space.L0B)
            near = ir.View.of(l0a, sizes=(lhs.shape[0], count)), ir.View.of(l0b, sizes=(count, rhs.shape[1]))
            for view, far in zip(near, (left.shifted(1, offset), right.shifted(0, offset)), strict=True):
                builder.call("move", view, far.with_shape(*view.shape))
            step = replace(call, operands=(total, *near, *call.operands[3:]))
            starts = ir.apply("and", is_first, ir.apply("eq", start + offset, 0))
            builder.body += ir.branch(starts, (step,), (_adding(step),), call.location)


@contextlib.contextmanager
def _cut(
    builder: ir.Builder, name: str, size: ir.Expr, most: int | None, step: int, stages: int
) -> Iterator[tuple[ir.Expr, ir.Expr]]:
    """The start and the length of each part of `size`, which is at most `most`. A size of zero has one empty part."""
    if most is not None and most <= step and stages == 1:
        yield ir.ZERO, size
        return
    with builder.loop(name, 0, ir.maximum(size, 1), step, stages) as start:
        yield start, builder.let(f"{name}_depth", ir.minimum(step, size - start))


def _out_of_ub(builder: ir.Builder, factor: ir.View) -> ir.View:
    """A vector core passes its tile to the cube core through GM."""
    if factor.space is not Space.UB:
        return factor
    if factor.is_transposed:
        return _out_of_ub(builder, factor.transposed()).transposed()
    passed = builder.buffer(f"{factor.name}_passed", factor.dtype, factor.capacity, Space.GM)
    builder.call("store", view := ir.View.of(passed, sizes=factor.shape), factor)
    return view


def _in_l1(builder: ir.Builder, panel: ir.View, capacity: tuple[int, int]) -> ir.View:
    """Load a panel as it lies in GM. The move to L0 transposes it, if need be."""
    if panel.space is Space.L1:
        return panel
    if panel.is_transposed:
        return _in_l1(builder, panel.transposed(), capacity[::-1]).transposed()
    held = ir.View.of(builder.buffer(f"{panel.name}_l1", panel.dtype, capacity, Space.L1), sizes=panel.shape)
    builder.call("load", held, panel)
    return held
