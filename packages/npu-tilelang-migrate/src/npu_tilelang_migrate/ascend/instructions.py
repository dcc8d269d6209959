"""Instructions that only TileLang has. They reach the core's table through the hook `npu_instructions`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from npu_core.ir import DType
from npu_core.ops import Access, Footprint, Instruction, Native, Option, Port, Spread, on

_HEADER = Path(__file__).with_name("tilelang.h")
_DST = Port("dst", Access.WRITE)


def _cumsum(src: Any, axis: int, reverse: bool = False) -> Any:
    lines = list((src.flip(axis) if reverse else src).clone().unbind(axis))
    for position in range(1, len(lines)):
        lines[position] += lines[position - 1]
    sums = lines[0]._base
    return sums.flip(axis) if reverse else sums


def _bits(name: str, doc: str, dst: DType, src: DType) -> Instruction:
    ports = Port("dst", Access.WRITE, Footprint.OWN, dst), Port("src", footprint=Footprint.OWN, dtype=src)
    return Instruction(
        name, doc, ports, spread=Spread.ALL, meaning=Native(f"npu::tilelang::{name}($dst, $src)"), header=_HEADER
    )


INSTRUCTIONS = (
    Instruction(
        "cumsum",
        "The running sum along `axis`, from its end with `reverse`. Each sum is rounded to the dtype.",
        (_DST, Port("src")),
        dtypes=on({DType.F16, DType.BF16, DType.F32, DType.I16, DType.I32, DType.I64}),
        options={"axis": Option(None, (0, 1)), "reverse": Option(False, (False, True))},
        meaning=Native("npu::tilelang::cumsum<$T>($dst, $src, $axis, $reverse)"),
        header=_HEADER,
        reference=_cumsum,
    ),
    Instruction(
        "take",
        "`dst[i, j] = src[i, index[i, j]]`. A `src` of one row serves all rows. An index outside it is a fault.",
        (_DST, Port("src", footprint=Footprint.OWN), Port("index", dtype=DType.I32)),
        spread=Spread.NONE,
        meaning=Native("npu::tilelang::take<$T>(core, $site, $dst, $src, $index)"),
        header=_HEADER,
    ),
    _bits("pack_bits", "Pack a row of bools into bytes, the first into the lowest bit.", DType.U8, DType.BOOL),
    _bits("unpack_bits", "The reverse of `pack_bits`.", DType.BOOL, DType.U8),
)
