import ctypes
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from npu_core import ops, pipeline, plugins, simulator
from npu_core.errors import LaunchError
from npu_core.hookspecs import hookimpl
from npu_core.ir import DType

KERNEL = """
@logical(version=1)
def k(x: pointer(f32), y: pointer(f16)):
    X = tensor(x, f32, [3, 100], [100, 1])
    Y = tensor(y, f16, [3, 100], [100, 1])
    with host:
        block_dim = 3
    for c in parallel((100, 128)):
        Y[block_idx, c] = cast({}(X[block_idx, c]), f16)
"""


class Counting:
    """A plugin that brings its own observer."""

    def __init__(self, order):
        self.library = simulator.load_plugin_library("counting", [Path(__file__).with_name("counting_observer.cpp")])
        self.library.observer.restype = ctypes.c_void_p
        self.order = order

    @hookimpl
    def npu_options(self, options):
        return replace(options, mode="step")

    @hookimpl
    def npu_launch(self, artifact):
        simulation = simulator.Simulation(artifact)
        return lambda *args: simulation.run(args, self.library.observer(), self.order)


@pytest.mark.parametrize(("order", "first_core"), [(simulator.Order.FREE, 0), (simulator.Order.DESCENDING, 2)])
def test_a_plugin_sees_cores_accesses_and_syncs(parse, order, first_core):
    plugin, x, y = Counting(order), torch.randn(3, 100), torch.empty(3, 100, dtype=torch.float16)
    with plugins.registered(plugin):
        pipeline.build(parse(KERNEL.format("abs"))).launch(x, y)
    assert torch.equal(y, x.abs().half())
    assert [plugin.library.count(index) for index in range(6)] == [3, 3, 1200, 600, 12, first_core]


def test_a_fast_kernel_cannot_be_observed(parse):
    artifact = pipeline.build(parse(KERNEL.format("abs")), pipeline.Options(mode="fast")).artifact
    assert "core.step" not in artifact.sources.files["kernel.cpp"]
    with pytest.raises(LaunchError, match="step mode"):
        simulator.Simulation(artifact).run([None, None], order=simulator.Order.ASCENDING)


def test_a_plugin_adds_an_elementwise_instruction_with_one_declaration(parse):
    class Cubing:
        @hookimpl
        def npu_instructions(self):
            return [ops.unary("cube_of", "`a` cubed.", "$a * $a * $a", ops.on([DType.F32]), lambda a: a**3)]

    x, y = torch.randn(3, 100), torch.empty(3, 100, dtype=torch.float16)
    with plugins.registered(Cubing()):
        pipeline.build(parse(KERNEL.format("cube_of"))).launch(x, y)
    assert torch.equal(y, (x * x * x).half())
