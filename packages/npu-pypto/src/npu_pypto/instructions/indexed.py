"""Gathers, scatters and histograms within UB. Indices count through a table row by row."""

from __future__ import annotations

from pathlib import Path

from npu_core.chips import Arch
from npu_core.ir import DType
from npu_core.ops import Access, Footprint, Instruction, Native, Option, Port, Spread, on

_HEADER = Path(__file__).parent / "native" / "pypto_indexed.h"
_OF_WHOLE_BYTES = frozenset(dtype for dtype in DType if dtype.bits >= 8)
_TABLE = Port("table", footprint=Footprint.OWN)
_SEARCHED = frozenset({DType.I16, DType.U16, DType.I32, DType.U32, DType.F16})


INSTRUCTIONS = (
    Instruction(
        "gather_elements",
        "`dst[i, j] = table[index[i, j]]`. An index outside the table is a fault.",
        (Port("dst", Access.WRITE), _TABLE, Port("index", dtype="integer")),
        dtypes=on(_OF_WHOLE_BYTES),
        spread=Spread.GATHER,
        meaning=Native("npu::pypto::gather_elements(core, $site, $dst, $table, $index)"),
        header=_HEADER,
        reference=lambda table, index: table.flatten()[index.long()],
    ),
    Instruction(
        "gather_blocks",
        "Each 32-byte block of `dst` becomes the one at a byte offset of the table. An offset that leaves the table,"
        " or is no multiple of 32, is a fault.",
        (Port("dst", Access.WRITE), _TABLE, Port("offsets", footprint=Footprint.OWN, dtype="integer")),
        dtypes=on(dtype for dtype in _OF_WHOLE_BYTES if dtype.bits <= 32),
        spread=Spread.GATHER,
        meaning=Native("npu::pypto::gather_blocks(core, $site, $dst, $table, $offsets)"),
        header=_HEADER,
    ),
    Instruction(
        "gather_columns",
        "`dst = src[:, first::step]`, bit for bit.",
        (Port("dst", Access.WRITE), Port("src", footprint=Footprint.OWN, dtype="any")),
        dtypes=on(_OF_WHOLE_BYTES),
        options={"first": Option(None, (0, 1, 2, 3)), "step": Option(None, (1, 2, 4))},
        spread=Spread.ROW,
        meaning=Native("npu::pypto::gather_columns($dst, $src, $first, $step)"),
        header=_HEADER,
        reference=lambda src, first, step: src[:, first::step],
    ),
    Instruction(
        "gather_matches",
        "At the start of each row of `dst`, list where that row of `src` equals its key or, with `greater`, exceeds it."
        " Integers compare as unsigned. Positions count from `first`, and each row takes a multiple of 64 of them."
        " `counts` gets the bytes of each list.",
        (
            Port("dst", Access.UPDATE, Footprint.OWN, "integer"),
            Port("counts", Access.WRITE, Footprint.OWN, "integer"),
            Port("src"),
            Port("keys", footprint=Footprint.OWN, dtype="integer"),
            Port("first", Access.VALUE, dtype=DType.I32),
        ),
        dtypes={Arch.A5: _SEARCHED},
        options={"greater": Option(None, (False, True))},
        domain="src",
        spread=Spread.NONE,
        meaning=Native("npu::pypto::gather_matches<$T>(core, $site, $dst, $counts, $src, $keys, $first, $greater)"),
        header=_HEADER,
    ),
    Instruction(
        "scatter_elements",
        "Zero the table `dst`, and then set `dst[index[i, j]] = src[i, j]`. An index outside it is a fault.",
        (Port("dst", Access.WRITE, Footprint.OWN), Port("src"), Port("index", dtype="integer")),
        dtypes=on(_OF_WHOLE_BYTES),
        domain="index",
        spread=Spread.SCATTER,
        meaning=Native("npu::pypto::scatter_elements(core, $site, $dst, $src, $index)"),
        header=_HEADER,
    ),
    Instruction(
        "histogram",
        "`dst[i, b]` counts the elements of row `i` whose `highest` byte, or else lowest, is at most `b`. By the"
        " lowest, only those count whose other bytes match `prefix`: for u16 its row `i`, for u32 its three rows.",
        (
            Port("dst", Access.WRITE, Footprint.OWN, "integer"),
            Port("src"),
            Port("prefix", footprint=Footprint.OWN, dtype=DType.U8),
        ),
        dtypes={Arch.A5: frozenset({DType.U16, DType.U32})},
        options={"highest": Option(None, (False, True))},
        domain="src",
        spread=Spread.ROW,
        meaning=Native("npu::pypto::histogram($dst, $src, $prefix, $highest)"),
        header=_HEADER,
    ),
)
