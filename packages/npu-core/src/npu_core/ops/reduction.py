"""Reductions along one axis of a tile."""

from __future__ import annotations

from npu_core.ops import hivm
from npu_core.ops.declaration import Access, Fold, Footprint, Instruction, Option, Port, Spread
from npu_core.ops.dtype_sets import A3_NUMBERS, NUMBERS, on
from npu_core.ops.pto import vector as pto

_ORDER = (
    " Along axis 0 it goes down the rows in order. Along axis 1, element `i` goes to the partial result"
    " `i % 16`, and those are folded by halves. Narrow floats are combined in f32 and rounded once."
)


def _reduction(name: str, doc: str, combiner: str, method: str) -> Instruction:
    return Instruction(
        f"reduce_{name}",
        doc,
        (
            Port("dst", Access.WRITE, Footprint.REDUCED),
            Port("src"),
            Port("scratch", Access.SCRATCH, Footprint.OWN, "any", optional=True),
        ),
        dtypes=on(A3_NUMBERS, NUMBERS),
        options={"axis": Option(None, (0, 1))},
        domain="src",
        spread=Spread.REDUCE,
        meaning=Fold(combiner),
        reference=lambda src, axis: getattr(src, method)(axis, keepdim=True).to(src.dtype),
        spelling={"npuir": hivm.reduction(name), "ascend": pto.reduction(name)},
    )


INSTRUCTIONS = (
    _reduction("sum", "The sum along `axis`." + _ORDER, "npu::Sum", "sum"),
    _reduction("prod", "The product along `axis`, in the order of `reduce_sum`.", "npu::Product", "prod"),
    _reduction("max", "The greatest along `axis`. NaN wins.", "npu::Greatest", "amax"),
    _reduction("min", "The least along `axis`. NaN wins.", "npu::Least", "amin"),
)
