"""Reductions along one axis of a tile, and searches for its greatest or least element."""

from __future__ import annotations

from npu_core.chips import Chip
from npu_core.errors import InvalidKernelError
from npu_core.ops import hivm
from npu_core.ops.binding import Bound
from npu_core.ops.declaration import AXIS, Access, Fold, Footprint, Instruction, Native, Port, Spread
from npu_core.ops.dtype_sets import A3_NUMBERS, HALF_AND_SINGLE, NUMBERS, on
from npu_core.ops.pto import vector as pto

_SOURCES = Port("src"), Port("scratch", Access.SCRATCH, Footprint.OWN, "any", optional=True)
_ORDER = (
    " Along axis 0 it goes down the rows in order. Along axis 1, element `i` goes to the partial result"
    " `i % 16`, and those are folded by halves. Narrow floats are combined in f32 and rounded once."
)


def _reduction(name: str, doc: str, combiner: str, method: str) -> Instruction:
    return Instruction(
        f"reduce_{name}",
        doc,
        (Port("dst", Access.WRITE, Footprint.REDUCED), *_SOURCES),
        dtypes=on(A3_NUMBERS, NUMBERS),
        options={"axis": AXIS},
        domain="src",
        spread=Spread.REDUCE,
        meaning=Fold(combiner),
        reference=lambda src, axis: getattr(src, method)(axis, keepdim=True).to(src.dtype),
        spelling={"npuir": hivm.reduction(name), "ascend": pto.reduction(name)},
    )


def _check_indices(bound: Bound, chip: Chip) -> None:
    dtype = bound.window("dst").dtype
    if dtype.bits != 32:
        raise InvalidKernelError(f"`dst` of `{bound.call.op}` is {dtype}, but must be i32 or u32", kind="WRONG_DTYPE")


def _search(name: str, extreme: str) -> Instruction:
    return Instruction(
        f"reduce_{name}",
        f"The index of the {extreme} along `axis`: the first of equals, or the first NaN. An empty axis gives 0.",
        (Port("dst", Access.WRITE, Footprint.REDUCED, "integer"), *_SOURCES),
        dtypes=on(HALF_AND_SINGLE, (dtype for dtype in NUMBERS if dtype.bits <= 32)),
        options={"axis": AXIS},
        domain="src",
        spread=Spread.REDUCE,
        meaning=Native(f"npu::find_extremes(core, $dst, $src, npu::type_of<$T>, $axis, npu::Extreme::{extreme})"),
        reference=lambda src, axis: getattr(src.double(), name)(axis, keepdim=True).int(),
        check=_check_indices,
        spelling={"npuir": hivm.reduction(f"{name.removeprefix('arg')}_with_index_left"), "ascend": pto.search(name)},
    )


INSTRUCTIONS = (
    _reduction("sum", "The sum along `axis`." + _ORDER, "npu::Sum", "sum"),
    _reduction("prod", "The product along `axis`, in the order of `reduce_sum`.", "npu::Product", "prod"),
    _reduction("max", "The greatest along `axis`. NaN wins.", "npu::Greatest", "amax"),
    _reduction("min", "The least along `axis`. NaN wins.", "npu::Least", "amin"),
    _search("argmax", "greatest"),
    _search("argmin", "least"),
)
