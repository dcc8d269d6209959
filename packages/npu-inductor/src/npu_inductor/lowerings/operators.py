"""Which instruction carries out each pointwise operator."""

from __future__ import annotations

from npu_core import ops

_INSTRUCTIONS = {
    "and": "and_ bitwise_and logical_and __and__",
    "div": "truediv truncdiv div_rn true_divide",
    "fma": "fma addcmul addcdiv",
    "max": "maximum clamp_min",
    "min": "minimum clamp_max",
    "mod": "remainder",
    "mul": "mul_rn square",
    "not": "bitwise_not logical_not",
    "or": "or_ bitwise_or logical_or __or__",
    "recip": "reciprocal",
    "rem": "fmod mod",
    "select": "where",
    "shl": "lshift bitwise_left_shift __lshift__",
    "shr": "rshift bitwise_right_shift __rshift__",
    "xor": "bitwise_xor logical_xor __xor__",
    "erf": "special_erf",
}
"""For an instruction, the names of ATen's operators and Inductor's that differ from its own."""

_RENAMED = {name: instruction for instruction, names in _INSTRUCTIONS.items() for name in names.split()}

ON_BOOL = {"add": "or", "max": "or", "mul": "and", "min": "and", "ne": "xor"}
"""What arithmetic means on truth values."""


def instruction_for(name: str) -> str | None:
    """The instruction for an ATen or Inductor operator, or None if the table, plugins included, has none."""
    instruction = _RENAMED.get(name, name)
    return instruction if instruction in ops.table() else None
