"""A graph captures the kernels of every front end."""

import pytest
import torch

import inductor_npu_ext  # noqa: F401
import pypto_pro.language as pl
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.standin import language as T

Row = pl.Tensor[[1, 8], pl.DT_FP32]


def pypto():
    @pl.jit()
    def double(x: Row, out: Row):
        tile = pl.make_tile(pl.TileType([1, 8], pl.DT_FP32), addr=0)
        pl.load(tile, x, [0, 0])
        pl.system.bar_all()
        pl.add(tile, tile, tile)
        pl.system.bar_all()
        pl.store(out, tile, [0, 0])

    return lambda x: (double(x, out := torch.empty_like(x)), out)[1]


def tile_lang():
    @T.prim_func
    def double(X: T.Tensor((1, 8)), Y: T.Tensor((1, 8))):
        with T.Kernel(1, is_npu=True):
            tile = T.alloc_ub((1, 8), "float32")
            T.copy(X, tile)
            T.vadd(tile, tile, tile)
            T.copy(tile, Y)

    return tilelang.compile(double, 1, target="npuir")


def inductor():
    torch.compiler.reset()
    return torch.compile(lambda x: x + x)


@pytest.mark.slow
@pytest.mark.parametrize("front_end", [pypto, tile_lang, inductor])
def test_a_launch_runs_at_each_replay_and_not_in_the_capture(front_end, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ASCEND_LAUNCH_BLOCKING")
    double, x, graph = front_end(), torch.zeros(1, 8, device="npu"), torch.npu.NPUGraph()
    double(x)
    with torch.npu.graph(graph):
        first = double(x)
        y = double(double(first + 1))
    assert first.isnan().all()
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert y.eq(8 * value + 4).all()
