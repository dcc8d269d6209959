"""The stand-ins for torchair, npugraph_ex and npugraphs."""

import pytest
import torch

from npu_core.device.compiling.graph_backends import NPUGRAPH_EX
from npu_core.device.compiling.notices import say_once
from npu_core.device.torch_npu.dynamo import npugraph_ex, torchair


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    say_once.cache_clear()


def ones():
    return torch.ones(3, device="npu")


def add_to_multiply(graph_module, inputs, config):
    for node in graph_module.graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
        node.target = torch.ops.aten.mul.Tensor


@pytest.mark.parametrize(("backend", "name"), [("npu", "torchair"), ("npugraph_ex",) * 2, ("npugraphs",) * 2])
def test_a_named_backend_trains_and_says_once_that_it_stands_in(backend, name, capsys):
    x = ones().requires_grad_()
    torch.compile(lambda x: x * 3, backend=backend)(torch.compile(lambda x: x * x, backend=backend)(x)).sum().backward()
    assert x.grad.tolist() == [6, 6, 6]
    assert capsys.readouterr().err.count(f"A stand-in serves the backend {name}:") == 1


def test_a_config_takes_torchairs_options_and_runs_its_passes():
    config = torchair.CompilerConfig()
    config.mode = "reduce-overhead"
    config.experimental_config.frozen_parameter = True
    config.post_grad_custom_post_pass = add_to_multiply
    assert (config.mode.value, config.experimental_config.frozen_parameter.value) == ("reduce-overhead", "1")

    def function(x):
        with torchair.scope.npu_stream_switch("side"):
            return torchair.scope.npu_wait_tensor(x, x) + 5

    assert torchair.inference.cache_compile(function, config=config)(ones()).tolist() == [5, 5, 5]


def test_options_patterns_and_decompositions_that_change_results_are_followed(monkeypatch):
    options = {"post_grad_custom_pre_pass": add_to_multiply, "clone_input": False}
    assert torch.compile(lambda x: x + 5, backend="npugraph_ex", options=options)(ones()).tolist() == [5, 5, 5]

    backend = torchair.get_npu_backend(custom_decompositions={torch.ops.aten.neg.default: lambda x: x * 7})
    assert torch.compile(lambda x: -x, backend=backend)(ones()).tolist() == [7, 7, 7]

    monkeypatch.setattr(NPUGRAPH_EX, "replacements", [])
    npugraph_ex.register_replacement(lambda x: torch.nn.functional.silu(x).neg(), lambda x: x * 9, [ones()])
    compiled = torch.compile(lambda x: -torch.nn.functional.silu(x), backend="npugraph_ex")
    assert compiled(ones()).tolist() == [9, 9, 9]


def test_misspelt_options_are_errors():
    config = torchair.CompilerConfig()
    with pytest.raises(ValueError, match=r"no option 'frozen_parameters'\. Did you mean 'frozen_parameter'"):
        config.experimental_config.frozen_parameters = True
    with pytest.raises(ValueError, match="must be one of 'max-autotune'"):
        config.mode = "reduce_overhead"
    with pytest.raises(Exception, match="no option 'clone_inputs'"):
        torch.compile(lambda x: x + 1, backend="npugraph_ex", options={"clone_inputs": False})(ones())
    with pytest.raises(RuntimeError, match="Unexpected optimization option npu_backends"):
        torch.compile(lambda x: x + 1, options={"npu_backends": "mlir"})
