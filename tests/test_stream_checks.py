"""Reads that nothing orders after a write on another stream, or after a non-blocking copy to the host."""

import functools
import io
import linecache

import pytest
import torch
import torch.distributed as dist

from npu_core import ir, pipeline, plugins, sanitizing
from npu_core.device import ensure_device, npu, observing
from npu_core.hookspecs import hookimpl

COPY = """
@placed(version=1)
def copy(x: pointer(f32), y: pointer(f32)):
    X = tensor(x, f32, [1, 8], [8, 1])
    Y = tensor(y, f32, [1, 8], [8, 1])
    t = tile(ub, f32, [1, 8], ND)
    load(t.at(0), X[0, 0].window(1, 8))
    barrier(pipe="ALL")
    store(Y[0, 0].window(1, 8), t.at(0))
"""


class Found(list):
    """Each finding's kind, and the comment on its line and on that of the write."""

    @hookimpl
    def npu_diagnostic(self, diagnostic):
        places = [one.location for one in (diagnostic, *diagnostic.related)]
        marks = [linecache.getline(place.file, place.line).partition("# ")[2].strip() for place in places]
        self.append((diagnostic.kind if diagnostic.severity == "error" else "warning", *marks))

    __hash__ = object.__hash__
    __eq__ = object.__eq__


@pytest.fixture
def found(monkeypatch):
    ensure_device()
    monkeypatch.setenv("NPU_CHECK", "1")
    monkeypatch.setenv("NPU_SANITIZE", "1")
    with plugins.registered(findings := Found()):
        yield lambda: list(findings)
    observing.stop()
    assert bool(sanitizing.pending_errors) == any(kind != "warning" for kind, *_ in findings)
    sanitizing.pending_errors.clear()


ones = functools.partial(torch.ones, 8, device="npu")


def wait_for_event(side):
    side.record_event().wait()


def wait_through_a_third_stream(side):
    (third := npu.Stream()).wait_stream(side)
    npu.current_stream().wait_stream(third)


def read_a_value_there(side):
    with npu.stream(side):
        ones().sum().item()


WAITS = [
    lambda side: npu.current_stream().wait_stream(side),
    lambda side: side.synchronize(),
    lambda side: side.record_event().synchronize(),
    lambda side: side.record_event().query(),
    lambda side: npu.synchronize(),
    wait_for_event,
    wait_through_a_third_stream,
    read_a_value_there,
]
NO_WAITS = [
    lambda side: None,
    lambda side: side.wait_stream(npu.current_stream()),
    lambda side: side.record_event(),
    lambda side: npu.synchronize(1),
    lambda side: ones().sum().item(),
]


@pytest.mark.parametrize("wait", WAITS + NO_WAITS)
def test_a_result_of_another_stream_needs_a_wait(found, wait):
    with npu.stream(side := npu.Stream()):
        y = ones() * 2  # write
    wait(side)
    y.view(2, 4).sum()  # read
    assert found() == ([] if wait in WAITS else [("STREAM_RACE", "read", "write")])


def test_an_event_orders_only_what_came_before_it(found):
    with npu.stream(side := npu.Stream()):
        early, done = ones(), side.record_event()
        late = ones()  # write
    done.wait()
    early.sum()
    late.cpu()  # read
    assert found() == [("STREAM_RACE", "read", "write")]


def test_writes_before_the_first_stream_count_unless_the_host_has_waited(found):
    settled, copied = ones(), torch.ones(8).npu()
    recent, unwritten = ones(), torch.empty(8, device="npu")
    assert observing.observer is None
    with npu.stream(npu.Stream()):
        unwritten.add_(settled + copied)
        recent.sum()  # read
    assert found() == [("STREAM_RACE", "read")]


def test_streams_may_share_a_tensor_by_columns(found):
    x, side = ones().view(4, 2), npu.Stream()
    npu.synchronize()
    with npu.stream(side):
        x[:, 0] += 1  # write
    x[:, 1] += 1
    assert not found()
    x[0].sum()  # read
    assert found() == [("STREAM_RACE", "read", "write")]


@pytest.mark.parametrize("read", [torch.Tensor.tolist, torch.sum, torch.clone, lambda x: x[0].item()])
def test_the_host_must_wait_for_a_non_blocking_copy(found, read):
    first = ones().to("cpu", non_blocking=True)
    npu.current_stream().synchronize()
    read(first)
    buffer = torch.zeros(16, pin_memory=True)
    buffer[:8].copy_(ones(), non_blocking=True)
    buffer[:8].view(2, 4).to("npu", non_blocking=True), torch.zeros_like(buffer), read(buffer[8:])
    assert not found()
    read(buffer)
    assert [kind for kind, *_ in found()] == ["UNFINISHED_COPY"]


def test_saving_a_copy_reads_it(found):
    copy = ones().to("cpu", non_blocking=True)  # write
    torch.save({"weights": copy}, io.BytesIO())  # read
    assert found() == [("UNFINISHED_COPY", "read", "write")]


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_writes_its_statistics_while_it_trains(found, training):
    x, mean, variance = torch.ones(2, 8, device="npu"), ones(), ones()
    npu.synchronize()
    with npu.stream(npu.Stream()):
        torch.nn.functional.batch_norm(x, mean, variance, training=training)  # write
    mean.sum()  # read
    assert found() == ([("STREAM_RACE", "read", "write")] if training else [])


def test_a_copy_to_pageable_memory_waits_and_an_early_array_is_only_a_warning(found):
    torch.zeros(8).copy_(ones(), non_blocking=True).tolist()
    copy = ones().to("cpu", non_blocking=True)  # write
    copy.numpy()  # read
    assert found() == [("warning", "read", "write")]


def test_the_check_can_be_turned_off(found, monkeypatch):
    monkeypatch.setenv("NPU_CHECK", "0")
    with npu.stream(npu.Stream()):
        y = ones()
    y.to("cpu", non_blocking=True).tolist()
    assert observing.observer is None and not found()


def test_autograd_and_ddp_order_their_own_work(found):
    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        model, side = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 2).npu(), [0]), npu.Stream()
        for _ in range(3):
            hidden = model(torch.ones(3, 8))
            side.wait_stream(npu.current_stream())
            with npu.stream(side):
                hidden = hidden.exp()
            npu.current_stream().wait_stream(side)
            hidden.sum().backward()
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.01 * parameter.grad
    finally:
        dist.destroy_process_group()
    assert not found()


@pytest.mark.slow
def test_a_kernel_is_checked_in_its_first_launch_and_in_later_ones(found):
    launch, side = pipeline.build(ir.parse(COPY)).launch, npu.Stream()
    with npu.stream(side):
        x, y = ones(), ones()  # write
    launch(x, y)  # first
    for _ in range(3):
        npu.synchronize()
        with npu.stream(side):
            launch(x, y)  # later
    y.sum()  # read
    assert found() == [("STREAM_RACE", "first", "write"), ("STREAM_RACE", "read", "later")]


@pytest.mark.slow
@pytest.mark.parametrize("waits", [True, False])
def test_a_compiled_graph_keeps_its_waits(found, waits):
    import inductor_npu_ext  # noqa: F401

    def function(x, side):
        x = x + 1
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            y = x + 1
        if waits:
            torch.npu.current_stream().wait_stream(side)
        return y + 1

    compiled, side = torch.compile(function), npu.Stream()
    for _ in range(2):
        assert compiled(ones(), side).tolist() == [4] * 8
    assert {kind for kind, *_ in found()} == (set() if waits else {"STREAM_RACE"})


@pytest.mark.slow
def test_a_compiled_function_keeps_its_synchronize(found):
    import inductor_npu_ext  # noqa: F401

    @torch.compile  # write
    def fetch(x, waits):
        copy = (x + 1).to("cpu", non_blocking=True)
        if waits:
            torch.npu.synchronize()
        return copy

    assert fetch(ones(), True).tolist() == [2] * 8 and not found()
    copy = fetch(ones(), False)
    copy.tolist()  # read
    assert found() == [("UNFINISHED_COPY", "read", "write")]


def test_a_race_between_streams_is_a_warning_in_a_plain_run(found, monkeypatch):
    monkeypatch.delenv("NPU_SANITIZE")
    with npu.stream(npu.Stream()):
        x = ones()  # write
    x + 1  # read
    assert found() == [("warning", "read", "write")]


def test_races_are_found_inside_a_capture_and_with_its_replay(found):
    x, graph, side = torch.ones(8, device="npu"), npu.NPUGraph(), npu.Stream()
    with npu.graph(graph):
        side.wait_stream(npu.current_stream())
        with npu.stream(side):
            branch = x * 2  # branch
        y = branch + 1  # before the join
        npu.current_stream().wait_stream(side)
    graph.replay()
    y.sum()
    npu.synchronize()
    with npu.stream(side):
        graph.replay()  # replay
    y.sum()  # no wait
    assert found() == [("STREAM_RACE", "before the join", "branch"), ("STREAM_RACE", "no wait", "replay")]
