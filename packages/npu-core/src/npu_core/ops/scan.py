"""The running sum along one axis of a tile."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from npu_core.ir import DType
from npu_core.ops.declaration import AXIS, Access, Instruction, Native, Port, Spread
from npu_core.ops.dtype_sets import on

_NATIVE = Path(__file__).with_name("native")


def _cumsum(src: Any, axis: int) -> Any:
    sums = src.clone()
    for position in range(1, src.shape[axis]):
        sums.select(axis, position).add_(sums.select(axis, position - 1))
    return sums


INSTRUCTIONS = (
    Instruction(
        "cumsum",
        "The running sum along `axis`. Each sum is rounded to the dtype.",
        (Port("dst", Access.WRITE), Port("src")),
        dtypes=on({DType.F16, DType.BF16, DType.F32, DType.I16, DType.I32, DType.I64}),
        options={"axis": AXIS},
        spread=Spread.SCAN,
        meaning=Native("npu::cumsum<$T>($dst, $src, $axis)"),
        header=_NATIVE / "scan.h",
        reference=_cumsum,
        spelling={"ascend": "npu::running_sum<$axis>($dst, $src)"},
        spelling_headers={"ascend": _NATIVE / "npu_scan.h"},
    ),
)
