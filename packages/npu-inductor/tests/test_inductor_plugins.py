"""Plugins that lower their own operators, or change how kernels are built."""

from dataclasses import replace

import pytest
import torch

import npu_inductor
from npu_core import ir, ops, pipeline, plugins
from npu_core.hookspecs import hookimpl


@torch.library.custom_op("test_plugin::scaled_cube", mutates_args=())
def scaled_cube(x: torch.Tensor, scale: float) -> tuple[torch.Tensor, torch.Tensor]:
    return x**3 * scale, x.mean(-1)


@scaled_cube.register_fake
def _(x, scale):
    return torch.empty_like(x), x.new_empty(x.shape[:-1])


class Plugin:
    def __init__(self, lowering):
        self.lowering = lowering

    @hookimpl
    def npu_instructions(self):
        return [ops.unary("cubed", "`a` cubed.", "$a * $a * $a", ops.on([ir.DType.F32]), lambda a: a**3)]

    @hookimpl
    def npu_lowerings(self):
        return [("test_plugin::scaled_cube", self.lowering)]


@pytest.fixture(autouse=True)
def uncached():
    """These plugins share one file, so the caches cannot tell them apart."""
    with torch._inductor.config.patch(fx_graph_cache=False):
        yield


def model(x):
    cube, mean = scaled_cube(x + 1, 0.5)
    return cube - mean[:, None]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_lowered_operator_fuses_with_its_neighbours(check, dynamic):
    def lowering(x, scale):
        return npu_inductor.instruction("cubed", x) * scale, x.sum(-1) / x.shape[-1]

    with plugins.registered(Plugin(lowering)):
        statistics = check(model, torch.randn(6, 40), dynamic=dynamic)
    assert len(statistics.kernels) == 1
    assert "test_plugin.scaled_cube.default" in {operator.name for operator in statistics.lowered}


@pytest.mark.parametrize(
    ("lowering", "reason"),
    [
        (lambda x, scale: NotImplemented, "it has no lowering"),
        (
            lambda x, scale: (x.i0(), x[:, 0]),
            "its lowering uses aten.i0.default, and the instruction table has no `i0`",
        ),
    ],
    ids=["declined", "not lowered"],
)
def test_an_operator_runs_eagerly_where_its_lowering_cannot_serve(check, lowering, reason):
    with plugins.registered(Plugin(lowering)):
        statistics = check(model, torch.randn(6, 40), fallbacks=["test_plugin.scaled_cube.default"])
    assert [operator.reason for operator in statistics.fallbacks] == [reason]


def test_an_operator_runs_eagerly_on_a_dtype_that_its_instruction_lacks(check):
    class Narrow:
        @hookimpl
        def npu_instructions(self):
            return [ops.unary(name, "Wrong.", "$a", ops.on([ir.DType.F16]), torch.neg) for name in ("i0", "flipped")]

    def both(x, n):
        return x.i0(), npu_inductor.instruction("flipped", n)

    with plugins.registered(Narrow()):
        eager = ["aten.i0.default", "npu_inductor.instruction.default"]
        statistics = check(both, torch.randn(9), torch.arange(9), fallbacks=eager)
    reasons = " ".join(operator.reason for operator in statistics.fallbacks)
    assert "has no way to do `i0` on f32" in reasons and "`flipped` does not take i64" in reasons


def test_a_lowering_with_the_wrong_shape_is_an_error():
    with (
        plugins.registered(Plugin(lambda x, scale: (x, x))),
        pytest.raises(Exception, match="where the operator gives"),
    ):
        torch.compile(model)(torch.randn(6, 40).npu())


def test_a_kernel_may_be_built_without_the_wrapper(check):
    class Bare:
        @hookimpl
        def npu_options(self, options):
            return replace(options, wrapper=False)

    with plugins.registered(Bare()):
        [folder] = check(lambda x: x * 17, torch.randn(9)).kernels.values()
    assert not (folder / "inductor_wrapper.cpp").exists()


def test_an_instruction_runs_as_its_reference_outside_a_compiled_graph():
    assert npu_inductor.instruction("hypot", torch.tensor([3.0]), torch.tensor(4.0)).tolist() == [5]


def test_an_instruction_with_no_spelling_warns_here_and_falls_back_for_a_chip(monkeypatch, capfd):
    class Unspelled:
        @hookimpl
        def npu_instructions(self):
            return [ops.unary("fourth", "`a` to the fourth.", "$a * $a * $a * $a", ops.on([ir.DType.F32]))]

    with plugins.registered(Unspelled()):
        assert pipeline.spelling_fault("fourth", ir.DType.F32) == ""
        assert "on a chip it falls back" in capfd.readouterr().err
        monkeypatch.setenv("NPU_COMPILE_TARGET", "ascend")
        assert "cannot write `fourth`" in pipeline.spelling_fault("fourth", ir.DType.F32)
