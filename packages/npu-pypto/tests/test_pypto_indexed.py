"""Gathers, scatters and histograms."""

import pytest
import torch

import pypto_pro.language as pl
from npu_core.errors import AICError

WIDTHS = [
    (torch.int8, torch.int16),
    (torch.float16, torch.int16),
    (torch.float32, torch.int32),
    (torch.int64, torch.int32),
]


def integers(high, *shape):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(high))


@pytest.mark.parametrize(("dtype", "index_type"), WIDTHS, ids=str)
def test_gather_and_scatter_count_through_the_whole_tile(dtype, index_type, on_tiles):
    def step(taken, spread, table, index, tmp):
        pl.gather(taken, table, index, tmp)
        pl.scatter(spread, taken, index)

    table, index = (integers(100, 4, 64) + 1).to(dtype), (torch.arange(64) * 37 % 256).view(2, 32)
    taken, spread, *_ = on_tiles(step, table[:2, :32], table, table, index.to(index_type), index.to(index_type))
    assert torch.equal(taken, table.flatten()[index])
    assert torch.equal(spread, table * torch.isin(torch.arange(256).view(4, 64), index))


def test_gatherb_takes_blocks_by_their_byte_offsets(on_tiles):
    table, blocks = integers(999, 2, 128).half(), integers(16, 2, 8)
    found = on_tiles(pl.gatherb, torch.zeros_like(table), table, (blocks.int() * 32, pl.DT_UINT32))[0]
    assert torch.equal(found, table.view(16, 16)[blocks].view(2, 128))


def test_gathermask_has_seven_patterns(on_tiles):
    def step(source, *results):
        if results:
            pl.gathermask(results[-1], source, pattern_mode=len(results))
            step(source, *results[:-1])

    x = integers(999, 3, 64).float()
    expected = [x[:, 0::2], x[:, 1::2], x[:, 0::4], x[:, 1::4], x[:, 2::4], x[:, 3::4], x]
    torch.testing.assert_close(on_tiles(step, x, *map(torch.zeros_like, expected))[1:], expected, rtol=0, atol=0)


@pytest.mark.parametrize(("mode", "compare"), [(0, torch.eq), (4, torch.gt)])
def test_a_gather_of_five_tiles_lists_the_matches(mode, compare, on_tiles):
    def step(out, x, keys, counts, scratch):
        pl.gather(out, x, keys, counts, scratch, cmp_mode=mode, offset=1000)

    x, keys = integers(9, 8, 64).int(), torch.arange(8).int()[None]
    out, _, _, counts, _ = on_tiles(step, torch.full_like(x, -1), x, keys, keys, x)
    for row in range(8):
        matches = (compare(x[row], row).nonzero().flatten() + 1000 + 64 * row).tolist()
        assert out[row].tolist() == matches + [-1] * (64 - len(matches))
        assert counts[0, row] == 4 * len(matches)


@pytest.mark.parametrize("bits", [16, 32])
def test_histograms_are_cumulative_and_filter_by_the_higher_bytes(bits, on_tiles):
    def step(high, low, x, prefix):
        pl.histogram(high, x, prefix, is_msb=True)
        pl.histogram(low, x, prefix, is_msb=False)

    wanted = torch.arange(200, 232)[:, None] if bits == 16 else torch.tensor(0xC80203)
    x = (wanted + integers(3, 32, 64) * (1 << bits - 16)) << 8 | integers(256, 32, 64)
    prefix = wanted if bits == 16 else torch.tensor([[0xC8], [2], [3]]).expand(3, 64)
    counts = torch.zeros(32, 256, dtype=torch.int32), pl.DT_UINT32
    high, low, *_ = on_tiles(step, counts, counts, x.to(getattr(torch, f"uint{bits}")), prefix.to(torch.uint8))
    bins = torch.arange(256)[:, None, None]
    assert torch.equal(high, (x >> bits - 8 <= bins).sum(2).T.int())
    assert torch.equal(low, ((x & 255 <= bins) & (x >> 8 == wanted)).sum(2).T.int())


@pytest.mark.parametrize(
    ("step", "bad", "message"),
    [
        (lambda out, x, index: pl.gather(out, x, index, index), 64, r"TILE_OUT_OF_BOUNDS.*index 64 at \[0, 5\]"),
        (lambda out, x, index: pl.scatter(out, x, index), -1, r"TILE_OUT_OF_BOUNDS.*at \[0, 5\]"),
        (lambda out, x, index: pl.gatherb(out, x, index), 256, "TILE_OUT_OF_BOUNDS.*holds 256"),
        (lambda out, x, index: pl.gatherb(out, x, index), 4, "MISALIGNED_ACCESS.*holds 4"),
    ],
)
def test_a_bad_index_is_a_fault_at_its_line(step, bad, message, on_tiles, source_line):
    index = torch.zeros(1, 64, dtype=torch.int32)
    index[0, 5] = bad
    with pytest.raises(AICError, match=message) as caught:
        on_tiles(step, index, index, index)
    assert source_line(caught.value.diagnostic.location).startswith("(lambda out, x, index")
