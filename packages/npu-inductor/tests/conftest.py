import contextlib
import ctypes
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_map_only

import inductor_npu_ext  # noqa: F401
import npu_inductor
from npu_core import plugins, simulator
from npu_core.hookspecs import hookimpl


@pytest.fixture(autouse=True)
def fresh_compiler(monkeypatch):
    monkeypatch.delenv("ASCEND_LAUNCH_BLOCKING", raising=False)
    torch.compiler.reset()
    torch.manual_seed(0)


def _to_npu(tensor):
    """A copy with the same strides and offset, gaps included."""
    elements = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
    return elements.npu().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


@pytest.fixture
def to_npu():
    return lambda values: tree_map_only(torch.Tensor, _to_npu, values)


@pytest.fixture
def check(to_npu):
    """Compile a function for the npu, compare it with eager CPU, and return the statistics."""

    def run(function, *args, fallbacks=(), dynamic=False, reference=None, **tolerance):
        on_npu = to_npu(args)
        with npu_inductor.recording() as statistics:
            result = torch.compile(function, fullgraph=True, dynamic=dynamic)(*on_npu)
        expected = (reference or function)(*args)
        assert {operator.name for operator in statistics.fallbacks} == set(fallbacks)
        # The arguments are compared too, since a kernel must change exactly those that eager does.
        found = tree_map_only(torch.Tensor, torch.Tensor.cpu, (result, on_npu))
        torch.testing.assert_close(found, (expected, args), equal_nan=True, **tolerance)
        return statistics

    return run


class Counts(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("bytes_read", "bytes_written", "cores")]


class TrafficPlugin:
    """Runs kernels step by step under the observer of traffic.cpp."""

    def __init__(self):
        library = simulator.load_plugin_library("test_traffic", [Path(__file__).with_name("traffic.cpp")])
        library.traffic_observer.restype = library.traffic_counts.restype = ctypes.c_void_p
        self.observer, self.counts = library.traffic_observer(), Counts.from_address(library.traffic_counts())
        self.counts.bytes_read = self.counts.bytes_written = self.counts.cores = 0

    @hookimpl
    def npu_options(self, options):
        return replace(options, mode="step")

    @hookimpl
    def npu_launch(self, artifact):
        simulation = simulator.Simulation(artifact)
        return lambda *args: simulation.run(args, self.observer)


@pytest.fixture
def observed():
    """A `with` block whose newly compiled kernels run in step mode. It gives their counts."""

    @contextlib.contextmanager
    def observe():
        plugin = TrafficPlugin()
        with plugins.registered(plugin):
            yield plugin.counts

    return observe
