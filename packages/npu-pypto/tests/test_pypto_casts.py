"""Rounding modes, overflow, and the 8-bit and 4-bit floats over every bit pattern."""

import math

import pytest
import torch

import pypto_pro.language as pl
from npu_pypto import errors

Mode = pl.RoundMode
MODES = [Mode.CAST_RINT, Mode.CAST_ROUND, Mode.CAST_FLOOR, Mode.CAST_CEIL, Mode.CAST_TRUNC]
BYTES = torch.arange(256).to(torch.uint8)[None]


def hif8(code):
    """A sign, a prefix that gives the exponent's width, the exponent in sign and magnitude, and the fraction."""
    sign, bits = (-1) ** (code >> 7), f"{code & 127:07b}"
    if bits.startswith("0000"):
        return sign * 2.0 ** (code % 8 - 23) if code % 8 else math.nan if sign < 0 else 0.0
    if bits == "1101111":
        return sign * math.inf
    prefix, width = next(p for p in (("11", 4), ("10", 3), ("01", 2), ("001", 1), ("0001", 0)) if bits.startswith(p[0]))
    field, fraction = bits[len(prefix) :][:width], bits[len(prefix) + width :]
    exponent = (-1) ** int(field[0]) * int("1" + field[1:], 2) if width else 0
    return sign * 2.0**exponent * (1 + int(fraction, 2) / 2 ** len(fraction))


def signed(*sizes):
    return torch.tensor([*sizes, *(-float(size) for size in sizes)])


VALUES = {
    pl.DT_FP8E4M3FN: BYTES[0].view(torch.float8_e4m3fn).float(),
    pl.DT_FP8E5M2: BYTES[0].view(torch.float8_e5m2).float(),
    pl.DT_HF8: torch.tensor([hif8(code) for code in range(256)]),
    pl.DT_FP4E2M1: signed(0, 0.5, 1, 1.5, 2, 3, 4, 6),
    pl.DT_FP4E1M2: signed(0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75),
}
EIGHT_BITS, FOUR_BITS = list(VALUES)[:3], list(VALUES)[3:]


def nibbles(packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2).long()


def patterns(dtype):
    return torch.arange(-(2**15), 2**15).short().view(dtype).view(2, 1, -1)


def rounded(x, dtype, mode):
    """The value of `dtype` that each of `x` becomes, found among all of its values."""
    table = VALUES[dtype].double()
    ladder, codes = table.where(table.isfinite(), 0).sort(stable=True)
    codes = codes.where(ladder != 0, 0)
    x = x.double().nan_to_num(0).clamp(ladder[0], ladder[-1])
    below, above = torch.searchsorted(ladder, x, right=True) - 1, torch.searchsorted(ladder, x)
    low, high = ladder[below], ladder[above]
    tie, nearer = x - low == high - x, x - low > high - x
    up = {
        Mode.CAST_RINT: nearer | tie & (codes[above] % 2 == 0),
        Mode.CAST_ROUND: nearer | tie & (x > 0),
        Mode.CAST_FLOOR: torch.tensor(False),
        Mode.CAST_CEIL: torch.tensor(True),
        Mode.CAST_TRUNC: x < 0,
    }
    return high.where(up[mode], low).float()


def in_each_mode(source, *results, modes=MODES):
    if results:
        pl.cast(results[0], source, mode=modes[0])
        in_each_mode(source, *results[1:], modes=modes[1:])


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_hif8_has_its_published_range():
    values = VALUES[pl.DT_HF8]
    sizes = values[values.isfinite() & (values > 0)].unique()
    assert (len(sizes), sizes[0], sizes[-1]) == (126, 2.0**-22, 2.0**15)


@pytest.mark.parametrize("dtype", VALUES, ids=str)
def test_every_code_widens_to_its_value(dtype, on_tiles):
    codes = nibbles(BYTES) if dtype in FOUR_BITS else BYTES.long()
    wide = torch.zeros(codes.shape, dtype=torch.bfloat16 if dtype in FOUR_BITS else torch.float32)
    found, expected = on_tiles(pl.cast, wide, (BYTES, dtype))[0].float(), VALUES[dtype][codes]
    assert_same(found, expected)
    assert torch.equal(found.signbit()[found == 0], expected.signbit()[found == 0])


@pytest.mark.parametrize("dtype", EIGHT_BITS, ids=str)
def test_every_value_and_tie_of_an_8_bit_float_and_their_neighbours_narrow_exactly(dtype, on_tiles):
    values = VALUES[dtype][VALUES[dtype].isfinite()].unique()
    x = torch.cat(
        [values, (values[1:] + values[:-1]) / 2, signed(0, 1e-40, 464, 40960, 61440, 3e38, math.inf, math.nan)]
    )
    x = torch.cat([x, x.nextafter(torch.tensor(math.inf)), x.nextafter(torch.tensor(-math.inf))])
    x = torch.nn.functional.pad(x, (0, -len(x) % 32))[None]
    results = on_tiles(in_each_mode, x, *[(torch.zeros(x.shape, dtype=torch.uint8), dtype)] * len(MODES))[1:]
    for codes in results:
        assert_same(VALUES[dtype][codes.long()], rounded(x, dtype, MODES[dtype is pl.DT_HF8]))
    if dtype is not pl.DT_HF8:
        inside, in_torch = x.abs() <= values[-1], torch.float8_e5m2 if dtype is pl.DT_FP8E5M2 else torch.float8_e4m3fn
        assert torch.equal(results[0][inside], x.to(in_torch).view(torch.uint8)[inside])


def test_every_fp16_narrows_to_hif8(on_tiles):
    for x in patterns(torch.float16):
        codes = on_tiles(pl.cast, (torch.zeros(x.shape, dtype=torch.uint8), pl.DT_HF8), x)[0]
        assert_same(VALUES[pl.DT_HF8][codes.long()], rounded(x, pl.DT_HF8, Mode.CAST_ROUND))


@pytest.mark.parametrize("dtype", FOUR_BITS, ids=str)
def test_every_bf16_narrows_to_a_4_bit_float_in_each_mode(dtype, on_tiles):
    for x in patterns(torch.bfloat16):
        blank = torch.zeros(1, x.numel() // 2, dtype=torch.uint8), dtype
        for mode, packed in zip(MODES, on_tiles(in_each_mode, x, *[blank] * len(MODES))[1:], strict=True):
            assert_same(VALUES[dtype][nibbles(packed)], rounded(x, dtype, mode))


def test_every_fp16_rounds_to_an_integer_in_each_mode_and_wraps(on_tiles):
    for x in patterns(torch.float16):
        exact = x.double().nan_to_num(0, 2**31 - 1, -(2**31))
        away = (exact.abs() + 0.5).floor() * exact.sign()
        expected = [exact.round(), away, exact.floor(), exact.ceil(), exact.trunc()]
        found = on_tiles(in_each_mode, x, *[torch.zeros(x.shape, dtype=torch.int8)] * len(MODES))[1:]
        assert_same(found, [each.long().to(torch.int8) for each in expected])


def test_fp32_rounds_to_fp16_in_each_mode(on_tiles):
    def step(*tiles):
        in_each_mode(*tiles, modes=(*MODES, Mode.CAST_ODD, Mode.CAST_NONE))

    x = torch.tensor([[2048.5, 2049, 2051, 2052, -2048.5, -2049, -2051, -2051.5] * 2])
    found = on_tiles(step, x, *[torch.zeros(1, 16).half()] * 7)[1:]
    assert [each[0, :8].tolist() for each in found] == [
        [2048, 2048, 2052, 2052, -2048, -2048, -2052, -2052],
        [2048, 2050, 2052, 2052, -2048, -2050, -2052, -2052],
        [2048, 2048, 2050, 2052, -2050, -2050, -2052, -2052],
        [2050, 2050, 2052, 2052, -2048, -2048, -2050, -2050],
        [2048, 2048, 2050, 2052, -2048, -2048, -2050, -2050],
        [2050, 2050, 2050, 2052, -2050, -2050, -2050, -2050],
        [2048, 2048, 2052, 2052, -2048, -2048, -2052, -2052],
    ]


@pytest.mark.parametrize("soc", ["Ascend950", "Ascend910B"])
def test_casts_to_16_bit_floats_saturate_on_the_950_alone(soc, on_tiles, monkeypatch):
    def step(x, half, brain, nearest):
        pl.cast(half, x)
        pl.cast(brain, x)
        pl.cast(nearest, x, mode=Mode.CAST_RINT)

    monkeypatch.setenv("NPU_SOC", soc)
    x = signed(0, 1.5, 65519, 65520, 1e5, 3.4e38, math.inf, math.nan)[None]
    for found in on_tiles(step, x, x.half(), x.bfloat16(), x.half())[1:]:
        assert_same(found, x.to(found.dtype).nan_to_num() if soc == "Ascend950" else x.to(found.dtype))


def test_casts_between_16_bit_floats_and_from_int32_saturate(on_tiles):
    def step(half, brain, whole, *results):
        pl.cast(results[0], half)
        pl.cast(results[1], brain)
        pl.cast(results[2], whole)

    x = signed(0, 1.5, 3, 1024, 65536, 1e9, math.inf, math.nan)[None]
    sources = x.half(), x.bfloat16(), x.nan_to_num(0, 7, -7).int()
    expected = [sources[0].bfloat16().nan_to_num(), *(source.half().nan_to_num() for source in sources[1:])]
    assert_same(on_tiles(step, *sources, *map(torch.zeros_like, expected))[3:], expected)


def test_which_integer_results_wrap_and_which_saturate(on_tiles):
    cases = [
        (torch.float16, [300, -1], torch.uint8, [44, 255]),
        (torch.float16, [40000, math.inf], torch.int16, [-25536, -1]),
        (torch.float32, [40000, -math.inf], torch.int16, [-25536, 0]),
        (torch.float32, [3e9, math.nan], torch.int32, [2**31 - 1, 0]),
        (torch.int32, [70000, -70000], torch.int16, [4464, -4464]),
        (torch.int32, [300, -1], torch.uint8, [255, 0]),
        (torch.int64, [2**32 + 5, -(2**31) - 1], torch.int32, [5, 2**31 - 1]),
    ]

    def in_pairs(*tiles):
        if tiles:
            pl.cast(tiles[1], tiles[0])
            in_pairs(*tiles[2:])

    operands = [(torch.tensor([x * 16], dtype=a), torch.zeros(1, 32, dtype=b)) for a, x, b, _ in cases]
    found = on_tiles(in_pairs, *(matrix for pair in operands for matrix in pair))[1::2]
    assert [each[0, :2].tolist() for each in found] == [expected for *_, expected in cases]


def test_a_cast_that_the_chip_lacks_is_refused(on_tiles):
    with pytest.raises(errors.DTypeError, match="no cast from DT_FP16 to DT_FP8E5M2"):
        on_tiles(pl.cast, (BYTES, pl.DT_FP8E5M2), BYTES.half())
