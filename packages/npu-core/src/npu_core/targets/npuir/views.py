"""Facts about the 2-D views of a logical kernel."""

from __future__ import annotations

from dataclasses import replace

from npu_core import ir


def view_of(operand: ir.Operand | None) -> ir.View:
    view = ir.window_of(operand)
    assert isinstance(view, ir.View), "a logical kernel has no tiles"
    return view


def spanned(view: ir.View) -> tuple[int | None, int | None]:
    """The axes of a buffer along which a view's rows and columns run. None where there is one element at most."""
    rows, cols = (
        None if dim.axis is None or dim.size == ir.ONE or view.base.shape[dim.axis] == 1 else dim.axis
        for dim in view.dims
    )
    return rows, cols


def is_turned(view: ir.View) -> bool:
    """Whether a view sees a matrix of a buffer with its axes swapped."""
    rows, cols = spanned(view)
    return isinstance(view.base, ir.Buffer) and rows is not None and cols is not None and rows > cols


def capacity(view: ir.View) -> tuple[int, ...]:
    """The greatest shape of a view of a buffer."""
    base = view.base
    assert isinstance(base, ir.Buffer)
    return tuple(
        1 if axis is None else ir.static(size) or base.shape[axis]
        for axis, size in zip(spanned(view), view.shape, strict=True)
    )


def shifted(view: ir.View, row: ir.Expr, col: ir.Expr) -> ir.View:
    """The view that starts at an element of another."""
    offsets = [ir.cast(offset, ir.INDEX) for offset in view.offsets]
    for dim, count in zip(view.dims, (row, col), strict=True):
        if dim.axis is not None:
            offsets[dim.axis] += ir.cast(count, ir.INDEX) * ir.cast(dim.step, ir.INDEX)
    return replace(view, offsets=tuple(offsets))
