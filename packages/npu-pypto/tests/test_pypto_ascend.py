"""What the target `ascend` writes for the instructions that only PyPTO has. Nothing here runs on a chip."""

import pytest

from npu_core import ir, pipeline
from npu_core.chips import find_chip
from npu_core.errors import NoSpellingError

TILES = {
    "x": "ub, f32, [8, 64], ND",
    "y": "ub, f32, [8, 128], ND",
    "row": "ub, f32, [1, 256], ND",
    "other": "ub, f32, [1, 256], ND",
    "h": "ub, f16, [8, 64], ND",
    "brain": "ub, bf16, [8, 64], ND",
    "small": "ub, i8, [8, 64], ND",
    "nibbles": "ub, f4e2m1, [8, 64], ND",
    "short": "ub, u16, [8, 64], ND",
    "index": "ub, i32, [8, 64], ND",
    "bins": "ub, i32, [8, 256], ND",
    "column": "ub, f32, [8, 1], DN",
    "prefix": "ub, u8, [32, 1], DN",
    "staged": "l1, f4e2m1, [64, 64], NZ",
    "pairs": "l1, f8e8m0, [64, 2], ZZ",
    "left": "l0a, f8e4m3, [64, 64], NZ",
    "right": "l0b, f8e5m2, [64, 64], ZN",
    "of_left": "scale_left, f8e8m0, [64, 2], ZZ",
    "of_right": "scale_right, f8e8m0, [2, 64], NN",
    "words": "scaling, i64, [1, 64], ND",
    "total": "l0c, f32, [64, 64], NZ",
}
KERNEL = """
@placed(version=1)
def kernel(p: pointer(u8), n: i64):
    Out = tensor(p, i8, [64, 64], [64, 1])
    Scales = tensor(p, f8e8m0, [64, 4, 2], [8, 2, 1])
    Packed = tensor(p, f4e2m1, [64, 128], [128, 1])
{tiles}
    with {unit}:
        {call}
"""
SCALES = "Scales[0, 1, {}].window((64, 0, 1), (1, 1, 1))"


def written(unit, call, chip="Ascend950"):
    tiles = "\n".join(f"    {name} = tile({kind})" for name, kind in TILES.items() if f"{name}.at" in call)
    options = pipeline.Options(find_chip(chip), "ascend")
    kernel = pipeline.lower(ir.parse(KERNEL.format(tiles=tiles, unit=unit, call=call)), options)
    return pipeline.generate(kernel, options).files["kernel.cpp"]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("addc(x.at(0), x.at(2048), x.at(4096), x.at(6144))", "TADD(x, x, x_3)"),
        ("widening_fma(x.at(0), h.at(2048), f16(2.0), x.at(0))", "TAXPY(x, h, "),
        ("quantise(small.at(0), x.at(2048), column.at(4096).along(1), 0.0)", "pypto::quantise(small, x, column)"),
        ("cast_wrapping(small.at(0), h.at(2048), mode='ceil')", "CAST_CEIL, SaturationMode::OFF"),
        ("cast_saturating(h.at(0), x.at(2048), mode='odd')", "CAST_ODD, SaturationMode::ON"),
        ("cast_coded(nibbles.at(0), brain.at(2048))", "tile<npu::UB, float4_e2m1x2_t, 8, 64>(0)"),
        ("gather_elements(x.at(0), y.at(2048), index.at(8192))", "TGATHER(x, y, index, index)"),
        ("gather_columns(x.at(0), y.at(2048), first=1, step=2)", "MaskPattern::P1010>(x, y)"),
        ("scatter_elements(y.at(2048), x.at(0), index.at(8192))", "TSCATTER(y, x, index)"),
        ("histogram(bins.at(0), short.at(8192), prefix.at(9216, 0, 1), highest=True)", "HistByte::BYTE_1"),
        ("sort_groups(y.at(2048), x.at(0), index.at(8192))", "pypto::sort_groups(y, x, index)"),
        ("merge_runs(row.at(0), other.at(1024), 64)", "TMRGSORT(row, other, "),
        ("merge_lists(row.at(0), row.at(1024), other.at(2048), other.at(3072), exhausted=True)", "true>(row, taken, "),
    ],
)
def test_vector_instructions(call, expected):
    assert expected in written("vector", call)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("matmul_coded(total.at(0), left.at(0), right.at(0))", "npu::matmul<AccPhase::Unspecified>"),
        (
            "matmul_mx(total.at(0), left.at(0), right.at(0), total.at(0), of_left.at(0), of_right.at(0),"
            " phase='final')",
            "pypto::matmul_mx<AccPhase::Final, true>(total, left, of_left, right, of_right)",
        ),
        (f"load_scales(pairs.at(0), {SCALES.format(0)}, {SCALES.format(1)}, axis=1)", "Layout::MX_A_ND, false>"),
        ("move(of_left.at(0), pairs.at(0))", "npu::to_scales(of_left, pairs, 0, 0)"),
        ("load(staged.at(0), Packed[0, 64].window(64, 64))", "npu::gm<uint8_t>(p, 32, 64, 32, 64, 1)"),
        ("load(staged.at(0), Packed[0, n].window(64, 64))", "npu::require("),
        (
            "drain_scaled(Out, total.at(0), n, relu=True)",
            "AtomicNone, ReluPreMode::NormalRelu>(p_gm, total, int64_t(n))",
        ),
        ("drain_scaled(Out, total.at(0), words.at(0).along(0))", "(p_gm, total, words)"),
    ],
)
def test_cube_instructions(call, expected):
    assert expected in written("cube", call)


@pytest.mark.parametrize(
    ("chip", "unit", "call", "reason"),
    [
        ("910B", "vector", "quantise(small.at(0), x.at(2048), column.at(4096).along(1), 0.0)", "overwrites"),
        ("950", "vector", "gather_elements(small.at(0), small.at(2048), index.at(8192))", "8 bits by indices of 32"),
        ("950", "vector", "gather_columns(y.at(0, 8, 32), x.at(4096), first=0, step=2)", "without gaps"),
        ("950", "cube", "load(staged.at(0), Packed[0, 1].window(64, 64))", "in pairs"),
    ],
)
def test_what_pto_lacks_is_refused_with_the_reason(chip, unit, call, reason):
    with pytest.raises(NoSpellingError, match=reason):
        written(unit, call, f"Ascend{chip}")
