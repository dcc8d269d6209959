"""Finding where the greatest or the least element of each row or column is."""

from __future__ import annotations

from npu_core.chips import Chip
from npu_core.errors import InvalidKernelError
from npu_core.ops import hivm
from npu_core.ops.binding import Bound
from npu_core.ops.declaration import Access, Footprint, Instruction, Native, Option, Port, Spread
from npu_core.ops.dtype_sets import HALF_AND_SINGLE, NUMBERS, on
from npu_core.ops.pto import vector as pto


def _check(bound: Bound, chip: Chip) -> None:
    dtype = bound.window("dst").dtype
    if dtype.bits != 32:
        raise InvalidKernelError(f"`dst` of `{bound.call.op}` is {dtype}, but must be i32 or u32", kind="WRONG_DTYPE")


def _search(name: str, extreme: str) -> Instruction:
    return Instruction(
        f"reduce_{name}",
        f"The index of the {extreme} along `axis`: the first of equals, or the first NaN. An empty axis gives 0.",
        (
            Port("dst", Access.WRITE, Footprint.REDUCED, "integer"),
            Port("src"),
            Port("scratch", Access.SCRATCH, Footprint.OWN, "any", optional=True),
        ),
        dtypes=on(HALF_AND_SINGLE, (dtype for dtype in NUMBERS if dtype.bits <= 32)),
        options={"axis": Option(None, (0, 1))},
        domain="src",
        spread=Spread.REDUCE,
        meaning=Native(f"npu::find_extremes(core, $dst, $src, npu::type_of<$T>, $axis, npu::Extreme::{extreme})"),
        reference=lambda src, axis: getattr(src.double(), name)(axis, keepdim=True).int(),
        check=_check,
        spelling={"npuir": hivm.reduction(f"{name.removeprefix('arg')}_with_index_left"), "ascend": pto.search(name)},
    )


INSTRUCTIONS = (_search("argmax", "greatest"), _search("argmin", "least"))
