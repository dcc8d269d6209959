"""Instructions that only TileLang has. They reach the core's table through the hook `npu_instructions`."""

from __future__ import annotations

from pathlib import Path

from npu_core.chips import Chip
from npu_core.errors import NoSpellingError
from npu_core.ir import DType, static
from npu_core.ops import Access, Bound, Footprint, Instruction, Native, Option, Port, Spread, on
from npu_core.ops.pto.tiles import SCRATCH_BYTES, tile_at

_HEADER = Path(__file__).with_name("tilelang.h")
_ASCEND_HEADERS = {"ascend": Path(__file__).with_name("npu_tilelang.h")}
_DST = Port("dst", Access.WRITE)


def _is_in_place(bound: Bound) -> bool:
    return bound.window("dst").name == bound.window("src").name


def _take_on_ascend(bound: Bound, chip: Chip) -> str:
    if not _is_in_place(bound):
        return "npu::take($dst, $src, $index)"
    dst = tile_at(bound, "dst")
    if dst.dtype.bytes_for(static(dst.cols) or dst.type.cols) > SCRATCH_BYTES:
        raise NoSpellingError(f"in place, a row has at most {SCRATCH_BYTES} bytes", hint="gather into another buffer")
    return "npu::take_in_place($dst, $src, $index, $tmp)"


def _sort_on_ascend(bound: Bound, chip: Chip) -> str:
    if _is_in_place(bound) and not bound.attributes["paired"]:
        raise NoSpellingError(
            "the pairs would overwrite values that it has yet to read", hint="sort into another buffer"
        )
    return "npu::sort<$paired>($dst, $src)"


INSTRUCTIONS = (
    Instruction(
        "take",
        "`dst[i, j] = src[i, index[i, j]]`. A `src` of one row serves all rows. An index outside it is a fault.",
        (_DST, Port("src", footprint=Footprint.OWN), Port("index", dtype=DType.I32)),
        spread=Spread.TAKE,
        meaning=Native("npu::tilelang::take<$T>(core, $site, $dst, $src, $index)"),
        header=_HEADER,
        spelling={"ascend": _take_on_ascend},
        spelling_headers=_ASCEND_HEADERS,
    ),
    Instruction(
        "element_index",
        "The offsets in bytes `a`, as indices of elements of `2 ** shift` bytes. One inside an element is a fault.",
        (_DST, Port("a")),
        dtypes=on({DType.I32}),
        options={"shift": Option(None, (0, 1, 2, 3))},
        meaning=Native("npu::tilelang::element_index(core, $site, $dst, $a, $shift)"),
        header=_HEADER,
        spelling={"ascend": "TSHRS($dst, $a, $shift)"},
    ),
    Instruction(
        "sort",
        "Fill the row `dst` with pairs of a value of the row `src` and its index, greatest value first. Equal values"
        " keep their order, and NaN comes first. With `paired`, `src` holds such pairs already.",
        (Port("dst", Access.WRITE, Footprint.OWN), Port("src", footprint=Footprint.OWN)),
        dtypes=on({DType.F32}),
        options={"paired": Option(False, (False, True))},
        spread=Spread.ALL,
        meaning=Native("npu::tilelang::sort(core, $site, $dst, $src, $paired)"),
        header=_HEADER,
        spelling={"ascend": _sort_on_ascend},
        spelling_headers=_ASCEND_HEADERS,
    ),
)
