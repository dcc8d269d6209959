"""Instructions that convert a tile, or make one from less."""

from __future__ import annotations

from typing import Any

from npu_core.chips import Arch, Chip, Space
from npu_core.errors import InvalidKernelError, UnsupportedError
from npu_core.ir import Broadcast, DType
from npu_core.ops import hivm
from npu_core.ops.binding import Bound
from npu_core.ops.declaration import SWITCH, Access, Instruction, Lanes, Option, Port
from npu_core.ops.dtype_sets import A3_NUMBERS, NUMBERS, on
from npu_core.ops.elementwise import DST
from npu_core.ops.pto import vector as pto

ROUNDING_MODES = ("rint", "round", "floor", "ceil", "trunc", "odd")

_A3_CASTS = {
    "f32": "f32 f16 bf16 i16 i32 i64",
    "f16": "f32 bool i8 u8 i16 i32",
    "bf16": "f32 i32",
    "bool": "f16",
    "i8": "f16",
    "u8": "f16",
    "i16": "f16 f32",
    "i32": "f32 i16 i64",
    "i64": "f32 i32",
}
_ADDED_IN_A5 = {
    "f16": "bf16",
    "bf16": "f16",
    "i8": "i16 i32",
    "u8": "u16 u32",
    "i16": "u8 i32 u32",
    "u16": "u8 u32",
    "i32": "u8 u16 f16",
    "u32": "u8 i16 u16",
}


def _pairs(casts: dict[str, str]) -> frozenset[tuple[DType, DType]]:
    return frozenset((DType[a.upper()], DType[b.upper()]) for a, targets in casts.items() for b in targets.split())


DIRECT_CASTS = {Arch.A3: _pairs(_A3_CASTS), Arch.A5: _pairs(_A3_CASTS) | _pairs(_ADDED_IN_A5)}
"""The pairs of source and result that one `cast` converts."""
WRAPPED_FLOATS = _pairs({"f32": "i16", "f16": "i16 i8 u8"})
"""The pairs that `cast_wrapping` converts. PTO's TCVT does not saturate these unless it is told to."""
WRAPPED_INTEGERS = _pairs({"i64": "i32", "i32": "i16"})
"""Nor does it saturate these."""


def _check_cast(bound: Bound, chip: Chip) -> None:
    source, result = bound.window("a").dtype, bound.window("dst").dtype
    if (source, result) not in DIRECT_CASTS[chip.arch]:
        direct = ", ".join(sorted(str(b) for a, b in DIRECT_CASTS[chip.arch] if a is source)) or "nothing"
        raise UnsupportedError(
            f"the {chip.name} has no cast from {source} to {result}", hint=f"it casts {source} to {direct}"
        )
    if bound.attributes["mode"] == "odd" and (source, result) != (DType.F32, DType.F16):
        raise UnsupportedError("only the cast from f32 to f16 can round to odd")


def _cast_code(bound: Bound) -> str:
    saturate = "true" if bound.attributes["saturate"] else "false"
    return f"npu::convert<$T_dst, $T_a, npu::Round::{bound.attributes['mode']}, {saturate}>($a)"


def _check_wrapping(bound: Bound, chip: Chip) -> None:
    source, result = bound.window("a").dtype, bound.window("dst").dtype
    if (source, result) not in WRAPPED_FLOATS:
        raise UnsupportedError(f"the {chip.name} has no `cast_wrapping` from {source} to {result}")


def _check_bitcast(bound: Bound, chip: Chip) -> None:
    source, result = bound.window("a").dtype, bound.window("dst").dtype
    if source.bits != result.bits:
        raise InvalidKernelError(f"`bitcast` from {source} to {result} changes the width", hint="use `cast`")


def _check_broadcast(bound: Bound, chip: Chip) -> None:
    if not isinstance(bound.get("a"), Broadcast):
        raise InvalidKernelError("the source of `broadcast` must be a row or a column", hint="use `move` to copy")


def _identity(a: Any) -> Any:
    return a


INSTRUCTIONS = (
    Instruction(
        "cast",
        "Convert to another dtype. `mode` rounds: `rint` to the nearest with ties to even, `round` with ties away from"
        " zero. Floats saturate to integers, and NaN gives 0. Integers wrap unless `saturate` is set."
        " From f32 to f32 it rounds to a whole number.",
        (Port("dst", Access.WRITE, dtype="any"), Port("a", dtype="any")),
        options={"mode": Option("rint", ROUNDING_MODES), "saturate": SWITCH},
        meaning=Lanes(_cast_code),
        check=_check_cast,
        spelling={"npuir": hivm.cast, "ascend": pto.cast},
    ),
    Instruction(
        "cast_wrapping",
        "`cast` a float to i32, and keep the low bits of that.",
        (DST, Port("a", dtype="any")),
        dtypes=on(result for _, result in WRAPPED_FLOATS),
        options={"mode": Option("rint", tuple(mode for mode in ROUNDING_MODES if mode != "odd"))},
        meaning=Lanes(lambda bound: f"npu::convert<npu::i32, $T_a, npu::Round::{bound.attributes['mode']}, true>($a)"),
        check=_check_wrapping,
        spelling={"ascend": lambda bound, chip: pto.to_whole(str(bound.attributes["mode"]).upper())},
    ),
    Instruction(
        "bitcast",
        "Copy the bits to a tile of another dtype of the same width.",
        (Port("dst", Access.WRITE, dtype="any"), Port("a", dtype="any")),
        meaning=Lanes("npu::reinterpret<$T_dst, $T_a>($held_a)"),
        check=_check_bitcast,
        spelling={"npuir": "copy ins($bits_a) outs($dst)", "ascend": "npu::copy($bits_dst, $bits_a)"},
    ),
    Instruction(
        "fill",
        "Set every element to a scalar.",
        (Port("dst", Access.WRITE, spaces=frozenset({Space.UB, Space.L1})), Port("value", Access.VALUE)),
        meaning=Lanes("$value"),
        reference=_identity,
        spelling={"npuir": "vbrc ins($value) outs($dst)", "ascend": pto.fill},
    ),
    Instruction(
        "broadcast",
        "Repeat a row or a column.",
        (DST, Port("a", broadcast=True)),
        dtypes=on(NUMBERS | {DType.BOOL}),
        meaning=Lanes("$a"),
        reference=_identity,
        check=_check_broadcast,
        spelling={"npuir": hivm.broadcast, "ascend": pto.broadcast},
    ),
    Instruction(
        "iota",
        "`start` plus each element's index along `axis`.",
        (DST, Port("start", Access.VALUE)),
        dtypes=on(A3_NUMBERS, A3_NUMBERS | {DType.U16, DType.U32}),
        options={"axis": Option(1, (0, 1))},
        meaning=Lanes(lambda bound: f"$start + npu::count<$T>(${'col' if bound.attributes['axis'] else 'row'})"),
        spelling={"npuir": hivm.iota, "ascend": pto.iota},
    ),
)
