"""What the kernels of torch.compile would ask of a chip, by the profiler."""

import runpy
from pathlib import Path

import pytest
import torch

profiled = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/profiles.py"))["profiled"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_product_overlaps_its_loads_its_moves_and_the_cube_unit(dynamic):
    a, b = torch.randint(-2, 3, (128, 4000)).half(), torch.randint(-2, 3, (4000, 128)).half()
    result, [found] = profiled(torch.mm, a.npu(), b.npu(), dynamic=dynamic)
    torch.testing.assert_close(result.cpu(), a @ b)
    assert found.modelled_timeline_cycles < found.modelled_busy_cycles("MTE2") + found.modelled_busy_cycles("M") / 2
