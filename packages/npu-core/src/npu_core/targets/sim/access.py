"""What is known of how an instruction's elements lie in memory, and so of how a loop can reach them."""

from __future__ import annotations

from npu_core import ir, ops
from npu_core.analysis.outline import Step
from npu_core.chips import Space

_SHORT_STEPS = range(2, 9)


def is_contiguous(window: ir.Window, transposed: bool) -> bool:
    """Whether the elements of a row (or, transposed, of a column) are surely neighbours."""
    if window.dtype.bits < 8:
        return False
    if isinstance(window, ir.Tile):
        return window.type.layout is (ir.Layout.DN if transposed else ir.Layout.ND)
    if window.layout is ir.Layout.NZ:
        return False
    dim = 0 if transposed else 1
    return window.shape[dim] == ir.ONE or (isinstance(window.base, ir.Tensor) and window.is_dense(dim))


def step_along(window: ir.Window, dim: int) -> int | None:
    """The elements from one row (for 0) or column (for 1) to the next, if they are known and always the same."""
    if isinstance(window, ir.Tile):
        if window.type.layout not in (ir.Layout.ND, ir.Layout.DN):
            return None
        pitch = window.type.pitch if window.pitch is None else ir.static(window.pitch)
        return 1 if is_contiguous(window, transposed=dim == 0) else pitch
    along = window.dims[dim]
    if along.axis is None or not isinstance(window.base, ir.Tensor) or window.layout is not ir.Layout.ND:
        return None
    return ir.static(along.step * window.base.strides[along.axis])


def has_short_step(window: ir.Window, transposed: bool) -> bool:
    """Whether a vector of a GM window can be picked out of a few whole ones."""
    step = step_along(window, 0 if transposed else 1)
    return isinstance(window, ir.View) and 8 <= window.dtype.bits <= 32 and step in _SHORT_STEPS


def domain_of(step: Step) -> tuple[tuple[ir.Expr, ...], bool]:
    """A step's shape, and whether its own loop would run down the columns."""
    assert step.bound is not None
    window = step.bound.window(step.bound.instruction.domain)
    by_columns = isinstance(window, ir.Tile) and window.type.layout is ir.Layout.DN
    return window.shape, by_columns and not isinstance(step.meaning, ops.Fold)


def is_plain_copy(step: Step) -> bool:
    """Whether a step copies contiguous runs between GM and UB, or within UB."""
    if step.bound is None or not isinstance(meaning := step.meaning, ops.Copy):
        return False
    if meaning.transposed or meaning.unless(step.bound) is not None:
        return False
    transposed = domain_of(step)[1]
    return all(use.window.space in (Space.GM, Space.UB) and is_contiguous(use.window, transposed) for use in step.uses)
