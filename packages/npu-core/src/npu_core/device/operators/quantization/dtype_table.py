"""Tables of the dtypes that go together in one call."""

from __future__ import annotations

import torch
from torch import Tensor

from npu_core.chips import current_chip
from npu_core.device.operators.checks import Refusal, refusal
from npu_core.device.operators.dtypes import E8M0, FLOAT4_E1M2, FLOAT4_E2M1, FLOAT8, HIFLOAT8, INT4, DType

_ABBREVIATIONS: dict[str, tuple[DType | None, ...]] = {
    "-": (None,),
    "i4": (INT4,),
    "i8": (torch.int8,),
    "u8": (torch.uint8,),
    "i32": (torch.int32,),
    "i64": (torch.int64, torch.uint64),
    "f16": (torch.float16,),
    "bf16": (torch.bfloat16,),
    "f32": (torch.float32,),
    "float": (torch.float16, torch.bfloat16, torch.float32),
    "f8": FLOAT8,
    "e4m3": (torch.float8_e4m3fn,),
    "hif8": (HIFLOAT8,),
    "e2m1": (FLOAT4_E2M1,),
    "e1m2": (FLOAT4_E1M2,),
    "e8m0": (E8M0,),
}


class DTypeTable:
    """The first line names the arguments. Each other line gives generations of chips, and what they take together.

    A cell lists choices with `|`, and `-` stands for an argument that is left out.
    """

    def __init__(self, text: str, mode: str = "this operator") -> None:
        (_, *self._names), *self._rows = (line.split() for line in text.strip().splitlines())
        self._mode = mode

    def require(self, **arguments: Tensor | DType | None) -> None:
        """Refuse the first argument that no row allows together with those before it."""
        chip = current_chip()
        rows = [cells for archs, *cells in self._rows if chip.arch in archs.split("|")]
        if not rows:
            raise Refusal(f"the {chip.name} lacks {self._mode}")
        before: list[str] = []
        for column, name in enumerate(self._names):
            given = arguments[name]
            dtype = given.dtype if isinstance(given, Tensor) else given
            matching = [row for row in rows if dtype in _choices(row[column])]
            if not matching:
                taken = dict.fromkeys(_show(choice) for row in rows for choice in _choices(row[column]))
                context = f" with {', '.join(before)}" if before else ""
                raise refusal(f"{name} is {_show(dtype)}", " or ".join(taken) + context)
            rows = matching
            before.append(f"{name}={_show(dtype)}")


def _choices(cell: str) -> list[DType | None]:
    return [dtype for abbreviation in cell.split("|") for dtype in _ABBREVIATIONS[abbreviation]]


def _show(dtype: DType | None) -> str:
    return str(dtype).rpartition(".")[2]
