"""The loads and stores of vector functions. Each starts `offset` bytes into a tile, and may leave it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from npu_core.chips import Chip
from npu_core.errors import NoSpellingError, UnsupportedError
from npu_core.ir import DType
from npu_core.ops import Access, Bound, Code, Footprint, Instruction, Option, Port
from npu_core.ops.declaration import SWITCH
from npu_pypto.vf.instructions.form import (
    DATA,
    MASK,
    SIZE,
    declare_in,
    lane_size,
    require_narrow,
    result,
    source,
    value,
)

LOADS = {
    "norm": (1, 2, 4, 8),
    "brc": (1, 2, 4),
    "us": (1, 2),
    "ds": (1, 2),
    "unpk": (1, 2, 4),
    "unpk4": (1,),
    "blk": (1, 2, 4, 8),
    "e2b": (2, 4),
}
STORES = {"norm": (1, 2, 4, 8), "first": (1, 2, 4), "pack": (2, 4, 8), "pack4": (4,)}
"""The sizes of lane that each distribution has."""

_REACH = "{core, $site, $tile}, $offset"
_CARRY = Port("carry", Access.UPDATE, dtype=DType.U8, register=True)
_SRC, _INDEX = source("src"), source("index", "integer")
_MASK_BYTES = {"norm": 32, "us": 16, "ds": 64}
_WORDS_AT = "(__ubuf__ uint32_t*)($tile + $offset)"


def _access(
    name: str,
    doc: str,
    access: Access,
    ports: Sequence[Port],
    code: Code,
    spelling: Code,
    options: Mapping[str, Option] | None = None,
    distributions: Mapping[str, tuple[int, ...]] | None = None,
) -> Instruction:
    def check(bound: Bound, chip: Chip) -> None:
        if distributions and lane_size(bound) not in distributions[str(bound.attributes["how"])]:
            raise UnsupportedError(f"there is no `{bound.attributes['how']}` of {lane_size(bound)}-byte lanes")

    place = Port("tile", access, Footprint.ADDRESSED, "any"), value("offset")
    shapes = {"how": Option("norm", tuple(distributions)), "size": SIZE} if distributions else {}
    return declare_in(
        "memory", name, doc, (*place, *ports), DATA, code, spelling, {**shapes, **(options or {})}, check=check
    )


def _spell_load(bound: Bound) -> str:
    how = str(bound.attributes["how"]).upper()
    return f"vlds($as_dst, $at, 0, {how}{'' if how in ('NORM', 'BLK') else '_B$B'})"


def _spell_store(bound: Bound) -> str:
    how = {"norm": "NORM", "first": "ONEPT", "pack": "PK", "pack4": "PK4"}[str(bound.attributes["how"])]
    if how == "NORM" and lane_size(bound) == 8:
        # Both halves of a lane need its bit of the mask.
        return (
            "{ MaskReg halves, spare; pdintlv_b32(halves, spare, $mask, $mask);"
            " pintlv_b32(halves, spare, halves, halves); vsts($as_src, $at, 0, NORM_B32, halves); }"
        )
    return f"vsts($as_src, $at, 0, {how}_B$B, $mask)"


def _indices(bound: Bound, *widths: int) -> tuple[int, str]:
    """The bits of an index, which must be one of `widths`, and the register as unsigned, as the chip takes it."""
    require_narrow(bound)
    index = bound.get("index")
    assert index is not None
    if index.dtype.bits not in widths:
        raise NoSpellingError(f"it takes indices of {' or '.join(map(str, widths))} bits for these elements")
    return index.dtype.bits, f"(RegTensor<uint{index.dtype.bits}_t>&)$index" if index.dtype.is_signed else "$index"


def _spell_gather(bound: Bound) -> str:
    size = lane_size(bound)
    bits, index = _indices(bound, *{1: (16,), 2: (16, 32)}.get(size, (32,)))
    function = "vgather2_bc" if (size, bits) == (2, 32) else "vgather2"
    wide = f"(RegTensor<uint{8 * max(size, 2)}_t>&)"
    return f"{function}({wide}$dst, (__ubuf__ $U*)($tile + $offset), {index}, $mask)"


def _spell_scatter(bound: Bound) -> str:
    _, index = _indices(bound, 16 if lane_size(bound) <= 2 else 32)
    return f"vscatter($as_src, $at, {index}, $mask)"


def _with_mutable_pointer(call: str, pointer: str = "$at") -> str:
    """A call that moves a pointer on, and so needs one that it can change."""
    return f"{{ auto* onward = {pointer}; {call}; }}"


def _elements(bound: Bound, port: str) -> str:
    return f"uint32_t(${port}) / {min(lane_size(bound), 4)}"


_LOAD, _STORE = Access.READ, Access.UPDATE

INSTRUCTIONS = (
    _access(
        "load",
        "Fill a register from an aligned place. `how` distributes elements of `size` bytes over it.",
        _LOAD,
        (result(),),
        lambda bound: f"npu::vf::load<npu::vf::Load::{bound.attributes['how']}, $N>({_REACH}, $dst)",
        _spell_load,
        distributions=LOADS,
    ),
    _access(
        "load_pair",
        "Of 512 bytes, put the even elements of `size` bytes in `dst` and the odd ones in `other`.",
        _LOAD,
        (result(), result("other")),
        f"npu::vf::load_pair<$N>({_REACH}, $dst, $other)",
        "vlds($as_dst, $as_other, $at, 0, DINTLV_B$B)",
        {"size": Option(None, (1, 2, 4))},
    ),
    _access(
        "load_mask",
        "Fill a mask from bits: each once, each twice (`us`), or every other one (`ds`).",
        _LOAD,
        (result(dtype=DType.MASK),),
        lambda bound: f"npu::vf::load_mask<{_MASK_BYTES[str(bound.attributes['how'])]}>({_REACH}, $dst)",
        lambda bound: f"plds($dst, {_WORDS_AT}, 0, {str(bound.attributes['how']).upper()})",
        {"how": Option("norm", tuple(_MASK_BYTES))},
    ),
    _access(
        "load_blocks",
        "Load eight 32-byte blocks that lie `stride` blocks apart. One without a bit of the mask is zero.",
        _LOAD,
        (result(), MASK, value("stride", DType.U16)),
        f"npu::vf::load_blocks({_REACH}, $dst, $mask, $stride)",
        "vsldb($as_dst, $at, uint32_t($stride) << 16, $mask)",
    ),
    _access(
        "prime",
        "Get `carry` ready for an unaligned load from here.",
        _LOAD,
        (_CARRY,),
        "npu::vf::set_reached($carry, $tile.address + ($offset))",
        "vldas($carry, $at)",
    ),
    _access(
        "load_unaligned",
        "Load 256 bytes from where `carry` is ready for, and get it ready for `step` bytes further on.",
        _LOAD,
        (result(), _CARRY, value("step")),
        f"npu::vf::load_unaligned({_REACH}, $dst, $carry, $step)",
        lambda bound: _with_mutable_pointer(f"vldus($as_dst, $carry, onward, {_elements(bound, 'step')}, POST_UPDATE)"),
    ),
    _access(
        "gather",
        "Load the element at each index. A lane is as wide as the wider of the two, and is padded with zeros.",
        _LOAD,
        (result(), _INDEX, MASK),
        f"npu::vf::gather<$N, npu::Bits<$T_index>>({_REACH}, $dst, $index, $mask)",
        _spell_gather,
    ),
    _access(
        "gather_blocks",
        "Load the 32-byte blocks at the first eight byte offsets of `index`.",
        _LOAD,
        (result(), source("index", DType.U32), MASK),
        f"npu::vf::gather_blocks({_REACH}, $dst, $index, $mask)",
        "vgatherb($as_dst, $at, $index, $mask)",
    ),
    _access(
        "store",
        "Store the lanes of the mask at an aligned place: whole, their low half or quarter, or only the `first`.",
        _STORE,
        (_SRC, MASK),
        lambda bound: f"npu::vf::store<npu::vf::Store::{bound.attributes['how']}, $N>({_REACH}, $src, $mask)",
        _spell_store,
        distributions=STORES,
    ),
    _access(
        "store_pair",
        "Store the lanes of the mask from `src` and `other` by turns.",
        _STORE,
        (_SRC, source("other"), MASK),
        f"npu::vf::store_pair<$N>({_REACH}, $src, $other, $mask)",
        "vsts((RegTensor<$U>&)$src, (RegTensor<$U>&)$other, (__ubuf__ $U*)($tile + $offset), 0, INTLV_B$B, $mask)",
        {"size": Option(None, (1, 2, 4))},
    ),
    _access(
        "store_mask",
        "Store the bits of a mask, or with a `step` of 2 every other one.",
        _STORE,
        (MASK,),
        f"npu::vf::store_mask<$step>({_REACH}, $mask)",
        lambda bound: f"psts($mask, {_WORDS_AT}, 0, {'NORM' if bound.attributes['step'] == 1 else 'PK'})",
        {"step": Option(1, (1, 2))},
    ),
    _access(
        "store_blocks",
        "Store each 32-byte block that has a bit of the mask, `stride` blocks apart.",
        _STORE,
        (_SRC, MASK, value("stride", DType.U16)),
        f"npu::vf::store_blocks({_REACH}, $src, $mask, $stride)",
        "vsstb($as_src, $at, uint32_t($stride) << 16, $mask)",
    ),
    _access(
        "store_unaligned",
        "Store the first `count` bytes of `src`. Those after the last whole block stay in `carry`.",
        _STORE,
        (_SRC, _CARRY, value("count")),
        f"npu::vf::store_unaligned({_REACH}, $src, $carry, $count)",
        lambda bound: _with_mutable_pointer(
            f"vstus($carry, {_elements(bound, 'count')}, $as_src, onward, POST_UPDATE)"
        ),
    ),
    _access(
        "store_squeezed",
        "As `vf_store_unaligned`, for the bytes of the last squeeze, behind those that AR counted before it.",
        _STORE,
        (_SRC, _CARRY),
        f"npu::vf::store_squeezed({_REACH}, $src, $carry)",
        "vstur($carry, $as_src, $at, POST_UPDATE)",
    ),
    _access(
        "store_mask_unaligned",
        "As `vf_store_unaligned`, for one bit of the mask for each lane of `size` bytes.",
        _STORE,
        (MASK, _CARRY),
        f"npu::vf::store_unaligned({_REACH}, npu::vf::bits_of_mask<$N>($mask), $carry, 32 / $N)",
        _with_mutable_pointer("pstu($carry, $mask, onward)", "(__ubuf__ $U*)($tile + $offset)"),
        {"size": Option(None, (2, 4))},
    ),
    _access(
        "flush",
        "Store what `carry` still holds. The place is the end of the stores, or if `squeezed` their start.",
        _STORE,
        (_CARRY,),
        "npu::vf::flush({core, $site, $tile}, $carry)",
        lambda bound: "vstar($carry, $at)" if bound.attributes["squeezed"] else "vstas($carry, $at, 0)",
        {"squeezed": SWITCH},
    ),
    _access(
        "scatter",
        "Store each lane of the mask at its index. Of 8-bit elements, the even ones count.",
        _STORE,
        (_SRC, _INDEX, MASK),
        f"npu::vf::scatter<$N, npu::Bits<$T_index>>({_REACH}, $src, $index, $mask)",
        _spell_scatter,
    ),
)
