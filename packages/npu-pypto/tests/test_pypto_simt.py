"""SIMT functions."""

import pytest
import torch

import pypto_pro.language as pl
from npu_core.errors import AICError
from npu_pypto import errors

Flat = pl.Tensor[[pl.DYNAMIC], pl.DT_INT32]


@pl.simt.function
def digits(*parts):
    return parts[0] if len(parts) == 1 else digits(*parts[:-1]) * 10 + parts[-1]


@pl.simt.function(max_threads=64)
def describe_threads(out):
    thread, size, core = pl.simt.thread_idx(), pl.simt.block_dim(), pl.simt.block_idx().x
    place = core * 24 + pl.simt.linear_thread_idx()
    if place >= out.shape[0]:
        return
    out[place] = digits(pl.simt.grid_dim().x, size.x, size.y, size.z, thread.x, thread.y, thread.z)


def test_threads_know_their_place_and_may_return_early(for_ascend):
    @pl.jit()
    def kernel(out: Flat):
        pl.simt.launch(describe_threads, threads=(4, 3, 2), args=(out,))

    out = torch.zeros(60, dtype=torch.int32, device="npu")
    kernel[None, 3](out)
    places = [x * 100 + y * 10 + z for z in range(2) for y in range(3) for x in range(4)]
    assert out.tolist() == [3432000 + place for place in places * 3][:60]
    text = for_ascend(kernel)
    assert "__simt_vf__ __launch_bounds__(24) inline void threads(__gm__ uint8_t* out" in text
    assert "cce::async_invoke<simt::threads>(cce::dim3{24, 1, 1}, out" in text


@pl.simt.function(max_threads=32)
def prefix_sums(out, src, step: pl.DT_INT32, reach: pl.DT_INT32):
    thread, total = pl.simt.thread_idx().x, 0
    for at in pl.range(thread + reach):
        total = total + src[0, at]
    out[0, thread // step] = total


@pl.jit()
def scan(x: Flat, y: Flat, step: pl.DT_INT32, reach: pl.DT_INT32):
    tiles = pl.make_tile_group(type=pl.TileType([1, 32], pl.DT_INT32), addrs=0, mutex_ids=[0, 1])
    pl.set_validshape(tiles[0], [1, x.shape[0]])
    pl.load(tiles[0], x, [0])
    pl.simt.launch(prefix_sums, threads=32, args=(tiles[1], tiles[0], step, reach))
    pl.store(y, tiles[1], [0])


def test_a_launch_holds_its_tiles_and_each_thread_has_its_own_variables():
    x, y = torch.randint(100, (32,), dtype=torch.int32), torch.zeros(32, dtype=torch.int32, device="npu")
    scan(x.npu(), y, 1, 1)
    assert torch.equal(y.cpu(), x.cumsum(0).int())


def test_a_thread_that_leaves_its_tensor_stops_the_kernel():
    fill = pl.simt.function(max_threads=2048)(lambda out: pl.setval(out, pl.simt.thread_idx().x, 1))

    @pl.jit()
    def kernel(out: Flat):
        pl.simt.launch(fill, threads=2048, args=(out,))

    with pytest.raises(AICError, match="GM_OUT_OF_BOUNDS"):
        kernel(torch.zeros(100, dtype=torch.int32, device="npu"))


MISTAKES = {
    "pl.simt.launch(idle, threads=(8, 8), args=(tile,))": "64 threads exceed",
    "pl.simt.launch(idle, threads=x.shape[0], args=(tile,))": "must be known at compile time",
    "pl.simt.launch(idle, threads=8, args=tile)": "must be a tuple",
    "pl.simt.launch(helper, threads=8, args=(tile,))": "not a launchable",
    "pl.simt.launch(valued, threads=8, args=(tile,))": "cannot return a value",
    "pl.simt.launch(tiled, threads=8, args=(tile,))": "not supported inside a SIMT function",
    "pl.simt.launch(nested, threads=8, args=(tile,))": "cannot be started inside",
    "pl.simt.launch(typed, threads=8, args=(x.shape[0],))": "annotated as pl.DT_FP32",
    "pl.simt.thread_idx()": "only be used inside a SIMT function",
    "helper(tile)": "only be used inside a SIMT function",
    "pl.simt.function(max_threads=4096)": r"\[1, 2048\]",
}
FUNCTIONS = """
launchable = pl.simt.function(max_threads=32)
helper = pl.simt.function(lambda tile: None)
idle = launchable(lambda tile: None)
valued = launchable(lambda tile: 1)
tiled = launchable(lambda tile: pl.add(tile, tile, tile))
nested = launchable(lambda tile: pl.simt.launch(idle, threads=1, args=(tile,)))
@launchable
def typed(value: pl.DT_FP32): pass
@pl.jit()
def kernel(x: pl.Tensor[[pl.DYNAMIC], pl.DT_FP32]):
    tile = pl.make_tile(pl.TileType([1, 32], pl.DT_FP32), addr=0)
    {}
"""


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_refused_at_its_line(mistake, define, source_line):
    with pytest.raises(errors.ParserError, match=MISTAKES[mistake]) as caught:
        define(FUNCTIONS.format(mistake))["kernel"](torch.zeros(4, device="npu"))
    assert source_line([*caught.value.diagnostic.location.chain()][-1]) == mistake
