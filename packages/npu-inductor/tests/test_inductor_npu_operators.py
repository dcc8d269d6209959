"""Declared operators, a plugin's and torch_npu's: eager, differentiated and compiled."""

import pytest
import torch
from torch.testing import assert_close

import npu_inductor
from npu_core import plugins
from npu_core.device import torch_npu
from npu_core.device.operators import checks, operator
from npu_core.hookspecs import hookimpl


@operator("npu_test_scale(Tensor self, Tensor factor, *, float bias=1.0) -> Tensor", gradients=("input", "factor"))
def scale(input, factor, bias):
    checks.require_floats(input=input)
    return input * factor + bias


@operator("npu_test_views(Tensor x, Tensor y) -> (Tensor, Tensor)")
def views(x, y):
    return x, y.T


@operator("npu_test_add_(Tensor(a!) x, Tensor y) -> Tensor(a!)", in_place=("x",))
def add_(x, y):
    return x.add_(y)


@operator("npu_test_store(Tensor x, Tensor y) -> (Tensor, Tensor)", in_place=("y",))
def store(x, y):
    return y.copy_(x), -x


class Plugin:
    @hookimpl
    def npu_operators(self):
        return [scale, views, add_, store]


@pytest.fixture
def _plugin():
    with plugins.registered(Plugin()):
        yield


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="npu").to(dtype)


@pytest.mark.usefixtures("_plugin")
@pytest.mark.parametrize(
    ("name", "reference", "returned"),
    [
        ("npu_test_scale", lambda x, y: x * y + 1, [None]),
        ("npu_test_views", lambda x, y: (x, y.T), [None, None]),
        ("npu_test_add_", lambda x, y: x.add_(y), [0]),
        ("npu_test_store", lambda x, y: (y.copy_(x), -x), [1, None]),
    ],
)
class TestAPluginsOperator:
    def test_it_runs_eagerly_and_returns_only_the_arguments_that_it_declares(self, name, reference, returned):
        arguments = randn(3, 3), randn(3, 3)
        copies = [x.clone() for x in arguments]
        results = getattr(torch_npu, name)(*arguments)
        assert_close((results, arguments), (reference(*copies), copies))
        owners = {x.data_ptr(): index for index, x in enumerate(arguments)}
        results = results if isinstance(results, tuple) else [results]
        assert [owners.get(x.data_ptr()) for x in results] == returned
        assert all(x.is_contiguous() for x in results)

    def test_it_refuses_other_devices(self, name, reference, returned):
        x = randn(3, 3)
        for arguments, message in [
            ((x.cpu(), x.cpu()), "only on the npu"),
            ((x, x.cpu()), "is on cpu"),
            ((x, x.to("npu:1")), "the same device"),
        ]:
            with pytest.raises(RuntimeError, match=message):
                getattr(torch_npu, name)(*arguments)

    @pytest.mark.slow
    def test_it_compiles_and_keeps_writes_whose_results_are_unused(self, name, reference, returned):
        def model(function, x, y):
            function(x, y)
            return function(x + 1, y * 2)

        arguments = randn(3, 3), randn(3, 3)
        copies = [x.clone() for x in arguments]
        with npu_inductor.recording() as statistics:
            results = torch.compile(model, fullgraph=True, dynamic=True)(getattr(torch_npu, name), *arguments)
        assert_close((results, arguments), (model(reference, *copies), copies))
        assert bool(statistics.fallbacks) == (returned[0] is not None)


@pytest.mark.usefixtures("_plugin")
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_plugins_operator_has_gradients_and_names_itself_in_refusals(compiled):
    x, factor = randn(4, 8).requires_grad_(), randn(8).requires_grad_()
    with pytest.raises(RuntimeError, match="npu_test_scale: input is int32, but the Ascend950"):
        torch_npu.npu_test_scale(x.int(), factor)

    def model(x, factor):
        return torch.ops.npu.npu_test_scale(input=x.exp(), factor=factor, bias=3).relu()

    with npu_inductor.recording() as statistics:
        y = (torch.compile(model, fullgraph=True) if compiled else model)(x, factor)
        assert len(statistics.kernels) == (1 if compiled else 0)
        gradients = torch.autograd.grad(y.sum(), (x, factor))
    assert_close(gradients, torch.autograd.grad((x.exp() * factor + 3).relu().sum(), (x, factor)))
    assert not statistics.fallbacks


@pytest.mark.slow
def test_norms_rope_and_activations_fuse():
    def layer(x, residual, gamma, cos, positions):
        y, _, total = torch_npu.npu_add_rms_norm(x, residual, gamma)
        query, key = torch_npu.npu_mrope(positions, y, total, cos, 32, mrope_section=[0, 0, 0])
        turned = torch_npu.npu_rotary_mul(query.unflatten(1, (2, 32)), cos[:, None], cos[:, None]).flatten(1)
        return torch_npu.npu_swiglu(turned) + torch_npu.npu_clipped_swiglu(torch_npu.npu_rms_norm(key, gamma)[0])

    arguments = randn(5, 64), randn(5, 64), randn(64), randn(5, 32), torch.randperm(5, device="npu")
    with npu_inductor.recording() as statistics:
        assert_close(torch.compile(layer, fullgraph=True, dynamic=True)(*arguments), layer(*arguments))
    assert not statistics.fallbacks
