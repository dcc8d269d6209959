"""The instructions that say which bytes a device's form of a call may overwrite beside its operands."""

from __future__ import annotations

from npu_core.chips import Pipe, Space
from npu_core.ir import DType
from npu_core.ops.declaration import Access, Footprint, Instruction, Native, Option, Port, Spread

BORROW, RETURN = "borrow_scratch", "return_scratch"


def _marker(name: str, doc: str) -> Instruction:
    return Instruction(
        name,
        doc,
        (Port("scratch", Access.SCRATCH, Footprint.OWN, DType.U8, frozenset({Space.UB, Space.L1})),),
        pipe=lambda bound: Pipe(str(bound.attributes["pipe"])),
        options={"pipe": Option("S", ("S", "V"))},
        spread=Spread.NONE,
        meaning=Native("__builtin_memset($scratch.at(0, 0), 0xff, $scratch.cols)"),
        spelling={"ascend": ""},
    )


INSTRUCTIONS = (
    _marker(BORROW, "The next call may overwrite this row of bytes. Its spelling knows them by the tile's name."),
    _marker(RETURN, "The call before has left these bytes undefined, and `pipe` was the last to write them."),
)
