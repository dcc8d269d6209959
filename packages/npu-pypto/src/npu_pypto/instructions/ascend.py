"""How the target `ascend` writes these instructions. The limits are those of PTO's headers for each chip."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from npu_core import ir, ops
from npu_core.chips import Arch, Chip, Space
from npu_core.errors import NoSpellingError
from npu_core.ir import DType, Layout
from npu_core.ops import Bound, Instruction, Spelling

_TARGET = "ascend"
_HEADER = Path(__file__).parent / "native" / "pypto_ascend.h"
_LAYOUT_TRANSFORM_BIT = 51
_MISSING_CASTS = {(DType.I32, DType.F16), (DType.F16, DType.BF16)}


def with_spelling(instruction: Instruction) -> Instruction:
    spelling = _SPELLINGS[instruction.name]
    return replace(instruction, spelling={_TARGET: spelling}, spelling_headers={_TARGET: _HEADER})


def _need(condition: object, reason: str) -> None:
    if not condition:
        raise NoSpellingError(reason)


def _tile(bound: Bound, port: str) -> ir.Tile:
    window = bound.window(port)
    assert isinstance(window, ir.Tile)
    return window


def _is_column(bound: Bound, port: str) -> bool:
    """Whether a port has a value for each row, without gaps."""
    value = bound.get(port)
    if isinstance(value, ir.Expr) or (isinstance(value, ir.Broadcast) and value.axis != 1):
        return False
    tile = _tile(bound, port)
    return tile.type.layout is Layout.DN or tile.type.cols == 1 or tile.shape == (ir.ONE, ir.ONE)


def _bits(bound: Bound, port: str) -> int:
    return bound.window(port).dtype.bits


def _need_words(bound: Bound, *ports: str) -> None:
    for port in ports:
        _need(_bits(bound, port) == 32, f"`{port}` must hold integers of 32 bits")


def _need_lines(bound: Bound) -> None:
    _need(all(_tile(bound, each.port.name).type.rows == 1 for each, _ in bound.memory()), "it takes tiles of one row")


def _as_core(name: str, bound: Bound, chip: Chip) -> str | None:
    """The spelling of the core's instruction that has the same ports, with its refusals."""
    spelling = ops.lookup(name).spelling[_TARGET]
    return spelling if isinstance(spelling, str) else spelling(bound, chip)


def _phase(bound: Bound) -> str:
    return "Unspecified" if bound.attributes["phase"] == "none" else str(bound.attributes["phase"]).title()


def _cast(bound: Bound, chip: Chip) -> str:
    mode, pair = str(bound.attributes["mode"]).upper(), (bound.window("a").dtype, bound.dtype)
    if pair in _MISSING_CASTS:
        return f"npu::pypto::cast_through_float($dst, $a, RoundMode::CAST_{mode}, $tmp)"
    return f"TCVT($dst, $a, RoundMode::CAST_{mode}, SaturationMode::ON)"


def _quantise(bound: Bound, chip: Chip) -> str:
    _need(chip.arch is Arch.A5, "its TQUANT overwrites the source")
    offset, symmetric = bound.get("offset"), bound.dtype is DType.I8
    fits = isinstance(offset, ir.Const) and offset.value == 0 if symmetric else _is_column(bound, "offset")
    _need(fits and _is_column(bound, "scale"), "it takes a column of scales, and for u8 alone one of offsets")
    return f"npu::pypto::quantise($dst, $a, $scale{'' if symmetric else ', $offset'})"


def _dequantise(bound: Bound, chip: Chip) -> str:
    columns = [bound.get(port) for port in ("scale", "offset")]
    _need(all(isinstance(each, ir.Broadcast) and each.axis == 1 for each in columns), "it takes two columns")
    _need(_tile(bound, "scale").type == _tile(bound, "offset").type, "scales and offsets need tiles of one type")
    return "TDEQUANT($dst, $a, $scale, $offset)"


def _gather_elements(bound: Bound, chip: Chip) -> str:
    widths = _bits(bound, "dst"), _bits(bound, "index")
    allowed = {(8, 16), (16, 16), (16, 32), (32, 32), (64, 32)} if chip.arch is Arch.A5 else {(32, 32)}
    _need(widths in allowed, "it has no gather of {} bits by indices of {}".format(*widths))
    return "TGATHER($bits_dst, $bits_table, $index, $index)"  # These forms leave the scratch operand alone.


def _gather_blocks(bound: Bound, chip: Chip) -> str:
    _need_words(bound, "offsets")
    return "TGATHERB($bits_dst, $bits_table, $offsets)"


def _gather_columns(bound: Bound, chip: Chip) -> str:
    dst, first, step = _tile(bound, "dst"), bound.attributes["first"], int(bound.attributes["step"])
    _need(chip.arch is Arch.A5 or dst.dtype.bits in (16, 32), "it picks only elements of 16 or 32 bits")
    _need(dst.dtype.bits == _bits(bound, "src"), "its two tiles need elements of one width")
    _need(int(first) < step, "`first` must be less than `step`")
    pitch = ir.Const(dst.type.pitch) if dst.pitch is None else dst.pitch
    _need(dst.type.rows == 1 or pitch == dst.cols, "it writes its rows without gaps")
    pattern = "".join(str(int(at % step == first)) for at in (3, 2, 1, 0))
    return f"TGATHER<decltype($bits_dst), decltype($bits_src), MaskPattern::P{pattern}>($bits_dst, $bits_src)"


def _gather_matches(bound: Bound, chip: Chip) -> str:
    _need_words(bound, "dst", "counts")
    _need(_bits(bound, "keys") in (16, 32), "`keys` must hold integers of 16 or 32 bits")
    mode = "GT" if bound.attributes["greater"] else "EQ"
    return f"npu::pypto::gather_matches<CmpMode::{mode}>($dst, $counts, $src, $keys, $first)"


def _scatter_elements(bound: Bound, chip: Chip) -> str:
    _need(chip.arch is Arch.A5 or _bits(bound, "dst") < 64, "it scatters at most 32 bits")
    wanted = 16 if _bits(bound, "dst") <= 16 else 32
    _need(_bits(bound, "index") == wanted, f"it scatters these elements by indices of {wanted} bits")
    return "TSCATTER($bits_dst, $bits_src, $index)"


def _histogram(bound: Bound, chip: Chip) -> str:
    src, highest = _tile(bound, "src"), bound.attributes["highest"]
    _need_words(bound, "dst")
    if not highest and src.dtype.bits == 16:
        _need(_is_column(bound, "prefix"), "the bytes to match must be a column")
    elif not highest:
        prefix = _tile(bound, "prefix").type
        fits = prefix.layout is Layout.ND and prefix.cols == src.type.cols and prefix.cols % ir.BLOCK_BYTES == 0
        _need(fits, "the bytes to match need as many columns as the source, in whole blocks")
    return f"npu::pypto::histogram<HistByte::BYTE_{src.dtype.bits // 8 - 1 if highest else 0}>($dst, $src, $prefix)"


def _sort_groups(bound: Bound, chip: Chip) -> str:
    _need_words(bound, "index")
    return f"npu::pypto::sort_groups($dst, $src, $index{'' if bound.get('scratch') is None else ', $scratch'})"


def _merge_runs(bound: Bound, chip: Chip) -> str:
    _need_lines(bound)
    return "TMRGSORT($dst, $src, $length)"


def _merge_lists(bound: Bound, chip: Chip) -> str:
    _need_lines(bound)
    operands = [f"${argument.port.name}" for argument in bound.arguments]
    types, sources = ", ".join(f"decltype({name})" for name in operands), ", ".join(operands[1:])
    return f"{{ MrgSortExecutedNumList taken; TMRGSORT<{types}, $exhausted>($dst, taken, {sources}); }}"


def _matmul_mx(bound: Bound, chip: Chip) -> str:
    _as_core("matmul", bound, chip)
    lhs, adds = _tile(bound, "lhs"), "false" if bound.get("acc") is None else "true"
    _need(ir.static(lhs.cols) in (None, lhs.type.cols), f"`{lhs.name}` must be valid over its whole depth")
    return f"npu::pypto::matmul_mx<AccPhase::{_phase(bound)}, {adds}>($dst, $lhs, $lhs_scales, $rhs, $rhs_scales)"


def _load_scales(bound: Bound, chip: Chip) -> str:
    even, is_left = bound.window("even"), bound.attributes["axis"] == 1
    assert isinstance(even, ir.View) and isinstance(even.base, ir.Tensor)
    strides = list(map(ir.static, even.base.strides))
    steps = [None if dim.axis is None else strides[dim.axis] for dim in even.dims]
    _need(strides[-1] == 1 and 2 in steps, "the pairs must lie next to each other along one axis")
    transposed = steps[1] != 2
    layout = f"Layout::MX_{'A' if is_left else 'B'}_{'DN' if transposed else 'ND'}"
    return f"npu::pypto::load_scales<{layout}, {str(transposed).lower()}>($dst, $even)"


def _drain_scaled(bound: Bound, chip: Chip) -> str:
    _as_core("drain", bound, chip)
    dst, phase = bound.window("dst"), _phase(bound)
    relu = f"ReluPreMode::{'NormalRelu' if bound.attributes['relu'] else 'NoRelu'}"
    is_plain = dst.space is Space.GM and isinstance(bound.get("scale"), ir.Expr)
    _need(is_plain or phase == "Unspecified", "only a store with one scale takes a phase")
    if isinstance(dst, ir.Tile):
        _need(dst.dtype is not DType.F32, "it does not scale f32 on the way to UB")
        return f"npu::pypto::drain_to_ub<AccToVecMode::SingleModeVec{dst.subblock or 0}, {relu}>($dst, $src, $scale)"
    narrows = dst.dtype is DType.I8 or (dst.dtype is DType.F16 and bound.dtype is DType.I32)
    _need(chip.arch is Arch.A5 or narrows, f"it does not scale to {dst.dtype}")
    atomic = f"AtomicType::Atomic{'Add' if bound.attributes['atomic'] else 'None'}"
    return f"npu::pypto::drain<STPhase::{phase}, {atomic}, {relu}>($dst, $src, $scale)"


def _dcci(bound: Bound, chip: Chip) -> str:
    in_gm, lines = bound.window("at").space is Space.GM, str(bound.attributes["lines"])
    extent = "ENTIRE_DATA_CACHE" if bound.attributes["entire"] else "SINGLE_CACHE_LINE"
    lines = ("out" if in_gm else "ub") if lines == "auto" else lines
    address = f"reinterpret_cast<__{'gm' if in_gm else 'ubuf'}__ void*>($at.data() + $offset)"
    return f"dcci({address}, cache_line_t::{extent}, dcci_dst_t::CACHELINE_{lines.upper()})"


_SPELLINGS: dict[str, Spelling] = {
    "addc": "TADD($fresh, $a, $b); npu::vector_barrier(); TADD($fresh, $fresh, $c)",
    "widening_fma": "if (npu::address_of($dst) != npu::address_of($c)) npu::copy($dst, $c);"
    " npu::vector_barrier(); TAXPY($dst, $a, $b)",
    "quantise": _quantise,
    "dequantise": _dequantise,
    "cast_coded": _cast,
    "cast_saturating": _cast,
    "gather_elements": _gather_elements,
    "gather_blocks": _gather_blocks,
    "gather_columns": _gather_columns,
    "gather_matches": _gather_matches,
    "scatter_elements": _scatter_elements,
    "histogram": _histogram,
    "sort_groups": _sort_groups,
    "merge_runs": _merge_runs,
    "merge_lists": _merge_lists,
    "matmul_coded": lambda bound, chip: _as_core("matmul", bound, chip),
    "matmul_mx": _matmul_mx,
    "load_scales": _load_scales,
    "drain_scaled": _drain_scaled,
    "dcci": _dcci,
    "set_mm_layout_transform": lambda bound, chip: (
        f"set_ctrl(sbitset{int(bound.attributes['enabled'])}(get_ctrl(), {_LAYOUT_TRANSFORM_BIT}))"
    ),
    "set_mask_mode": lambda bound, chip: f"set_mask_{'count' if bound.attributes['counts'] else 'norm'}()",
    "set_vector_mask": "set_vector_mask($high, $low)",
}
