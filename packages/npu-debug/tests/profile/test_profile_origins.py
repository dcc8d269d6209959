"""Each eager operator gets a row, with the module and the line that it comes from."""

import copy
import inspect

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

from npu_core import device
from npu_core.base.inbox import Inbox
from npu_core.chips import current_chip
from npu_core.profiling import roofline
from npu_debug.profile import groups
from npu_debug.profile.launches import Launches
from npu_debug.profile.recording.recorder import Recorder


def record(work):
    """What `npu profile` receives of a function that takes a tensor on the npu."""
    device.ensure_device()
    x, received = torch.ones(64, 64, device="npu"), Launches()
    inbox = Inbox(received.receive)
    recorder = Recorder(inbox.address)
    recorder.start()
    try:
        work(x)
    finally:
        recorder.stop()
        assert inbox.close() == 0
    return received.run()


def calls(run):
    return {
        (operator.name.partition("::")[2], origin.module, origin.is_backward): count
        for operator in run.operators
        for origin, count in operator.calls.items()
    }


class Model(nn.Module):
    def __init__(self, run_layer=lambda layer, x: layer(x)):
        super().__init__()
        self.run_layer, self.layers = run_layer, nn.ModuleList([nn.Tanh(), nn.Sigmoid()])

    def forward(self, x):
        for layer in self.layers:
            x = self.run_layer(layer, x)
        return x.exp()


def test_an_eager_operator_takes_the_roofline_of_its_tensors():
    run = record(lambda x: [x @ x.t() for _ in range(3)])
    [product] = run.operators
    expected = roofline.estimate(roofline.Work(3 * 64 * 64 * 4, 0, 2 * 64**3, 4), current_chip()).microseconds
    assert (product.name, product.estimate, product.count) == ("aten::mm", "roofline", 3)
    assert run.modelled_us == pytest.approx(3 * expected)


def test_a_backward_operator_has_the_module_and_the_line_of_its_forward():
    run = record(lambda x: Model()(x.requires_grad_()).backward(x.detach()))
    forward = [("tanh", "Model.layers.0"), ("sigmoid", "Model.layers.1"), ("exp", "Model")]
    backward = [("tanh_backward", "Model.layers.0"), ("sigmoid_backward", "Model.layers.1"), ("mul", "Model")]
    assert list(calls(run)) == [(*call, False) for call in forward] + [(*call, True) for call in reversed(backward)]
    lines, first = inspect.getsourcelines(Model.forward)
    last_line = groups.by_line(run)[__file__, first + len(lines) - 1]
    assert last_line.calls == {"aten::exp": 1, "aten::mul": 1} and last_line.backward_us > 0
    modules = groups.by_module(run)
    assert modules["Model",].total_us == pytest.approx(run.modelled_us)
    assert modules["Model", "layers"].calls.total() == 4


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_recomputes_as_backward_work_of_the_same_module(use_reentrant):
    model = Model(lambda layer, x: checkpoint(layer, x, use_reentrant=use_reentrant))
    found = calls(record(lambda x: [model(x.requires_grad_()).sum().backward() for _ in range(3)]))
    for name, module in (("tanh", "Model.layers.0"), ("sigmoid", "Model.layers.1")):
        assert [found[name, module, False], found[name, module, True], found[f"{name}_backward", module, True]] == [
            3
        ] * 3
    assert found["mul", "Model", True] == 3


def test_two_models_of_one_class_are_told_apart_and_one_made_anew_is_not():
    first, second = nn.Tanh(), nn.Tanh()
    found = calls(record(lambda x: [nn.Sigmoid()(second(first(x))) for _ in range(2)]))
    assert found == {("tanh", "Tanh", False): 2, ("tanh", "Tanh #2", False): 2, ("sigmoid", "Sigmoid", False): 2}


def test_a_module_outside_the_model_counts_below_each_of_its_callers():
    shared = nn.Sequential(nn.Softplus())
    model = nn.Sequential(*(Model(lambda _, x: shared(x)) for _ in range(2)))
    found = {module: count for (name, module, _), count in calls(record(model)).items() if name == "softplus"}
    assert found == {"Sequential.0.Sequential.0": 2, "Sequential.1.Sequential.0": 2}


def test_operators_on_fake_tensors_run_and_do_not_count():
    def work(x):
        with FakeTensorMode() as mode:
            mode.from_tensor(x).sin()
        x.cos()

    assert calls(record(work)) == {("cos", "", False): 1}


def test_a_graph_counts_at_each_replay_and_not_at_its_capture():
    def work(x):
        from npu_core.device import torch_npu

        with torch.npu.graph(graph := torch.npu.NPUGraph()):
            torch_npu.npu_swiglu(x.exp())
        for _ in range(3):
            graph.replay()

    assert calls(record(work)) == {("exp", "", False): 3, ("npu_swiglu", "", False): 3}


def test_a_fused_operator_is_one_row_also_under_torch_npus_profiler():
    def work(x):
        from npu_core.device import torch_npu

        with torch_npu.profiler.profile():
            torch_npu.npu_swiglu(x)

    assert calls(record(work)) == {("npu_swiglu", "", False): 1}


def test_a_model_can_be_copied_while_it_is_watched():
    assert calls(record(lambda x: copy.deepcopy(nn.Linear(4, 4).npu()))) == {("clone", "", False): 1}


def test_the_peak_of_memory_outlasts_a_reset_by_the_script():
    def work(x):
        torch.npu.reset_peak_memory_stats()
        x.repeat(256, 1)
        peaks.append(torch.npu.max_memory_allocated())
        torch.npu.reset_peak_memory_stats()
        x.neg()
        peaks.append(torch.npu.max_memory_allocated())

    peaks = []
    assert record(work).peak_memory_bytes == peaks[0] > peaks[1]


def test_products_in_place_count_their_arithmetic_and_a_comparison_has_a_row():
    def work(x):
        x @ x
        x.clone().addmm_(x, x)
        x.clone()[None].baddbmm_(x[None], x[None])
        x.addbmm(x[None], x[None])
        x.equal(x.t())

    found = {operator.name.removeprefix("aten::"): operator for operator in record(work).operators}
    assert {found[name].least_arithmetic_us for name in ("addmm_", "baddbmm_", "addbmm")} == {
        found["mm"].least_arithmetic_us
    }
    assert found["equal"].gm_bytes == 2 * 64 * 64 * 4
