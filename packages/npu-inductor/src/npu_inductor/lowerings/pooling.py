"""Max pooling. Inductor's own lowering needs an argmax reduction, and may point into the padding."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._inductor import inductor_prims, ir, lowering
from torch._inductor.virtualized import ops

from npu_inductor.lowerings.table import Value, lowers

_MOST_UNROLLED = 9
"""Larger windows are reductions. Unrolled, their loads would take too much of UB."""

Index = Sequence[sympy.Expr]


@lowers(inductor_prims._low_memory_max_pool_with_offsets)
def _max_pool(x: Value, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool = False) -> Value:
    """The maximum of each window and, counting through it, the place of the first maximum or of the last NaN."""
    rank, dtype = len(window), x.get_dtype()
    window, stride, padding, dilation, _ = lowering.max_pool_checks(
        x, window, stride, padding, dilation, rank, assert_fallback=False
    )
    x.realize_hint()
    loader, extents = x.make_loader(), x.get_size()[-rank:]
    pooled, overhangs = zip(
        *(
            lowering.pooling_size(extent, at, window, stride, padding, ceil_mode, dilation=dilation)
            for at, extent in enumerate(extents)
        ),
        strict=True,
    )
    size, count = [*x.get_size()[:-rank], *pooled], math.prod(window)
    lowest = -math.inf if dtype.is_floating_point else False if dtype is torch.bool else torch.iinfo(dtype).min

    def integer(value: Any) -> Any:
        return ops.index_expr(sympy.sympify(value), torch.int32)

    def element(index: Index, offset: Index) -> tuple[Any, Any]:
        """A value of the window, and whether it lies inside the input."""
        place = [index[at - rank] * stride[at] + offset[at] * dilation[at] - padding[at] for at in range(rank)]
        inside = ops.constant(True, torch.bool)
        if not (any(padding) or any(overhangs)):
            return loader([*index[:-rank], *place]), inside
        for position, extent in zip(place, extents, strict=True):
            inside = ops.and_(inside, lowering.range_mask(position, extent, sympy.S.Zero))
        return ops.masked(inside, lambda: loader([*index[:-rank], *place]), lowest), inside

    def over_window(kind: str, dtype: torch.dtype, term: Callable[[Index, Index], Any]) -> Value:
        device, combine = x.get_device(), ir.REDUCTION_COMBINE_FN[kind]
        if count > _MOST_UNROLLED:
            result = ir.Reduction.create(device, dtype, dtype, term, size, window, kind)  # type: ignore[arg-type]
            result.realize()
            return result

        def unrolled(index: Index) -> Any:
            return functools.reduce(combine, (term(index, at) for at in itertools.product(*map(range, window))))

        return ir.Pointwise.create(device=device, dtype=dtype, inner_fn=unrolled, ranges=size)

    maximum = over_window("max", dtype, lambda index, offset: element(index, offset)[0])
    maxima = maximum.make_loader()

    def rank_of(index: Index, offset: Index) -> Any:
        """NaNs count down from -1, so that the least rank is the wanted place."""
        value, inside = element(index, offset)
        place = functools.reduce(lambda total, at: total * window[at] + offset[at], range(rank), 0)
        is_maximum = ops.eq(ops.to_dtype(value, dtype), ops.to_dtype(maxima(index), dtype))
        found = ops.where(ops.and_(inside, is_maximum), integer(place), integer(count))
        return ops.where(ops.isnan(value), integer(-1 - place), found) if dtype.is_floating_point else found

    ranks = over_window("min", torch.int32, rank_of)
    places = lowering.make_pointwise(lambda rank: ops.maximum(rank, ops.sub(integer(-1), rank)))(ranks)
    return maximum, lowering.to_dtype(places, torch.int8)
