"""The instructions that move data, and the cube's."""

from __future__ import annotations

from npu_core.chips import FRACTAL_ROWS, Arch, Chip, Space
from npu_core.errors import NoSpellingError
from npu_core.ir import BLOCK_BYTES, ZERO, DType, Layout, Tensor, Tile, View, is_multiple, round_up, static
from npu_core.ops.binding import Bound
from npu_core.ops.pto import vector
from npu_core.ops.pto.tiles import by_rows, column_stride, is_aligned, no_path, require_scalars, tile_at

_FACTOR_LAYOUTS = {
    Space.L0A: {Arch.A3: Layout.ZZ, Arch.A5: Layout.NZ},
    Space.L0B: {Arch.A3: Layout.ZN, Arch.A5: Layout.ZN},
}


def _atomic(bound: Bound) -> str:
    return f"AtomicType::Atomic{'Add' if bound.attributes['atomic'] else 'None'}"


def _check_fractal_width(tile: Tile) -> None:
    if tile.type.layout is Layout.NZ and tile.dtype.bits == 64:
        raise NoSpellingError("PTO transfers only fractals whose elements have at most 32 bits")


def _is_nz(bound: Bound, port: str, tile: Tile) -> bool:
    """Whether a port has a window of an NZ tensor. PTO moves those only in whole fractals, and converts nothing."""
    view = bound.window(port)
    if not (isinstance(view, View) and isinstance(view.base, Tensor) and (block := view.base.block)):
        return False
    _check_fractal_width(tile)
    # Out of L0C, f32 can be split into fractals of 8 columns, and i32 cannot.
    widths = {DType.F32: (8, 16), DType.I32: (16,)}.get(view.dtype) if tile.space is Space.L0C else None
    widths = widths or (BLOCK_BYTES * 8 // view.dtype.bits,)
    if tile.type.layout is not Layout.NZ or block not in widths:
        raise NoSpellingError(
            f"`{view.name}` is in fractals of {block} columns, and `{tile.name}` is not",
            hint="give the tile the layout NZ, or pass an ND tensor",
        )
    if any((static(size) or 0) % unit for size, unit in zip(view.shape, (FRACTAL_ROWS, block), strict=True)):
        raise NoSpellingError(f"it moves `{view.name}` only in whole fractals", hint="take the padding along")
    if tile.space is Space.L0C:
        rows, cols, strip = *map(static, view.shape), static(view.base.strides[-1])
        if rows and cols and strip and cols > block and strip != rows * block:
            raise NoSpellingError(f"it writes all rows of `{view.name}` at once", hint="give the tile as many")
    return True


def load(bound: Bound, chip: Chip) -> str:
    dst, pads = tile_at(bound, "dst"), bound.get("rest") is not None
    if _is_nz(bound, "src", dst):
        return "npu::load_nz($bits_dst, $bits_src)"
    if dst.space is Space.UB:
        if dst.type.layout is not Layout.ND:
            return "npu::load_apart($bits_dst, $bits_src)"
        if bound.get("value") is not None:
            require_scalars(bound)
        if pads:
            rest = "$bits_rest, 0" if bound.get("value") is None else "$rest, $scalar_value"
            return f"npu::load<false>($bits_dst, $bits_src); npu::fill({rest})"
        return "npu::load<$keeps_rest>($bits_dst, $bits_src)"
    if dst.type.layout not in (Layout.ND, Layout.NZ) or bound.get("value") is not None:
        raise no_path(None, dst)
    _check_fractal_width(dst)
    if column_stride(bound, "src") not in (1, None):
        raise NoSpellingError(
            f"the lines of `{dst.name}` are not contiguous in GM",
            hint="load it as it lies, and transpose on the way out",
        )
    # The transfer itself fills the rest of each block of fractals with zeros.
    return f"npu::load_{'fractals' if dst.type.layout is Layout.NZ else 'rows'}($bits_dst, $bits_src)"


def store(bound: Bound, chip: Chip) -> str:
    src = tile_at(bound, "src")
    mode, words = (f"<{_atomic(bound)}>", "$dst, $src") if bound.attributes["atomic"] else ("", "$bits_dst, $bits_src")
    if _is_nz(bound, "dst", src):
        return f"npu::store_nz<{_atomic(bound)}>({words})"
    if src.type.layout is Layout.ND and is_aligned(src) and column_stride(bound, "dst") == 1:
        return f"npu::store{mode}({words})"
    return f"npu::store_apart{mode}({words}, $tmp)"


def move(bound: Bound, chip: Chip) -> str:
    dst, src = tile_at(bound, "dst"), tile_at(bound, "src")
    if dst.space is src.space:
        return vector.move_in_ub(bound, chip)
    if dst.space in _FACTOR_LAYOUTS and src.type.layout in (Layout.NZ, Layout.ZN):
        return _to_factor(bound, chip)
    if dst.space in (Space.SCALE_LEFT, Space.SCALE_RIGHT) and src.type.layout is dst.type.layout:
        return "npu::to_scales($dst, $whole_src, $row_src, $col_src)"
    is_contiguous = src.type.layout is Layout.ND or (src.type.layout is Layout.NZ and static(src.pitch or ZERO) == 1)
    if dst.space in (Space.BIAS, Space.SCALING) and is_contiguous and dst.type.rows == 1:
        if chip.arch is Arch.A3 and src.dtype is DType.BF16:
            raise NoSpellingError("it widens a bias only from f16", hint="give the bias as f32")
        return "npu::to_table($dst, $src)"
    if dst.space is Space.L1 and chip.arch is Arch.A5:
        if dst.dtype.bits == 64 or dst.dtype is DType.MASK:
            raise NoSpellingError("PTO moves only elements of up to 32 bits from UB to L1")
        if (src.type.layout, dst.type.layout) == (Layout.ND, Layout.NZ):
            return "npu::insert_fractals($bits_dst, $bits_src)"
        if src.type.layout is dst.type.layout and src.type.layout in (Layout.ND, Layout.NZ):
            return "npu::insert($bits_dst, $bits_src)"
    raise no_path(src, dst)


def _to_factor(bound: Bound, chip: Chip) -> str:
    dst, src = tile_at(bound, "dst"), tile_at(bound, "src")
    if dst.dtype is DType.F8E8M0 or not (dst.dtype.is_float or dst.dtype.is_coded or dst.dtype is DType.I8):
        raise NoSpellingError(f"the cube takes no factors of {dst.dtype}")
    _check_factor(bound, "dst", chip)
    transposes = (src.type.layout is Layout.NZ) != (dst.space is Space.L0A)
    unit = max(FRACTAL_ROWS, src.type.block)
    outer, inner = (src.type.rows, src.type.cols)[:: 1 if src.type.layout is Layout.NZ else -1]
    if transposes and (round_up(outer, FRACTAL_ROWS) % unit or round_up(inner, src.type.block) % unit):
        raise NoSpellingError(
            f"it transposes `{src.name}` in squares of {unit}", hint=f"make its sizes multiples of {unit}"
        )
    # PTO's own check takes a 4-bit element for a byte.
    unsure = src.dtype.bits == 4 and not (is_multiple(src.row, unit) and is_multiple(src.col, unit))
    check = f"npu::require((($row_src) | ($col_src)) % {unit} == 0); " if unsure else ""
    note = "; $depths.note($dst)" if dst.space is Space.L0A and chip.arch is Arch.A3 else ""
    return f"{check}npu::to_factor($dst, $whole_src, $row_src, $col_src){note}"


def _check_factor(bound: Bound, port: str, chip: Chip) -> None:
    """The cube reads a factor as packed fractals, so a window can start only further along the depth."""
    tile = tile_at(bound, port)
    layout = _FACTOR_LAYOUTS[tile.space][chip.arch]
    if layout is Layout.ZZ and tile.dtype is DType.F32 and tile.type.pitch % FRACTAL_ROWS:
        raise NoSpellingError(f"the depth of `{tile.name}` must be a multiple of {FRACTAL_ROWS}")
    if tile.type.layout is not layout:
        raise NoSpellingError(f"`{tile.name}` is {tile.type.layout}, and {tile.space.name} holds {layout}")
    across = [tile.col] if layout is Layout.ZN else [tile.row] if layout is Layout.NZ else [tile.row, tile.col]
    if any(static(start) != 0 for start in across):
        raise NoSpellingError(f"the cube cannot start inside `{tile.name}`", hint="give each part a tile of its own")


def _phase(bound: Bound, kind: str) -> str:
    phase = str(bound.attributes["phase"])
    return f"{kind}::{'Unspecified' if phase == 'none' else phase.capitalize()}"


def matmul(bound: Bound, chip: Chip) -> str:
    dst, lhs, rhs = (tile_at(bound, port) for port in ("dst", "lhs", "rhs"))
    for port in ("lhs", "rhs"):
        _check_factor(bound, port, chip)
    rows_differ = chip.arch is Arch.A5 and lhs.type.pitch != dst.type.pitch
    room = round_up(dst.type.cols, FRACTAL_ROWS) - (static(dst.col) or 0)
    if dst.type.layout is not Layout.NZ or static(dst.row) != 0 or rows_differ or rhs.type.pitch > room:
        raise NoSpellingError(
            f"the cube writes whole tiles, and `{dst.name}` does not have the shape of `{lhs.name}` times `{rhs.name}`",
            hint="give the result a tile of its own, with the rows of one factor's tile and the columns of the other's",
        )
    adds = bound.get("acc") is not None
    if adds and ((acc := tile_at(bound, "acc")).address, acc.col) != (dst.address, dst.col):
        raise NoSpellingError(f"the cube adds to its result, and `{acc.name}` is another tile")
    if static(lhs.cols) == 0 and bound.get("bias") is None:
        return "" if adds else "npu::clear($dst, $lhs, $rhs, $zeros)"
    check = "$depths.check($lhs); " if chip.arch is Arch.A3 else ""
    name, bias = ("matmul", "") if bound.get("bias") is None else ("matmul_bias", ", $bias")
    return f"{check}npu::{name}{'_acc' if adds else ''}<{_phase(bound, 'AccPhase')}>($dst, $lhs, $rhs{bias})"


def drain(bound: Bound, chip: Chip) -> str:
    prefix, target = by_rows(bound, "src"), bound.window("dst").space
    relu = f"ReluPreMode::{'NormalRelu' if bound.attributes['relu'] else 'NoRelu'}"
    phase, words = _phase(bound, "STPhase"), f"${prefix}dst, ${prefix}src"
    if target is Space.GM:
        if not _is_nz(bound, "dst", tile_at(bound, "src")) and column_stride(bound, "dst", prefix) not in (1, None):
            raise NoSpellingError("it writes only rows that are contiguous in GM")
        return f"npu::drain<{phase}, {_atomic(bound)}, {relu}>({words})"
    dst = tile_at(bound, "dst", prefix)
    if target is Space.UB and dst.type.layout in (Layout.ND, Layout.NZ):
        return f"npu::drain_to_ub<{phase}, AccToVecMode::SingleModeVec{dst.subblock or 0}, {relu}>({words})"
    narrows = chip.arch is Arch.A5 or dst.dtype.bits == 16
    if target is Space.L1 and dst.type.layout is Layout.NZ and narrows and bound.attributes["phase"] == "none":
        return f"npu::drain_to_l1<{relu}>({words})"
    raise no_path(tile_at(bound, "src", prefix), dst)


def getval(bound: Bound, chip: Chip) -> str | None:
    require_scalars(bound)
    if bound.dtype is DType.MASK:
        return None
    return "npu::read($src)" if bound.window("src").space is Space.GM else "npu::get($src, 0, 0)"


def setval(bound: Bound, chip: Chip) -> str | None:
    require_scalars(bound)
    if bound.dtype is DType.MASK:
        return None
    if bound.window("dst").space is Space.GM:
        return "npu::write($dst, $scalar_value, $block)"
    return "npu::set($dst, 0, 0, $scalar_value)"


def gather(bound: Bound, chip: Chip) -> str:
    return _indexed(bound, "dst", "npu::gather(${}dst, $src")


def scatter(bound: Bound, chip: Chip) -> str:
    return _indexed(bound, "src", f"npu::scatter<{_atomic(bound)}>($dst, ${{}}src, $block")


def _indexed(bound: Bound, lead: str, head: str) -> str:
    require_scalars(bound)
    masked = bound.get("mask") is not None
    prefix = by_rows(bound, "mask" if masked else lead)
    return f"{head.format(prefix)}, ${prefix}index{f', ${prefix}mask' if masked else ''})"
