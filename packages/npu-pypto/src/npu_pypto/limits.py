"""How large a kernel may be."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from npu_core.limits import Limit

_LOOP = "use a run-time loop, which is not unrolled"

SOURCE_CHARACTERS = Limit(1 << 20, "characters in the source of one function", "split it into helpers or kernels")
BLOCK_DEPTH = Limit(90, "run-time branches and loops inside each other", "flatten them: each `elif` is one level")
EXPRESSION_DEPTH = Limit(200, "levels in one expression", "assign its parts to variables")
STATEMENTS = Limit(100_000, "statements traced, with every helper inlined", _LOOP)
ELEMENTS = Limit(1_000_000, "elements in a compile-time sequence", "pass the data in a tensor")
BITS = Limit(8192, "bits in a compile-time integer", "a kernel's integers have at most 64 bits")

_LAZY = (len, bool, operator.getitem, operator.contains)


def check_call(function: Callable[..., Any], args: Sequence[Any]) -> None:
    """Refuse, before it is made, a compile-time call that would make a huge value from small ones."""
    for arg in args:
        if isinstance(arg, range) and function not in _LAZY:
            ELEMENTS.check((arg.stop - arg.start) // arg.step)
    match args:
        case [int(left), int(right)] if function in (pow, operator.pow):
            BITS.check((left.bit_length() - 1) * right if left else 0)
        case [int(left), int(right)] if function in (operator.lshift, operator.mul):
            BITS.check(left.bit_length() + (right if function is operator.lshift else right.bit_length()))
        case [tuple() | str() | bytes() as items, int(times)] | [int(times), tuple() | str() | bytes() as items]:
            ELEMENTS.check(len(items) * times if function is operator.mul else 0)
        case [tuple() | str() | bytes() as first, tuple() | str() | bytes() as second] if function is operator.add:
            ELEMENTS.check(len(first) + len(second))


def bounded_range(*args: int) -> range:
    """`range`, for a comprehension, which goes through all of it."""
    span = range(*args)
    check_call(tuple, [span])
    return span
