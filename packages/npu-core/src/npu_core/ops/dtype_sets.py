"""The sets of dtypes that declarations are written with."""

from __future__ import annotations

from collections.abc import Iterable

from npu_core.chips import Arch
from npu_core.ir import DType

F32 = frozenset({DType.F32})
HALF_AND_SINGLE = frozenset({DType.F16, DType.F32})
FLOATS = HALF_AND_SINGLE | {DType.BF16}
WIDE_INTEGERS = frozenset({DType.I32, DType.I64})
INTEGERS = frozenset(dtype for dtype in DType if dtype.is_integer)
NUMBERS = FLOATS | INTEGERS
A3_NUMBERS = HALF_AND_SINGLE | WIDE_INTEGERS | {DType.I16}


def on(a3: Iterable[DType], a5: Iterable[DType] | None = None) -> dict[Arch, frozenset[DType]]:
    """The dtypes on the 910B and 910_93, and on the 950 if they differ."""
    older = frozenset(a3)
    return {Arch.A3: older, Arch.A5: older if a5 is None else frozenset(a5)}
