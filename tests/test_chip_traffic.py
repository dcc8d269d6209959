"""What the kernels of torch.compile would ask of a chip, by the profiler."""

import pytest
import torch
import torch.nn.functional as F

import inductor_npu_ext  # noqa: F401
from npu_core import plugins
from npu_core.hookspecs import hookimpl
from npu_debug.profile import profile


def profile_of(function, *tensors, dynamic=False):
    found = []

    class Profiling:
        @hookimpl
        def npu_launch(self, artifact):
            return lambda *args: found.append(profile(artifact, args))

    torch.compiler.reset()
    with plugins.registered(Profiling()):
        result = torch.compile(function, dynamic=dynamic)(*(tensor.npu() for tensor in tensors))
    torch.testing.assert_close(result.cpu(), function(*tensors))
    [one] = found
    return one


@pytest.mark.parametrize("function", [lambda x, b: (x + b).relu(), lambda x, w: F.rms_norm(x, w.shape, w)])
def test_rows_that_fit_ub_cross_once_and_on_every_core(function):
    found = profile_of(function, torch.randn(1500, 1000), torch.randn(1000))
    assert len(found.cores) == 64 and found.gm_bytes <= 1.05 * found.least_gm_bytes


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_product_overlaps_its_loads_its_moves_and_the_cube_unit(dynamic):
    a, b = torch.randint(-2, 3, (128, 4000)).half(), torch.randint(-2, 3, (4000, 128)).half()
    found = profile_of(torch.mm, a, b, dynamic=dynamic)
    assert found.modelled_cycles < found.modelled_busy_cycles("MTE2") + found.modelled_busy_cycles("M") / 2
