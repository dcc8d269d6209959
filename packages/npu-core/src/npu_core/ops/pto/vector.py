"""The vector unit's instructions. The dtypes are those that PTO's headers assert; others take the scalar unit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from npu_core.chips import VECTOR_BYTES, Arch, Chip, Space
from npu_core.errors import NoSpellingError
from npu_core.ir import Broadcast, Const, DType, Layout, static
from npu_core.ops.binding import Bound
from npu_core.ops.declaration import Spelling
from npu_core.ops.dtype_sets import HALF_AND_SINGLE, INTEGERS, NUMBERS, on
from npu_core.ops.pto.tiles import (
    BY_ELEMENT,
    SCRATCH_BYTES,
    TRANSPOSED,
    by_rows,
    if_aligned,
    is_scalar,
    is_whole,
    require_scalars,
    tile_at,
    with_barriers,
)

_BYTES = frozenset({DType.I8, DType.U8})
_LONG = frozenset({DType.I64, DType.U64})
_PLAIN = HALF_AND_SINGLE | {DType.I16, DType.I32}
_ARITHMETIC = {"MUL": on(_PLAIN, NUMBERS - _BYTES), "DIV": on(HALF_AND_SINGLE, NUMBERS - _BYTES - {DType.BF16})}
_SHIFTED = on(INTEGERS - _BYTES - _LONG, INTEGERS)
_BITS = on(INTEGERS - _BYTES - _LONG | {DType.MASK}, INTEGERS - _LONG | {DType.MASK})
"""The 910B works on bytes in pairs, which would spoil the neighbour of an odd window."""
_MISSING_CASTS = {
    (DType.F16, DType.BF16),
    (DType.U8, DType.U32),
    (DType.U16, DType.U8),
    (DType.U16, DType.U32),
    (DType.I32, DType.F16),
}
_MAX_REPEATS = 240


def _has(dtypes: Mapping[Arch, frozenset[DType]], bound: Bound, chip: Chip) -> bool:
    return bound.dtype in dtypes[chip.arch]


def unary(name: str) -> str:
    return f"{name}($dst, $a)"


def arithmetic(name: str) -> Spelling:
    def spelling(bound: Bound, chip: Chip) -> str:
        b = bound.get("b")
        if not _has(_ARITHMETIC.get(name) or on(_PLAIN, NUMBERS), bound, chip):
            return BY_ELEMENT
        if is_scalar(bound, "a"):
            # The 910B first fills the result with the scalar.
            return BY_ELEMENT if is_scalar(bound, "b") or isinstance(b, Broadcast) else f"T{name}S($fresh, $a, $b)"
        if not isinstance(b, Broadcast):
            return f"T{name}{_scalar_suffix(bound)}($dst, $a, $b)"
        if bound.dtype in _LONG:
            return BY_ELEMENT
        if b.axis == 0:
            return f"TCOLEXPAND{name}($dst, $a, $b)"
        if tile_at(bound, "b").type.layout is Layout.ND:
            return with_barriers("TROWEXPAND($work, $b)", f"T{name}($dst, $a, $work)")
        # Without `tmp`, the 910B takes the last 8 KiB of UB, whatever they hold.
        return f"TROWEXPAND{name}($dst, $a, $b{', $tmp' if chip.arch is Arch.A3 else ''})"

    return spelling


def _scalar_suffix(bound: Bound) -> str:
    """PTO ends the name of an instruction with `S` if its second source is a scalar."""
    return "S" if is_scalar(bound, "b") else ""


def power(bound: Bound, chip: Chip) -> str:
    return f"TPOW{_scalar_suffix(bound)}($fresh, $a, $b, $work)"


def bitwise(name: str) -> Spelling:
    def spelling(bound: Bound, chip: Chip) -> str:
        if not _has(_BITS, bound, chip):
            return BY_ELEMENT
        if name == "NOT":
            return unary("TNOT")
        op = f"T{name}{_scalar_suffix(bound)}"
        if chip.arch is Arch.A5:
            return f"{op}($dst, $a, $b{', $dst' if name == 'XOR' else ''})"
        if name == "XOR":
            return f"{op}($fresh, $a, $b, $work)"
        return f"{op}({'$fresh' if is_scalar(bound, 'b') else '$dst'}, $a, $b)"

    return spelling


def shift(bound: Bound, chip: Chip) -> str:
    count = bound.get("b")
    in_range = isinstance(count, Const) and 0 <= count.value < count.dtype.bits
    return f"T{bound.call.op.upper()}S($dst, $a, $b)" if in_range and _has(_SHIFTED, bound, chip) else BY_ELEMENT


def negate(bound: Bound, chip: Chip) -> str:
    return unary("TNEG") if bound.dtype in _PLAIN else BY_ELEMENT


def absolute(bound: Bound, chip: Chip) -> str:
    if _has(on(HALF_AND_SINGLE, _PLAIN | {DType.I8}), bound, chip):
        return unary("TABS")
    return with_barriers("TNEG($fresh, $a)", "TMAX($fresh, $fresh, $a)") if bound.dtype in _PLAIN else BY_ELEMENT


def reciprocal_root(bound: Bound, chip: Chip) -> str:
    """Without a scratch block, the 910B gives only an estimate."""
    return "TRSQRT($dst, $a, $block)" if chip.arch is Arch.A3 else unary("TRSQRT")


def to_whole(mode: str) -> str:
    return f"TCVT($dst, $a, RoundMode::CAST_{mode}, SaturationMode::OFF)"


def multiply_add(bound: Bound, chip: Chip) -> str:
    if bound.dtype not in HALF_AND_SINGLE:
        return BY_ELEMENT
    name = "TAXPY" if is_scalar(bound, "b") else "TMULADDDST"
    if bound.get("c") == bound.get("dst"):
        return f"{name}($dst, $a, $b)"
    return with_barriers("npu::copy($fresh, $c)", f"{name}($fresh, $a, $b)")


def comparison(bound: Bound, chip: Chip) -> str:
    mode, suffix = bound.call.op.upper(), _scalar_suffix(bound)
    if chip.arch is Arch.A5 or bound.dtype in HALF_AND_SINGLE or (bound.dtype is DType.I32 and mode in ("EQ", "NE")):
        return f"TCMP{suffix}($dst, $a, $b, CmpMode::{mode})"
    if bound.dtype is not DType.I32:
        return BY_ELEMENT
    # The 910B takes any mode for i32, and tests for equality.
    extreme, test = {"GE": ("MAX", "EQ"), "LT": ("MAX", "NE"), "LE": ("MIN", "EQ"), "GT": ("MIN", "NE")}[mode]
    return with_barriers(f"T{extreme}{suffix}($work, $a, $b)", f"TCMP($dst, $work, $a, CmpMode::{test})")


def select(bound: Bound, chip: Chip) -> str:
    scratch = "$block" if chip.arch is Arch.A3 else "$dst"
    if not _has(on(_PLAIN, NUMBERS - {DType.BF16} | {DType.BOOL}), bound, chip):
        return BY_ELEMENT
    if is_scalar(bound, "b"):
        return f"TSELS($dst, $mask, $a, {scratch}, $b)"
    return f"npu::select($dst, $mask, $a, $b, {scratch})"


def cast(bound: Bound, chip: Chip) -> str:
    source, result = bound.window("a").dtype, bound.window("dst").dtype
    if result is DType.BOOL:
        return "npu::to_bool($dst, $a, $tmp)"
    wraps = source.is_integer and not bound.attributes["saturate"]
    if (source, result) in _MISSING_CASTS:
        return BY_ELEMENT
    is_exact = result.bits > source.bits if result.is_float else not source.is_float
    mode = "NONE" if is_exact else str(bound.attributes["mode"]).upper()
    return f"TCVT($dst, $a, RoundMode::CAST_{mode}, SaturationMode::{'OFF' if result.is_float or wraps else 'ON'})"


def fill(bound: Bound, chip: Chip) -> str:
    require_scalars(bound)
    if bound.window("dst").space is Space.UB:
        return "npu::fill($dst, $scalar_value)"
    if not is_whole(tile_at(bound, "dst")):
        raise NoSpellingError("PTO fills only whole tiles of L1")
    return f"pipe_barrier(PIPE_ALL); {_fill_l1(bound, chip)}; pipe_barrier(PIPE_ALL)"


def _fill_l1(bound: Bound, chip: Chip) -> str:
    if chip.arch is Arch.A3 and bound.dtype in _LONG:
        raise NoSpellingError("PTO fills L1 only with elements of up to 32 bits")
    return "TEXPANDS($dst, $value)"


def broadcast(bound: Bound, chip: Chip) -> str:
    source = bound.get("a")
    assert isinstance(source, Broadcast)
    if chip.arch is Arch.A3 and source.dtype.bits not in (16, 32):
        return BY_ELEMENT
    return unary("TROWEXPAND" if source.axis else "TCOLEXPAND")


def iota(bound: Bound, chip: Chip) -> str:
    dst = tile_at(bound, "dst")
    if bound.attributes["axis"] == 1 and dst.type.rows == 1 and chip.arch is Arch.A5 and dst.dtype in _SHIFTED[Arch.A3]:
        return "TCI<decltype($dst), $T, 0>($dst, $start)"
    return BY_ELEMENT


def reduction(name: str) -> Spelling:
    def spelling(bound: Bound, chip: Chip) -> str:
        src, dst, axis = tile_at(bound, "src"), tile_at(bound, "dst"), bound.attributes["axis"]
        scalar = f"npu::fold<npu::Fold::{name}, $axis>($dst, $src)"
        layouts = (Layout.ND, Layout.DN) if axis else (Layout.ND,)
        if src.dtype not in _PLAIN or src.type.layout is not Layout.ND or dst.type.layout not in layouts:
            return scalar
        if not axis:
            return if_aligned(bound, ["dst", "src"], f"npu::reduce_columns<npu::Fold::{name}>($dst, $src)", scalar)
        rows, cols, scratch = _row_scratch(bound, chip, halves=name == "sum" and src.dtype.is_float)
        vector = f"npu::reduce_rows<npu::Fold::{name}, {rows}, {cols}>($dst, $src, {scratch})"
        return if_aligned(bound, ["src"], vector, scalar) if rows else scalar

    return spelling


def _row_scratch(bound: Bound, chip: Chip, halves: bool) -> tuple[int, int, str]:
    """How many rows are reduced at a time, the elements of scratch that each needs, and that scratch."""
    src = tile_at(bound, "src")
    width = src.dtype.bytes_for(1)
    repeat, longest = VECTOR_BYTES // width, static(src.cols) or src.type.cols
    if chip.arch is Arch.A5:
        return src.type.rows, repeat, "$src"
    cols = max(longest // repeat // 2, 1) * repeat if halves else repeat
    wanted = min(src.type.rows, _MAX_REPEATS)
    if longest <= repeat and src.dtype.is_float and bound.call.op != "reduce_prod":
        return wanted, cols, "$src"
    given = tile_at(bound, "scratch").type.bytes if bound.get("scratch") and is_whole(tile_at(bound, "scratch")) else 0
    room, scratch = (given, "$scratch") if given >= cols * width else (SCRATCH_BYTES, "$tmp")
    return min(wanted, room // (cols * width)), cols, scratch


def search(name: str) -> str:
    """PTO's own instructions do not promise the first of equals, nor a NaN."""
    return f"npu::find_extreme<npu::Fold::{name.removeprefix('arg')}, $axis>($dst, $src)"


def fill_around(bound: Bound, chip: Chip) -> str:
    prefix = by_rows(bound, "dst")
    dst = tile_at(bound, "dst", prefix)
    src = None if bound.get("src") is None else tile_at(bound, "src", prefix)
    if dst.space is Space.L1:
        value = bound.get("value")
        if is_whole(dst) and src is None:
            return _fill_l1(bound, chip)
        in_place = src is not None and src.with_shape(*dst.shape) == replace(dst, name=src.name)
        if is_whole(dst) and in_place and dst.type.layout is Layout.NZ and isinstance(value, Const) and not value.value:
            return f"TFILLPAD(${prefix}src, ${prefix}src)"
        raise NoSpellingError("in L1, PTO pads only a whole tile of fractals, in place and with zeros")
    if dst.type.layout is not Layout.ND or (src is not None and src.type.layout is not Layout.ND):
        raise NoSpellingError("PTO pads only tiles that are both ND or both DN")
    if src is None:
        return f"npu::fill(${prefix}dst, $scalar_value)"
    return f"npu::fill_around(${prefix}dst, ${prefix}src, $scalar_value)"


def move_in_ub(bound: Bound, chip: Chip) -> str:
    """`move` and `transpose`, which differ only in how they read their source."""
    prefix, opposite = (TRANSPOSED, "") if bound.call.op == "transpose" else ("", TRANSPOSED)
    dst, src = tile_at(bound, "dst"), tile_at(bound, "src", prefix)
    if dst.dtype is DType.MASK:
        if prefix or src.type.layout is not dst.type.layout:
            raise NoSpellingError("it cannot transpose a mask")
        return "npu::copy_apart($dst, $src)"
    scalar = f"npu::copy_apart($bits_dst, $bits_{prefix}src)"
    match dst.type.layout, src.type.layout:
        case Layout.ND, Layout.ND:
            word, code = prefix, "npu::copy($bits_dst, {})"
        case Layout.ND, Layout.DN if dst.dtype.bits < 64:
            scratch = ", $tmp" if chip.arch is Arch.A3 else ""
            word, code = opposite, f"npu::transpose($bits_dst, {{}}{scratch})"
        case Layout.NZ, Layout.ND:
            word, code = prefix, "npu::regroup<true>($bits_dst, {})"
        case Layout.ND, Layout.NZ:
            word, code = prefix, "npu::regroup<false>({}, $bits_dst)"
        case _:
            return scalar
    return if_aligned(bound, ["dst", f"{word}src"], code.format(f"$bits_{word}src"), scalar)
