"""Products of 8-bit and 4-bit floats, and quantisation on the way out of L0C."""

from __future__ import annotations

from pathlib import Path

from npu_core.chips import Arch, Chip, Pipe, Space
from npu_core.errors import InvalidKernelError
from npu_core.ir import DType
from npu_core.ops import Access, Bound, Footprint, Instruction, Native, Option, Port, Spread, on
from npu_core.ops.declaration import AXIS, SWITCH

FP8 = frozenset({DType.F8E4M3, DType.F8E5M2})
FP4 = frozenset({DType.F4E2M1, DType.F4E1M2})
MX_GROUP = 32
"""Elements along K that share a scale."""
SCALED = {
    DType.F32: (DType.F32, DType.F16, DType.I8, DType.F8E4M3, DType.HF8),
    DType.I32: (DType.F16, DType.I8),
}
"""What a scale can turn each kind of sum into."""

_HEADER = Path(__file__).parent / "native" / "pypto_cube.h"
_PHASE = {"phase": Option("none", ("none", "partial", "final"))}


def can_multiply(lhs: DType, rhs: DType) -> bool:
    """Whether two factors go together: the kinds of FP8 mix, and so do those of FP4."""
    return lhs is rhs or {lhs, rhs} <= FP8 or {lhs, rhs} <= FP4


def _own(name: str, space: Space, dtype: DType, access: Access = Access.READ, *, optional: bool = False) -> Port:
    return Port(name, access, Footprint.OWN, dtype, frozenset({space}), optional=optional)


_PRODUCT = (
    _own("dst", Space.L0C, DType.F32, Access.WRITE),
    Port("lhs", footprint=Footprint.OWN, spaces=frozenset({Space.L0A})),
    Port("rhs", footprint=Footprint.OWN, dtype="any", spaces=frozenset({Space.L0B})),
    _own("acc", Space.L0C, DType.F32, optional=True),
)
_FACTORS = "core, $site, $dst, {$lhs, npu::type_of<$T>}, {$rhs, npu::type_of<$T_rhs>}, npu::optional($acc)"


def _check_factors(bound: Bound, chip: Chip) -> None:
    lhs, rhs = bound.window("lhs").dtype, bound.window("rhs").dtype
    if not can_multiply(lhs, rhs):
        raise InvalidKernelError(f"`{bound.call.op}` cannot multiply {lhs} by {rhs}", kind="WRONG_DTYPE")


def _check_drain(bound: Bound, chip: Chip) -> None:
    dst, src = bound.window("dst"), bound.window("src")
    if dst.dtype not in SCALED[src.dtype] or (bound.attributes["atomic"] and dst.dtype.is_coded):
        raise InvalidKernelError(f"`drain_scaled` cannot turn {src.dtype} into {dst.dtype}", kind="WRONG_DTYPE")
    if dst.space is Space.UB and (chip.arch is not Arch.A5 or bound.attributes["atomic"]):
        raise InvalidKernelError(f"on the {chip.name}, this drain can go only to GM", kind="WRONG_SPACE")


INSTRUCTIONS = (
    Instruction(
        "matmul_coded",
        "`matmul` of 8-bit floats, whose values are taken as f32.",
        (*_PRODUCT, _own("bias", Space.BIAS, DType.F32, optional=True)),
        pipe=Pipe.M,
        dtypes={Arch.A5: FP8 | {DType.HF8}},
        options=_PHASE,
        spread=Spread.MATMUL,
        meaning=Native(f"npu::pypto::matmul_coded({_FACTORS}, npu::optional($bias))"),
        header=_HEADER,
        check=_check_factors,
    ),
    Instruction(
        "matmul_mx",
        "`matmul` in which each 32 elements along K share a power of two. The products of each such group are summed"
        " in f32, and that sum, times both scales, is added to the result with one rounding.",
        (
            *_PRODUCT,
            _own("lhs_scales", Space.SCALE_LEFT, DType.F8E8M0),
            _own("rhs_scales", Space.SCALE_RIGHT, DType.F8E8M0),
        ),
        pipe=Pipe.M,
        dtypes={Arch.A5: FP8 | FP4},
        options=_PHASE,
        spread=Spread.MATMUL,
        meaning=Native(f"npu::pypto::matmul_mx({_FACTORS}, $lhs_scales, $rhs_scales)"),
        header=_HEADER,
        check=_check_factors,
    ),
    Instruction(
        "load_scales",
        "Load the scales of an MX product, which GM holds in pairs along K: `even` has the first of each pair, and"
        " `odd` the second. K runs along `axis`.",
        (
            _own("dst", Space.L1, DType.F8E8M0, Access.WRITE),
            _own("even", Space.GM, DType.F8E8M0),
            _own("odd", Space.GM, DType.F8E8M0),
        ),
        pipe=Pipe.MTE2,
        options={"axis": AXIS},
        spread=Spread.ALL,
        meaning=Native("npu::pypto::load_scales($dst, $even, $odd, $axis)"),
        header=_HEADER,
    ),
    Instruction(
        "drain_scaled",
        "`drain` with a `scale` after the `relu`: one 64-bit word, or a row with one for each column. Bits 13 to 31 are"
        " the top of an f32 factor. An i8 result is rounded (ties to even), gets the signed offset in bits 37 to 45,"
        " and saturates as signed if bit 46 is set, or else as unsigned. Finite values saturate in float types too.",
        (
            Port(
                "dst",
                lambda attributes: Access.ATOMIC if attributes["atomic"] else Access.WRITE,
                dtype="any",
                spaces=frozenset({Space.GM, Space.UB}),
                fractals=True,
            ),
            Port("src", spaces=frozenset({Space.L0C})),
            Port("scale", dtype=DType.I64, spaces=frozenset({Space.SCALING}), scalar=True, broadcast=True),
        ),
        pipe=Pipe.FIX,
        dtypes=on(SCALED),
        options={"relu": SWITCH, "atomic": SWITCH, **_PHASE},
        domain="src",
        meaning=Native("npu::pypto::drain_scaled<$T_dst, $T>(core, $dst, $src, $scale, {$relu, $atomic})"),
        header=_HEADER,
        check=_check_drain,
    ),
)
