"""Instructions that make masks, and those that move or combine values across the lanes of registers."""

from __future__ import annotations

import functools

from npu_core import ir
from npu_core.chips import Arch, Chip, Pipe
from npu_core.errors import InvalidKernelError
from npu_core.ir import DType
from npu_core.ops import Bound, Instruction, Native, Option, Spread
from npu_core.ops.declaration import SWITCH
from npu_pypto.vf.instructions.enums import MaskPattern, MemBarMode
from npu_pypto.vf.instructions.form import (
    DATA,
    INTEGERS,
    MASK,
    REALS,
    REGISTER_BYTES,
    SIZE,
    declare_in,
    is_mask,
    lane_size,
    narrow_only,
    require_narrow,
    result,
    size_of,
    source,
    value,
)

_declare = functools.partial(declare_in, "across")
_NEW_MASK = result(dtype=DType.MASK)
_A, _B = source("a"), source("b")
_REDUCED = REALS | {dtype for dtype in INTEGERS if dtype.bits > 8}
_GROUP = Option(REGISTER_BYTES, (REGISTER_BYTES, ir.BLOCK_BYTES))
_EXPANDED = Option(None, (2, 4))


def _pattern(bound: Bound) -> str:
    pattern, lanes = str(bound.attributes["pattern"]), REGISTER_BYTES // lane_size(bound)
    count = int(pattern[2:]) if pattern[0] == "V" else {"ALLF": 0, "H": lanes // 2, "Q": lanes // 4}.get(pattern, lanes)
    return f"npu::vf::make_mask<$N>(core, $site, $dst, {count}, {pattern[1] if pattern[0] == 'M' else 1})"


def _spell_pattern(bound: Bound) -> str:
    pattern = bound.attributes["pattern"]
    if lane_size(bound) == 8 and pattern in ("ALL", "ALLF", "H", "Q"):
        return f"$dst = pset_b32(PAT_{pattern})"
    require_narrow(bound)
    return f"$dst = pset_b$B(PAT_{pattern})"


def _check_block(bound: Bound, chip: Chip) -> None:
    if not 0 <= int(bound.attributes["block"]) < 8 * lane_size(bound):
        raise InvalidKernelError(f"a register has no block {bound.attributes['block']} of mask bits")


def _interleaving(name: str, doc: str, on_chip: str) -> Instruction:
    def spelling(bound: Bound) -> str:
        if is_mask(bound):
            return f"p{on_chip}_b$B($dst, $other, $a, $b)"
        return f"v{on_chip}($as_dst, $as_other, $as_a, $as_b)"

    code = f"npu::vf::{name}<$N>($dst, $other, $a, $b)"
    return _declare(name, doc, (result(), result("other"), _A, _B), DType, code, narrow_only(spelling), {"size": SIZE})


def _check_packing(bound: Bound, chip: Chip) -> None:
    dst, a = (argument.value.dtype for argument in bound.arguments)
    narrow, wide = (dst, a) if bound.call.op == "vf_pack" else (a, dst)
    doubles = wide.is_integer and wide.bits == 2 * narrow.bits and wide.is_signed == narrow.is_signed
    if not (doubles or narrow is wide is DType.MASK) or (bound.call.op == "vf_pack" and dst.is_signed):
        raise InvalidKernelError(f"`{bound.call.op}` cannot turn {a} into {dst}", kind="WRONG_DTYPE")


def _spell_packing(bound: Bound) -> str:
    name, half = bound.call.op.removeprefix("vf_"), "HIGHER" if bound.attributes["upper"] else "LOWER"
    if is_mask(bound):
        return f"p{name}($dst, $a, {half})"
    if lane_size(bound) == 4:
        # The chip has no 64-bit lanes, so their halves are interleaved with the padding that they need.
        is_signed = name == "unpack" and bound.dtype is DType.I32
        pad = "vshrs(pad, $a, 31, pset_b32(PAT_ALL), MODE_ZEROING)" if is_signed else "vbr(pad, 0)"
        swapped = -1 if bound.attributes["upper"] else 1
        results, sources = ["(RegTensor<$P>&)$dst", "spare"], ["(RegTensor<$P>&)$a", "pad"]
        call = [*results, *sources[::swapped]] if name == "pack" else [*results[::swapped], *sources]
        return f"{{ RegTensor<$P> pad, spare; {pad}; v{'d' if name == 'pack' else ''}intlv({', '.join(call)}); }}"
    return f"v{name}($dst, $a, {half})"


def _reduction(name: str, doc: str, code: str) -> Instruction:
    def spelling(bound: Bound) -> str:
        if bound.attributes["group"] != REGISTER_BYTES:
            return f"vcg{name}($dst, $a, $mask, MODE_ZEROING)"
        if name == "add" and bound.dtype in (DType.I16, DType.U16):
            # The chip gives this sum in 32 bits, of which the low half is kept.
            wide = f"(RegTensor<{'' if bound.dtype is DType.I16 else 'u'}int32_t>&)$dst"
            narrowing = "vpack((RegTensor<uint16_t>&)$dst, (RegTensor<uint32_t>&)$dst, LOWER)"
            return f"vcadd({wide}, $a, $mask, MODE_ZEROING); {narrowing}"
        return f"vc{name}($dst, $a, $mask, MODE_ZEROING)"

    doc += " It goes to the lowest lane, or those of each `group` of bytes to the lowest lanes. The others are zero."
    ports, call = (result(), _A, MASK), f"npu::vf::{code}($dst, $a, $mask)"
    return _declare(f"reduce_{name}", doc, ports, _REDUCED, call, narrow_only(spelling), {"group": _GROUP})


def _spell_count(bound: Bound) -> str:
    order = "DEC_ORDER" if bound.attributes["falling"] else "INC_ORDER"
    if bound.dtype in REALS:
        return f"vci($dst, $start, {order})"
    return f"vci((RegTensor<int${{B}}_t>&)$dst, int${{B}}_t($start), {order})"


def _barrier(bound: Bound) -> str:
    fences = bound.attributes["mode"] in ("VST_VLD", "VV_ALL")
    return "if (npu::kObserved) core.strand($site, npu::kFence)" if fences else "(void)0"


def _unpack(bound: Bound) -> str:
    dtype = bound.dtype or DType.MASK
    return f"npu::vf::unpack<{size_of(dtype)}, {'true' if dtype.is_signed else 'false'}>($dst, $a, $upper)"


INSTRUCTIONS = (
    _declare(
        "mask",
        "The mask of a `pattern` of lanes of `size` bytes.",
        (_NEW_MASK,),
        (),
        _pattern,
        _spell_pattern,
        {"pattern": Option(None, tuple(MaskPattern.__members__)), "size": SIZE},
    ),
    _declare(
        "mask_first",
        "The mask of the first `count` lanes of `size` bytes.",
        (_NEW_MASK, value("count", DType.U32)),
        (),
        "npu::vf::make_mask<$N>(core, $site, $dst, $count, 1)",
        lambda bound: (
            "{ uint32_t npu_left = $count; $dst = plt_b$B(npu_left, POST_UPDATE); }"
            if lane_size(bound) < 8
            else "{ uint32_t npu_left = $count < 32 ? 2 * $count : 64; $dst = plt_b32(npu_left, POST_UPDATE); }"
        ),
        {"size": SIZE},
    ),
    _declare(
        "mask_of_bits",
        "The mask whose lanes of `size` bytes are the bits of one `block` of `a`.",
        (_NEW_MASK, _A),
        DATA,
        "npu::vf::mask_of_bits<$N>($dst, $a, $block)",
        "movvp($dst, (RegTensor<$U>&)$a, $block)",
        {"size": _EXPANDED, "block": Option(0)},
        check=_check_block,
    ),
    _declare(
        "mask_of_unit",
        "The mask whose lanes of `size` bytes are the bits of the vector unit's mask, which are `high` and `low`.",
        (_NEW_MASK, value("high", DType.U64), value("low", DType.U64)),
        (),
        "npu::vf::mask_of_scalars<$N>($dst, $high, $low)",
        "$dst = movp_b$B()",
        {"size": _EXPANDED},
    ),
    _declare(
        "count",
        "`start` plus the number of each lane, or if `falling` the same from the highest lane down.",
        (result(), value("start", "main")),
        INTEGERS | REALS,
        "npu::vf::count_from<$T>(core, $site, $dst, $start, $falling)",
        narrow_only(_spell_count),
        {"falling": SWITCH},
    ),
    _interleaving("interleave", "The lanes of `a` and `b` by turns, through `dst` and then `other`.", "intlv"),
    _interleaving(
        "deinterleave", "The even lanes of `a` and then `b` in `dst`, and the odd ones in `other`.", "dintlv"
    ),
    _declare(
        "pack",
        "The low half of each lane of `a`, in the lower or the `upper` half of `dst`. Its other half is zero.",
        (result(), source("a", "any")),
        {DType.MASK, *(dtype for dtype in INTEGERS if dtype.bits < 64)},
        "npu::vf::pack<$N>($dst, $a, $upper)",
        _spell_packing,
        {"upper": SWITCH},
        check=_check_packing,
    ),
    _declare(
        "unpack",
        "The lower or the `upper` half of the lanes of `a`, each twice as wide.",
        (result(dtype="any"), _A),
        {DType.MASK, *(dtype for dtype in INTEGERS if dtype.bits < 64)},
        _unpack,
        _spell_packing,
        {"upper": SWITCH},
        check=_check_packing,
    ),
    _declare(
        "permute",
        "`dst[i] = a[index[i] % lanes]`.",
        (result(), _A, source("index", "integer")),
        (dtype for dtype in DATA if dtype.bits <= 32),
        "npu::vf::permute<$N>($dst, $a, $index)",
        "vselr((RegTensor<$U>&)$dst, (RegTensor<$U>&)$a, (RegTensor<$U>&)$index)",
    ),
    _declare(
        "squeeze",
        "The lanes of the mask side by side, and then zeros. If `counted`, their bytes are added to the register AR.",
        (result(), _A, MASK),
        (dtype for dtype in INTEGERS | REALS if dtype.bits <= 32),
        "npu::vf::squeeze<$N>(core, $dst, $a, $mask, $counted)",
        lambda bound: f"vsqz($dst, $a, $mask, MODE_{'' if bound.attributes['counted'] else 'NO_'}STORED)",
        {"counted": SWITCH},
    ),
    _declare(
        "count_before",
        "In each lane, how many lanes of the mask lie below it.",
        (result(), MASK),
        (dtype for dtype in INTEGERS if dtype.bits <= 32),
        "npu::vf::count_before<$N>($dst, $mask)",
        "vusqz($dst, $mask)",
    ),
    _declare(
        "histogram",
        "`old` plus how many bytes of `a` equal, or if `cumulative` do not exceed, each lower or `upper` value.",
        (result(), source("old"), source("a", DType.U8), MASK),
        {DType.U16},
        "npu::vf::histogram($dst, $old, $a, $mask, $upper, $cumulative)",
        lambda bound: (
            f"$dst = $old; {'c' if bound.attributes['cumulative'] else 'd'}histv2($dst, $a, $mask,"
            f" Bin_N{int(bound.attributes['upper'])})"
        ),
        {"upper": SWITCH, "cumulative": SWITCH},
    ),
    _reduction("add", "The sum, as a binary tree of neighbours.", "sum<$T, $group>"),
    _reduction("max", "The greatest lane, and for a whole register its index.", "extreme<$T, $group, true>"),
    _reduction("min", "The least lane, and for a whole register its index.", "extreme<$T, $group, false>"),
    _declare(
        "add_pairs",
        "The sums of neighbouring lanes, in the lower half.",
        (result(), _A, MASK),
        REALS,
        "npu::vf::sum<$T, 2 * $N>($dst, $a, $mask)",
        "vcpadd($dst, $a, $mask, MODE_ZEROING)",
    ),
    _declare(
        "barrier",
        "Make one kind of access to UB wait for another.",
        (),
        (),
        _barrier,
        lambda bound: f"mem_bar({bound.attributes['mode']})",
        {"mode": Option("VST_VLD", tuple(MemBarMode.__members__))},
    ),
    _declare(
        "clear_count",
        "Zero the register AR.",
        (),
        (),
        "core.special[0] = core.special[1] = 0",
        "sprclr(SPR_AR)",
    ),
    Instruction(
        "squeezed_bytes",
        "The register AR: the bytes that squeezes have counted.",
        (),
        pipe=Pipe.S,
        dtypes={Arch.A5: frozenset()},
        has_result=True,
        spread=Spread.NONE,
        meaning=Native("core.special[0]"),
        spelling={"ascend": "get_ar()"},
    ),
)
