"""Elementwise instructions: fused ones, quantisation, and the casts that the core lacks."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from npu_core.chips import Arch, Chip
from npu_core.errors import UnsupportedError
from npu_core.ir import DType
from npu_core.ops import Access, Bound, Instruction, Lanes, Native, Option, Port, on

_WIDE_FORMS = {
    DType.F8E4M3: (DType.F32,),
    DType.F8E5M2: (DType.F32,),
    DType.HF8: (DType.F32, DType.F16),
    DType.F4E2M1: (DType.BF16,),
    DType.F4E1M2: (DType.BF16,),
}
CODED_CASTS = frozenset(
    pair for coded, forms in _WIDE_FORMS.items() for wide in forms for pair in ((coded, wide), (wide, coded))
) - {(DType.HF8, DType.F16)}
"""The pairs of source and result that `cast_coded` converts."""
SATURATED_FLOATS = frozenset(
    {(DType.F32, DType.BF16), (DType.F16, DType.BF16), *((of, DType.F16) for of in (DType.F32, DType.BF16, DType.I32))}
)
"""The pairs of source and result that `cast_saturating` converts."""

_NATIVE = Path(__file__).parent / "native"
_MODES = ("rint", "round", "floor", "ceil", "trunc")
_ROUNDING = {"mode": Option("rint", _MODES)}
_FIXED_ROUNDING = {DType.F8E4M3: "rint", DType.F8E5M2: "rint", DType.HF8: "round"}


def _check_cast(pairs: frozenset[tuple[DType, DType]], bound: Bound, chip: Chip) -> None:
    source, result = bound.window("a").dtype, bound.window("dst").dtype
    if (source, result) not in pairs:
        raise UnsupportedError(f"the {chip.name} has no `{bound.call.op}` from {source} to {result}")
    if bound.attributes["mode"] == "odd" and (source, result) != (DType.F32, DType.F16):
        raise UnsupportedError("only the cast from f32 to f16 can round to odd")


def _cast_code(bound: Bound) -> str:
    result = bound.window("dst").dtype
    if not result.is_coded:
        return "npu::pypto::decode_tile<$T>($dst, $a, npu::type_of<$T_a>)"
    mode = _FIXED_ROUNDING.get(result, bound.attributes["mode"])
    return f"npu::pypto::encode_tile<$T_a>($dst, npu::type_of<$T>, $a, npu::Round::{mode})"


_PER_ROW = {name: Port(name, dtype=DType.F32, broadcast=True, scalar=name == "offset") for name in ("scale", "offset")}

INSTRUCTIONS = (
    Instruction(
        "addc",
        "`a + b`, rounded, plus `c`.",
        (Port("dst", Access.WRITE), Port("a"), Port("b"), Port("c")),
        dtypes=on({DType.F16, DType.F32, DType.I16, DType.I32}),
        meaning=Lanes("$T::widen($T::narrow($a + $b)) + $c"),
        reference=lambda a, b, c: a + b + c,
    ),
    Instruction(
        "widening_fma",
        "`a * b + c`, where the factors are f16 and the rest is f32.",
        (Port("dst", Access.WRITE), Port("a", dtype=DType.F16), Port("b", Access.VALUE, dtype=DType.F16), Port("c")),
        dtypes=on({DType.F32}),
        meaning=Lanes("$a * $b + $c"),  # A product of two f16 is exact in f32.
        reference=lambda a, b, c: a.float() * b + c,
    ),
    Instruction(
        "quantise",
        "`a * scale + offset` in f32, rounded to the nearest whole number (ties to even) and saturated.",
        (Port("dst", Access.WRITE), Port("a", dtype=DType.F32), _PER_ROW["scale"], _PER_ROW["offset"]),
        dtypes=on({DType.I8, DType.U8}),
        meaning=Lanes("npu::convert<$T, npu::f32, npu::Round::rint, true>($a * $scale + $offset)"),
    ),
    Instruction(
        "dequantise",
        "`(a - offset) * scale` in f32.",
        (Port("dst", Access.WRITE, dtype=DType.F32), Port("a"), _PER_ROW["scale"], _PER_ROW["offset"]),
        dtypes=on({DType.I8, DType.I16}),
        meaning=Lanes("(npu::convert<npu::f32, $T, npu::Round::rint, false>($a) - $offset) * $scale"),
        reference=lambda a, scale, offset: (a.float() - offset) * scale,
    ),
    Instruction(
        "cast_coded",
        "Convert to or from an 8-bit or 4-bit float. Values saturate, and NaN gives zero. Only the 4-bit types heed"
        " `mode`: ties go to even in f8e4m3 and f8e5m2, and away from zero in hf8.",
        (Port("dst", Access.WRITE), Port("a", dtype="any")),
        dtypes={Arch.A5: frozenset(result for _, result in CODED_CASTS)},
        options=_ROUNDING,
        meaning=Native(_cast_code),
        header=_NATIVE / "pypto_coded.h",
        check=partial(_check_cast, CODED_CASTS),
    ),
    Instruction(
        "cast_saturating",
        "`cast` to a 16-bit float. What is too large, infinity too, gives the greatest finite value. NaN gives zero.",
        (Port("dst", Access.WRITE), Port("a", dtype="any")),
        dtypes={Arch.A5: frozenset(result for _, result in SATURATED_FLOATS)},
        options={"mode": Option("rint", (*_MODES, "odd"))},
        meaning=Lanes(lambda bound: f"npu::pypto::saturated<$T, $T_a, npu::Round::{bound.attributes['mode']}>($a)"),
        header=_NATIVE / "pypto_saturating.h",
        check=partial(_check_cast, SATURATED_FLOATS),
    ),
)
