"""Sorts and merges against torch's stable sort. Values repeat, so the order of equal ones counts."""

import math

import pytest
import torch

import pypto_pro.language as pl
from npu_core.errors import AICError
from npu_pypto import errors

FLOATS = pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)


def sample(*shape, dtype=torch.float32):
    x = torch.randint(-9, 10, shape, generator=torch.Generator().manual_seed(shape[-1])).to(dtype) / 4
    x[..., 3:6] = torch.tensor([-math.inf, math.nan, math.inf])
    return x


def records(values, indices):
    """The pairs in order, as the bits of rows of 8-byte records."""
    values, order = values.sort(stable=True, descending=True)
    bits = values.view(torch.int32) if values.itemsize == 4 else values.view(torch.uint16).int()
    return torch.stack([bits, indices.expand_as(order).gather(-1, order).int()], -1).flatten(-2)


def blank(rows, count, dtype):
    return torch.zeros(rows, 2 * count, dtype=torch.int32).view(dtype)


def positions(count):
    return torch.arange(count, dtype=torch.int32)[None]


@FLOATS
@pytest.mark.parametrize("index_rows", [1, 3])
def test_sort32_sorts_each_group_and_a_short_last_one(dtype, index_rows, on_tiles):
    def step(out, values, index, tmp):
        pl.set_validshape(values, [3, 75])
        pl.sort32(out, values, index, tmp)

    x, index = sample(3, 96, dtype=dtype), 1000 - positions(96 * index_rows).view(index_rows, 96)
    found = on_tiles(step, blank(3, 96, dtype), x, (index, pl.DT_UINT32), x)[0].view(torch.int32)
    groups = [records(x[:, part], index[:, part]) for part in (slice(32), slice(32, 64), slice(64, 75))]
    assert torch.equal(found, torch.cat([*groups, blank(3, 21, torch.int32)], 1))


@FLOATS
def test_two_rounds_of_mrgsort_finish_a_sort_of_512(dtype, on_tiles):
    def step(even, odd, values, index):
        pl.sort32(even, values, index)
        pl.mrgsort(odd, even, block_len=even.shape[1] // 16)
        pl.mrgsort(even, odd, block_len=even.shape[1] // 4)

    x = sample(1, 512, dtype=dtype)
    whole, quarters, *_ = on_tiles(step, blank(1, 512, dtype), blank(1, 512, dtype), x, positions(512))
    assert torch.equal(quarters.view(torch.int32).view(4, -1), records(x.view(4, -1), positions(512).view(4, -1)))
    assert torch.equal(whole.view(torch.int32), records(x, positions(512)))


@FLOATS
@pytest.mark.parametrize(("lengths", "kept"), [((32, 8), 40), ((8, 24, 16), 20), ((4, 32, 12, 16), 64)])
def test_mrgsort2_keeps_the_greatest_of_its_lists(dtype, lengths, kept, on_tiles):
    def step(out, tmp, first, second, *others):
        pl.mrgsort2(first, second, out, tmp, *others)

    x, index = sample(1, sum(lengths), dtype=dtype), positions(sum(lengths))
    lists = [records(*pair).view(dtype) for pair in zip(x.split(lengths, 1), index.split(lengths, 1), strict=True)]
    found = on_tiles(step, blank(1, kept, dtype), blank(1, 64, dtype), *lists)[0]
    assert torch.equal(found.view(torch.int32), records(x, index)[:, : 2 * kept])


def test_an_exhausted_merge_stops_with_its_first_empty_list(on_tiles):
    def step(out, tmp, first, second):
        pl.mrgsort2(first, second, out, tmp, exhausted=True)

    lists = [records(torch.tensor([x]), positions(4)).view(torch.float32) for x in ([9.0, 8, 6, 5], [7.0, 3, 2, 1])]
    found = on_tiles(step, blank(1, 8, torch.float32), blank(1, 8, torch.float32), *lists)[0][0, ::2]
    assert found[:5].tolist() == [9, 8, 7, 6, 5]
    assert found[5:].isnan().all()


def test_a_short_group_needs_scratch_space_even_if_only_the_run_shows_it(on_tiles):
    def known(out, values, index):
        pl.set_validshape(values, [1, 20])
        pl.sort32(out, values, index)

    def hidden(out, values, index):
        pl.set_validshape(values, [1, index[0, 20]])
        pl.sort32(out, values, index)

    for step, error in ((known, errors.ShapeError), (hidden, AICError)):
        with pytest.raises(error, match="fewer than 32"):
            on_tiles(step, blank(1, 32, torch.float32), sample(1, 32), positions(32))


@pytest.mark.parametrize(("length", "message"), [(7, "whole records"), (0, "whole records"), (32, "four blocks")])
def test_mrgsort_refuses_blocks_that_do_not_fit(length, message, on_tiles):
    with pytest.raises(errors.ArgumentError, match=message):
        on_tiles(lambda out, src: pl.mrgsort(out, src, block_len=length), sample(1, 64), sample(1, 64))
