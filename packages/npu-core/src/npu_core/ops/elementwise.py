"""The elementwise instructions of the vector unit."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from npu_core.chips import Arch
from npu_core.ir import Const, DType
from npu_core.ops import hivm
from npu_core.ops.binding import Bound
from npu_core.ops.declaration import Access, Code, Instruction, Lanes, Port, Spelling, Spread
from npu_core.ops.dtype_sets import A3_NUMBERS, F32, FLOATS, HALF_AND_SINGLE, INTEGERS, NUMBERS, WIDE_INTEGERS, on
from npu_core.ops.pto import vector as pto
from npu_core.ops.pto.tiles import BY_ELEMENT

DTypes = Mapping[Arch, frozenset[DType]]
Reference = Callable[..., Any]

DST = Port("dst", Access.WRITE)


def tensor_method(name: str) -> Reference:
    return lambda first, *others: getattr(first, name)(*others)


def unary(
    name: str, doc: str, code: Code, dtypes: DTypes, reference: Reference | None = None, **spelling: Spelling
) -> Instruction:
    """Declare `dst = f(a)`. The reference is by default the tensor method of the same name.

    Further keywords are the spellings, by target.
    """
    ports, reference = (DST, Port("a")), reference or tensor_method(name)
    return Instruction(name, doc, ports, dtypes=dtypes, meaning=Lanes(code), reference=reference, spelling=spelling)


def binary(
    name: str,
    doc: str,
    code: Code,
    dtypes: DTypes,
    reference: Reference | None = None,
    *,
    broadcast: bool = False,
    **spelling: Spelling,
) -> Instruction:
    """Declare `dst = f(a, b)`. `b` may be a scalar and, with `broadcast`, a row or a column."""
    ports, reference = (DST, Port("a"), Port("b", scalar=True, broadcast=broadcast)), reference or tensor_method(name)
    return Instruction(name, doc, ports, dtypes=dtypes, meaning=Lanes(code), reference=reference, spelling=spelling)


def _comparison(name: str, symbol: str) -> Instruction:
    def code(bound: Bound) -> str:
        is_long = bound.dtype is not None and bound.dtype.bits == 64
        return f"(npu::order($a, $b) {symbol} 0)" if is_long else f"npu::to_mask($a {symbol} $b)"

    return Instruction(
        name,
        f"The mask of `a {symbol} b`.",
        (Port("dst", Access.WRITE, dtype=DType.MASK), Port("a"), Port("b", scalar=True)),
        dtypes=on(A3_NUMBERS, NUMBERS | {DType.BOOL}),
        meaning=Lanes(code),
        reference=tensor_method(name),
        spelling={"npuir": hivm.comparison(name), "ascend": pto.comparison},
    )


def _extreme(name: str, doc: str, general: str, against_constant: str) -> Instruction:
    def code(bound: Bound) -> str:
        # Against a constant that is neither zero nor NaN, one host instruction gives the IEEE result.
        limit = bound.get("b")
        plain = isinstance(limit, Const) and not math.isnan(limit.value) and abs(limit.value) >= 2**-14
        return f"npu::{against_constant if plain else general}($a, $b)"

    npuir, ascend = hivm.signed(hivm.binary(f"v{name}")), pto.arithmetic(name.upper())
    return binary(name, doc, code, _ARITHMETIC, tensor_method(general), broadcast=True, npuir=npuir, ascend=ascend)


def _arithmetic(name: str, symbol: str) -> Instruction:
    doc, npuir, ascend = f"`a {symbol} b`. Integers wrap.", hivm.binary(f"v{name}"), pto.arithmetic(name.upper())
    return binary(name, doc, f"$a {symbol} $b", _ARITHMETIC, broadcast=True, npuir=npuir, ascend=ascend)


def _bitwise(name: str, doc: str, symbol: str) -> Instruction:
    npuir, ascend = hivm.bitwise(f"v{name}"), pto.bitwise(name.upper())
    return binary(name, doc, f"$a {symbol} $b", _BITS, tensor_method(f"bitwise_{name}"), npuir=npuir, ascend=ascend)


def _shift(name: str, doc: str, direction: str) -> Instruction:
    doc += " A count that is negative or too large shifts every bit out."
    code, reference = f"npu::shift_{direction}($a, $b)", tensor_method(f"bitwise_{direction}_shift")
    return binary(name, doc, code, _SHIFTS, reference, npuir=hivm.shift, ascend=pto.shift)


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.is_floating_point() else a.div(b, rounding_mode="trunc")


def _fma(a: Any, b: Any, c: Any) -> Any:
    return (a.double() * b.double() + c.double()).to(a.dtype)


_ARITHMETIC = on(A3_NUMBERS, NUMBERS)
_BITS = on(INTEGERS | {DType.MASK})
_SHIFTS = on(WIDE_INTEGERS | {DType.I16, DType.U16, DType.U32}, INTEGERS)
_REAL = on(HALF_AND_SINGLE)


def _to_whole(name: str, doc: str, mode: str) -> Instruction:
    code = f"npu::to_whole<npu::Round::{mode}>($a)"
    return unary(name, doc, code, on(F32), npuir=hivm.to_whole(mode), ascend=pto.to_whole(mode.upper()))


INSTRUCTIONS = (
    _arithmetic("add", "+"),
    _arithmetic("sub", "-"),
    _arithmetic("mul", "*"),
    Instruction(
        "div",
        "`a / b`. Integers round towards zero, and give -1 where `b` is zero.",
        (DST, Port("a", scalar=True), Port("b", scalar=True, broadcast=True)),
        dtypes=on(HALF_AND_SINGLE | {DType.I64}, NUMBERS - {DType.I8, DType.U8}),
        meaning=Lanes("npu::divide($a, $b)"),
        reference=_divide,
        spelling={"npuir": hivm.signed(hivm.binary("vdiv")), "ascend": pto.arithmetic("DIV")},
    ),
    binary(
        "rem",
        "The remainder of `a / b` rounded towards zero, with the sign of `a`.",
        "npu::remainder($a, $b)",
        on(F32 | WIDE_INTEGERS, F32 | WIDE_INTEGERS | {DType.U32, DType.U64}),
        tensor_method("fmod"),
        npuir=hivm.remainder,
        ascend=BY_ELEMENT,
    ),
    _extreme("max", "The greater. NaN wins, and 0 is greater than -0.", "maximum", "at_least"),
    _extreme("min", "The lesser. NaN wins, and -0 is less than 0.", "minimum", "at_most"),
    binary("pow", "`a` to the power of `b`, as in C.", "npu::power($a, $b)", on(F32), ascend=pto.power),
    _bitwise("and", "Bitwise and.", "&"),
    _bitwise("or", "Bitwise or.", "|"),
    _bitwise("xor", "Bitwise exclusive or.", "^"),
    _shift("shl", "`a << b`.", "left"),
    _shift("shr", "`a >> b`, arithmetic for signed types.", "right"),
    unary(
        "not",
        "Bitwise complement.",
        "~$a",
        _BITS,
        tensor_method("bitwise_not"),
        npuir=hivm.unary("vnot"),
        ascend=pto.bitwise("NOT"),
    ),
    unary("neg", "`-a`.", "-$a", _ARITHMETIC, npuir="vmul ins($a, -1) outs($dst)", ascend=pto.negate),
    unary(
        "abs",
        "The magnitude.",
        "npu::absolute($a)",
        _ARITHMETIC,
        npuir=hivm.signed(hivm.unary("vabs")),
        ascend=pto.absolute,
    ),
    unary(
        "relu",
        "`a` or, where that is negative, zero.",
        "npu::relu($a)",
        on(HALF_AND_SINGLE | {DType.I32}),
        npuir=hivm.unary("vrelu"),
        ascend=pto.unary("TRELU"),
    ),
    unary("exp", "`e` to the power of `a`.", "npu::exp($a)", _REAL, npuir=hivm.unary("vexp"), ascend=pto.unary("TEXP")),
    unary("log", "The natural logarithm.", "npu::log($a)", _REAL, npuir=hivm.unary("vln"), ascend=pto.unary("TLOG")),
    unary("sqrt", "The square root.", "npu::sqrt($a)", _REAL, npuir=hivm.unary("vsqrt"), ascend=pto.unary("TSQRT")),
    unary(
        "rsqrt",
        "One over the square root.",
        "1.0f / npu::sqrt($a)",
        _REAL,
        npuir=hivm.unary("vrsqrt"),
        ascend=pto.reciprocal_root,
    ),
    unary(
        "recip",
        "`1 / a`.",
        "1.0f / $a",
        _REAL,
        tensor_method("reciprocal"),
        npuir=hivm.unary("vrec"),
        ascend="TRECIP($fresh, $a)",
    ),
    unary("sin", "The sine.", "npu::sin($a)", on(F32), ascend="npu::sine<0>($dst, $a, $tmp)"),
    unary("cos", "The cosine.", "npu::cos($a)", on(F32), ascend="npu::sine<1>($dst, $a, $tmp)"),
    _to_whole("floor", "Round down to a whole number.", "floor"),
    _to_whole("ceil", "Round up to a whole number.", "ceil"),
    _to_whole("trunc", "Round towards zero to a whole number.", "trunc"),
    _to_whole("round", "Round to the nearest whole number, ties to even.", "rint"),
    Instruction(
        "fma",
        "`a * b + c`, with no rounding of the product.",
        (DST, Port("a"), Port("b", scalar=True), Port("c")),
        dtypes=on(HALF_AND_SINGLE, FLOATS),
        meaning=Lanes("npu::fma($a, $b, $c)"),
        reference=_fma,
        spelling={"npuir": "vmul ins($a, $b) outs($tmp); vadd ins($tmp, $c) outs($dst)", "ascend": pto.multiply_add},
    ),
    *map(_comparison, ("eq", "ne", "lt", "le", "gt", "ge"), ("==", "!=", "<", "<=", ">", ">=")),
    Instruction(
        "select",
        "`a` where the mask is set, `b` elsewhere.",
        (DST, Port("mask", dtype=DType.MASK), Port("a"), Port("b", scalar=True)),
        dtypes=on(A3_NUMBERS, NUMBERS | {DType.BOOL}),
        spread=Spread.SELECT,
        meaning=Lanes("npu::select($mask, $a, $b)"),
        reference=lambda mask, a, b: a.where(mask, b),
        spelling={"npuir": "vsel ins($mask, $a, $b) outs($dst)", "ascend": pto.select},
    ),
)
