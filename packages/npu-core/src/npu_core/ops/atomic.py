"""Changing one element of GM in a step that other cores cannot split."""

from __future__ import annotations

from pathlib import Path

from npu_core.chips import Chip, Pipe, Space
from npu_core.errors import InvalidKernelError
from npu_core.ops.binding import Bound
from npu_core.ops.declaration import Access, Footprint, Instruction, Native, Option, Port, Spread

_NEW_VALUES = {
    "add": "held + ($value)",
    "max": "($value) > held ? ($value) : held",
    "min": "($value) < held ? ($value) : held",
    "and": "held & ($value)",
    "or": "held | ($value)",
    "xor": "held ^ ($value)",
    "exchange": "($value)",
    "compare_exchange": "held == ($expected) ? ($value) : held",
}


def _code(bound: Bound) -> str:
    new_value = _NEW_VALUES[str(bound.attributes["kind"])]
    return f"npu::update_element<$T>(core, $site, $dst, [&](auto held) {{ return decltype(held)({new_value}); }})"


def _check(bound: Bound, chip: Chip) -> None:
    kind = bound.attributes["kind"]
    if (kind == "compare_exchange") != (bound.get("expected") is not None):
        raise InvalidKernelError("`atomic` takes `expected` for `compare_exchange`, and for no other kind")
    if kind in ("and", "or", "xor") and bound.window("dst").dtype.is_float:
        raise InvalidKernelError(f"an atomic `{kind}` takes integers, not {bound.dtype}", kind="WRONG_DTYPE")


INSTRUCTIONS = (
    Instruction(
        "atomic",
        "Combine `value` into the first element of a window of GM, in one step that other cores cannot split, and give"
        " what the element held. `compare_exchange` writes `value` if the element equals `expected`. It acquires and"
        " releases what the scalar pipe has waited for. The vendor's compiler builds it from a lock. Only the simulator"
        " runs it.",
        (
            Port("dst", Access.ATOMIC, Footprint.OWN, spaces=frozenset({Space.GM})),
            Port("value", Access.VALUE),
            Port("expected", Access.VALUE, optional=True),
        ),
        pipe=Pipe.S,
        options={"kind": Option(None, tuple(_NEW_VALUES))},
        has_result=True,
        spread=Spread.ALL,
        meaning=Native(_code),
        header=Path(__file__).with_name("native") / "atomic.h",
        check=_check,
    ),
)
