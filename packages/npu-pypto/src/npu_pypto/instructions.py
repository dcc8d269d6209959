"""Instructions that only PyPTO Pro has. They reach the core's table through the hook `npu_instructions`."""

from __future__ import annotations

from npu_core.chips import Pipe, Space
from npu_core.ir import DType
from npu_core.ops import Access, Footprint, Instruction, Lanes, Native, Option, Port, Spread, on

# The simulator has no data cache, and drains L0C in one step. Device targets need these instructions all the same.
_NO_EFFECT = Native("(void)0")

INSTRUCTIONS = (
    Instruction(
        "addc",
        "`a + b + c`.",
        (Port("dst", Access.WRITE), Port("a"), Port("b"), Port("c")),
        dtypes=on({DType.F16, DType.F32, DType.I16, DType.I32}),
        meaning=Lanes("$a + $b + $c"),
        reference=lambda a, b, c: (
            (a.float() + b.float() + c.float()).to(a.dtype) if a.is_floating_point() else a + b + c
        ),
    ),
    Instruction(
        "widening_fma",
        "`a * b + c`, where the factors are f16 and the rest is f32.",
        (Port("dst", Access.WRITE), Port("a", dtype=DType.F16), Port("b", Access.VALUE, dtype=DType.F16), Port("c")),
        dtypes=on({DType.F32}),
        meaning=Lanes("$a * $b + $c"),  # A product of two f16 is exact in f32.
        reference=lambda a, b, c: a.float() * b + c,
    ),
    Instruction(
        "dcci",
        "Write back and invalidate the scalar unit's data cache, or its line `offset` elements past `at`.",
        (
            Port("at", Access.READ, Footprint.OWN, "any", frozenset({Space.GM, Space.UB})),
            Port("offset", Access.VALUE, dtype="integer"),
        ),
        pipe=Pipe.S,
        options={
            "entire": Option(True, (False, True)),
            "lines": Option("auto", ("auto", "all", "ub", "out", "atomic")),
        },
        spread=Spread.NONE,
        meaning=_NO_EFFECT,
    ),
    Instruction(
        "set_mm_layout_transform",
        "Choose whether L0C is filled and drained along N first, rather than along M.",
        (),
        pipe=Pipe.S,
        options={"enabled": Option(None, (False, True))},
        spread=Spread.NONE,
        meaning=_NO_EFFECT,
    ),
)
