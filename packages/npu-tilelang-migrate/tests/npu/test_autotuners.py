"""TileLang's autotuners offer their configurations through the core's hook."""

import pytest
import torch

from npu_core import plugins
from npu_core.errors import MemoryOverflowError
from npu_core.hookspecs import hookimpl
from npu_tilelang_migrate import standin as tilelang
from npu_tilelang_migrate.standin import language as T

TOO_LARGE = 1 << 17


def copy(n, block):
    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, block), is_npu=True) as (cid, _):
            tile = T.alloc_ub((block,), "float32")
            count = T.min(block, n - cid * block)
            T.copy(X[cid * block], tile, size=[count])
            T.copy(tile, Y[cid * block], size=[count])

    return main


def tuned(*blocks, **options):
    jitted = tilelang.jit(target="npuir", out_idx=[-1])(copy)
    return tilelang.autotune(configs=[{"block": block} for block in blocks], **options)(jitted)


class TakeLast:
    def __init__(self):
        self.searches = []

    @hookimpl
    def npu_autotune(self, search):
        self.searches.append(search)
        return len(search.configs) - 1


def test_the_first_configuration_that_fits_is_taken():
    assert tuned(TOO_LARGE, 64, 32)(128).config == {"block": 64}
    tuner = tilelang.autotuner.AutoTuner(lambda block: copy(128, block), [{"block": TOO_LARGE}, {"block": 64}])
    assert tuner.set_compile_args(out_idx=[-1], target="npuir").run().config == {"block": 64}
    with pytest.raises(MemoryOverflowError):
        tuned(TOO_LARGE, 2 * TOO_LARGE)(128)


def test_a_plugin_chooses_once_for_each_set_of_arguments():
    function, plugin = tuned(32, 64), TakeLast()
    with plugins.registered(plugin):
        assert function(128).config == function(n=128).config == {"block": 64}
        assert function(128, block=64).config == {}
    [search] = plugin.searches
    assert (search.function, search.key, search.location.file) == ("copy", "n=128", __file__)


def test_the_benchmark_checks_the_supplied_inputs_against_the_reference():
    plugin = TakeLast()
    with plugins.registered(plugin):
        for value in (0.0, 1.0):
            tuned(64, ref_prog=torch.neg, supply_prog=lambda _, value=value: [torch.full((128,), value).npu()])(128)
    plugin.searches[0].benchmark(0)
    with pytest.raises(AssertionError, match="128 of 128 elements differ"):
        plugin.searches[1].benchmark(0)
