"""The fused patterns of transformers, each at a size that takes the same kind of tiling as a real one."""

import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map

import npu_inductor
from npu_core.chips import current_chip

WORKLOADS = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/workloads.py"))["WORKLOADS"]
SHAPES = {
    "add_sum": [(200, 1024), (1, 1024)],
    "swiglu": [(40, 4096), (40, 4096)],
    "bias_gelu": [(33, 3072), (3072,)],
    "add_rms_norm": [(70, 4096), (70, 4096), (4096,)],
    "layer_norm": [(131, 768), (768,), (768,)],
    "masked_softmax": [(3, 50, 512), (50, 512)],
    "long_log_softmax": [(3, 151936)],
    "rope": [(3, 200, 128), (200, 128), (200, 128)],
    "column_sum": [(300, 1024), (300, 1024)],
    "transpose_add": [(300, 200), (200, 300)],
    "short_rows": [(9001, 8)],
    "rows_of_2": [(9001, 2)],
    "rows_of_3": [(9001, 3), (3,), (3,)],
    "rows_of_5": [(9001, 5), (9001, 5)],
    "rows_of_16": [(9001, 16)],
    "adam_step": [(100_037,)] * 4,
}
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
TOLERANCES = {
    torch.float32: {"rtol": 1e-5, "atol": 2e-5},
    torch.float16: {"rtol": 2e-3, "atol": 1e-4},
    torch.bfloat16: {"rtol": 1.6e-2, "atol": 1e-4},
}
# Each workload runs in one dtype in the quick suite.
CASES = [
    pytest.param(name, dtype, id=f"{name}-{dtype}", marks=() if number % 3 == which else pytest.mark.slow)
    for number, name in enumerate(WORKLOADS)
    for which, dtype in enumerate(DTYPES)
]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_a_workload_is_one_kernel_that_rounds_only_its_results(check, name, dtype):
    function, shapes = WORKLOADS[name][0], SHAPES[name]

    def precisely(*args):
        return tree_map(lambda result: result.to(dtype), function(*(arg.double() for arg in args)))

    args = [torch.randn(shape).to(dtype) for shape in shapes]
    assert len(check(function, *args, reference=precisely, **TOLERANCES[dtype]).kernels) == 1


LEAN = {
    "bias": (lambda x, b: x + b, [(1024, 1536), (1536,)], False),
    "weight": (lambda x, w: F.rms_norm(x, w.shape, w), [(1500, 1000), (1000,)], False),
    "few rows": (lambda x: x.softmax(-1), [(70, 1000)], False),
    "mask": (WORKLOADS["masked_softmax"][0], [(12, 512, 256), (512, 256)], False),
    "rope": (WORKLOADS["rope"][0], [(32, 512, 128), (512, 128), (512, 128)], False),
    "long rows": (lambda x: x.softmax(-1), [(64, 16000)], False),
    "dynamic rows": (lambda x: x.softmax(-1), [(200, 500)], True),
    "embedding": (lambda x: x[torch.arange(200, device=x.device) ** 2 % 200] * 2, [(200, 768)], False),
}


@pytest.mark.parametrize(("function", "shapes", "dynamic"), LEAN.values(), ids=LEAN)
def test_a_kernel_moves_little_more_than_it_must_and_uses_all_cores(check, observed, function, shapes, dynamic):
    args = [torch.randn(shape) for shape in shapes]
    with observed() as counts:
        check(function, *args, dynamic=dynamic)
    least = sum(arg.nbytes for arg in args) + args[0].nbytes
    assert least <= counts.bytes_read + counts.bytes_written <= 1.05 * least
    assert counts.cores == current_chip().vector_cores


@pytest.mark.parametrize(("shape", "axis"), [((2, 300_000), 1), ((4096, 128), 0)])
def test_a_few_long_reductions_are_split_over_all_cores(check, observed, shape, axis):
    with observed() as counts:
        check(lambda x: x.amax(axis), torch.randn(shape))
    assert counts.cores == current_chip().vector_cores


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_long_scan_is_split_over_all_cores(check, observed, dynamic):
    # The sum of any run of these is exact. That of every other one is not.
    terms = torch.randint(-4, 5, (100_003,)) + 2**20 * (-1) ** torch.arange(100_003)
    with observed() as counts:
        check(lambda x: x.cumsum(0), terms.float(), dynamic=dynamic, rtol=0, atol=0)
    assert counts.cores == current_chip().vector_cores


def test_a_dynamic_kernel_owes_nothing_to_its_first_call(observed):
    def softmax(x):
        return x.softmax(-1)

    with observed() as counts, torch._inductor.config.patch(fx_graph_cache=False):
        folders = []
        for first in (1500, 600), (3, 5):
            torch.compiler.reset()
            compiled = torch.compile(softmax, dynamic=True)
            with npu_inductor.recording() as statistics:
                compiled(torch.ones(first).npu())
            folders += statistics.kernels.values()
        assert folders[0] == folders[1]
        for shape in (9000, 8), (700, 100), (130, 600), (64, 9000):
            counts.bytes_read = counts.cores = 0
            x = torch.randn(shape)
            torch.testing.assert_close(compiled(x.npu()).cpu(), softmax(x))
            assert (counts.bytes_read, counts.cores) == (x.nbytes, current_chip().vector_cores)


def test_the_readmes_add_and_sum_is_shared_among_cores(check, observed):
    with observed() as counts:
        check(WORKLOADS["add_sum"][0], torch.ones(32, 1024), torch.arange(1024.0)[None] % 5)
    assert counts.cores > 1
