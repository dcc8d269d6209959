"""The instructions through which threads and vector functions reach single elements."""

from __future__ import annotations

from npu_core import ir
from npu_core.chips import Arch, Space
from npu_core.ops import Access, Footprint, Instruction, Native, Port, Spread

_SPACES = frozenset({Space.GM, Space.UB})
_DTYPES = {Arch.A5: frozenset(dtype for dtype in ir.DType if not dtype.is_coded and dtype is not ir.DType.MASK)}
_REGIONS = (ir.Threads, ir.VectorFunction)

INSTRUCTIONS = (
    Instruction(
        "load_element",
        "As `getval`, on the vector pipe.",
        (Port("element", footprint=Footprint.OWN, spaces=_SPACES),),
        dtypes=_DTYPES,
        has_result=True,
        spread=Spread.ALL,
        regions=_REGIONS,
        meaning=Native("npu::get_value<$T>(core, $site, $element)"),
        spelling={
            "ascend": lambda bound, chip: "float($element)" if bound.window("element").dtype.is_float else "$element"
        },
    ),
    Instruction(
        "store_element",
        "As `setval`, on the vector pipe.",
        (Port("element", Access.WRITE, Footprint.OWN, spaces=_SPACES), Port("value", Access.VALUE)),
        dtypes=_DTYPES,
        regions=_REGIONS,
        meaning=Native("npu::set_value<$T>(core, $site, $element, $value)"),
        spelling={"ascend": "$element = $T($scalar_value)"},
    ),
)
