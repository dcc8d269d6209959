"""`triton.language.standard`, where Triton defines the functions that it writes in its own language."""

from __future__ import annotations

from npu_triton.compiler.functions import constexpr_function
from npu_triton.standin.language.core import __getattr__ as __getattr__


@constexpr_function
def _log2(i: int) -> int:
    return max(i.bit_length() - 1, 0)


@constexpr_function
def _is_power_of_two(i: int) -> bool:
    return i > 0 and i.bit_count() == 1
