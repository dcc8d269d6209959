"""Reads the compile-time arguments of built-ins."""

from __future__ import annotations

from npu_core.tracing.values import Value, describe
from npu_triton.errors import CompilationError
from npu_triton.values import Tensor


def known_integer(value: Value, what: str) -> int:
    if isinstance(value, int):
        return value
    hint = "give an integer"
    if isinstance(value, Tensor):
        hint = "annotate the parameter or the variable as tl.constexpr: a plain assignment makes a run-time value"
    raise CompilationError(f"{what} must be a tl.constexpr integer, not {describe(value)}", hint=hint)


def spread(values: tuple[Value, ...]) -> tuple[Value, ...]:
    """Arguments that may come one by one, or in one sequence."""
    return values[0] if len(values) == 1 and isinstance(values[0], tuple) else values


def known_shape(value: Value) -> tuple[int, ...]:
    shape = tuple(known_integer(size, "each size of a block") for size in spread((value,)))
    if min(shape, default=1) < 1:
        raise CompilationError(f"a block cannot have the shape {list(shape)}", kind="WRONG_SHAPE")
    return shape


def axis_among(value: Value, rank: int) -> int:
    axis = known_integer(value, "the axis")
    if not -rank <= axis < rank:
        raise CompilationError(f"there is no axis {axis} among {rank}", kind="WRONG_SHAPE")
    return axis % rank


def require_choice(value: Value, what: str, *choices: Value) -> None:
    if value not in choices:
        raise CompilationError(
            f"`{what}` cannot be {describe(value)}", hint=f"use one of {', '.join(map(repr, choices))}"
        )
