"""A capture runs nothing, and a replay repeats its work on the same memory."""

import gc
import threading

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from npu_core import plugins
from npu_core.device.operators import operator
from npu_core.device.operators.table import define_operators
from npu_core.device.recording import streams
from npu_core.hookspecs import hookimpl


def capture(work, **options):
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph, **options):
        result = work()
    return graph, result


@pytest.fixture
def x():
    yield torch.arange(1.0, 5.0, device="npu")
    assert not streams.recording


def test_nothing_runs_until_the_replay(x):
    def work():
        assert torch.npu.is_current_stream_capturing()
        return x.add_(1) * 2

    graph, y = capture(work)
    assert x.tolist() == [1, 2, 3, 4] and y.isnan().all() and not torch.npu.is_current_stream_capturing()
    graph.replay()
    graph.replay()
    assert (x.tolist(), y.tolist()) == ([3, 4, 5, 6], [6, 8, 10, 12])


def test_a_replay_uses_the_captured_memory_and_the_captured_host_values(x):
    scale, offset, moved = torch.tensor(2.0), torch.full_like(x, 10), torch.full_like(x, 100)
    graph, y = capture(lambda: x * scale + offset + moved)
    scale.fill_(0), moved.resize_(10_000).zero_(), x.fill_(1)
    offset = torch.zeros_like(x)
    bystanders = [torch.full_like(x, 7) for _ in range(8)]
    graph.replay()
    assert y.tolist() == [112] * 4 and all(each.eq(7).all() for each in bystanders)


def assigned(x):
    y = x.clone()
    y[0], y[x.long() % 2] = 5.0, x[:1]
    return y


PROGRAMS = {
    "indices": lambda x: F.embedding(x.argsort(descending=True), x.outer(x))[x.argmax(0, keepdim=True)],
    "integer division": lambda x: 12 // x.long(),
    "factories": lambda x: torch.arange(4, device=x.device) + torch.where(x > 2, torch.eye(4, device=x.device), 0.5),
    "out": lambda x: torch.cat([x, x], out=x.new_empty(0)),
    "growth": lambda x: (x * 2).resize_(1000)[:4] + (x * 3)._lazy_clone(),
    "assignment": assigned,
    "views": lambda x: torch.view_as_complex((x + 1).unfold(0, 2, 2)).conj() * 2j,
    "a size that is given": lambda x: x.repeat_interleave(x.long(), output_size=10),
    "half precision norm": lambda x: F.layer_norm(x.bfloat16(), [4]),
    "attention": lambda x: F.scaled_dot_product_attention(*[x.view(1, 1, 2, 2)] * 3, is_causal=True),
    "random": lambda x: F.dropout(torch.rand_like(x)) + torch.multinomial(x, 4),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_replays_equal_eager_runs(x, program):
    with torch.inference_mode():
        graph, y = capture(lambda: PROGRAMS[program](x))
    x.copy_(x.flip(0))
    torch.manual_seed(0)
    expected = [PROGRAMS[program](x) for _ in range(2)]
    torch.manual_seed(0)
    for each in expected:
        graph.replay()
        assert torch.equal(y, each)


def test_a_whole_training_step_is_captured(torch_npu):
    def make():
        torch.manual_seed(0)
        layers = torch.nn.Conv1d(2, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.AdaptiveMaxPool1d(4), torch.nn.Dropout()
        model, data = torch.nn.Sequential(*layers).npu(), torch.randn(3, 2, 8, device="npu")
        optimizer = torch.optim.Adam(model.parameters(), 0.1, capturable=True)

        def step():
            optimizer.zero_grad()
            hidden = checkpoint(model, data, use_reentrant=False)
            torch_npu.npu_swiglu(hidden).square().mean().backward()
            optimizer.step()

        step()
        return model, step

    eager, step = make()
    step(), step()
    graphed, step = make()
    graph, _ = capture(step)
    graph.replay(), graph.replay()
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), rtol=0, atol=0)


def test_graphed_callables_train_like_the_originals(x):
    eager, graphed = torch.nn.Linear(4, 3).npu(), torch.nn.Linear(4, 3).npu()
    graphed.load_state_dict(eager.state_dict())
    samples = (torch.zeros_like(x),), (torch.zeros(3, device="npu", requires_grad=True),)
    _, tanh = torch.npu.make_graphed_callables((graphed, torch.tanh), samples)
    for data in (x, -x):
        eager.zero_grad(), graphed.zero_grad()
        eager(data).tanh().sum().backward()
        tanh(graphed(data)).sum().backward()
        torch.testing.assert_close(graphed.weight.grad, eager.weight.grad)
    with pytest.raises(RuntimeError, match="twice the new gradient"):
        graphed(x).sum().backward()


def test_a_graph_reuses_its_temporaries_and_keeps_them_until_it_is_reset():
    def work():
        y = x
        for _ in range(20):
            y = y + 1
        return y, torch.empty_like(y)

    gc.collect()
    with torch.npu.device(4):
        x = torch.zeros(1024, device="npu")
        graph, (y, unwritten) = capture(work, stream=torch.npu.Stream())
        graph.replay()
        assert y.eq(20).all() and unwritten.isnan().all()
        del y, unwritten
        torch.npu.empty_cache()
        assert (torch.npu.memory_allocated(), torch.npu.memory_reserved()) == (4096, 3 * 4096)
        graph.reset()
        torch.npu.empty_cache()
        assert torch.npu.memory_reserved() == 4096


def test_copies_with_pinned_memory_are_repeated(x):
    source, target = torch.zeros(4).pin_memory(), torch.zeros(4).pin_memory()
    graph, _ = capture(lambda: target.copy_(source.to("npu", non_blocking=True) + x, non_blocking=True))
    source.fill_(10)
    graph.replay()
    torch.npu.synchronize()
    assert target.tolist() == [11, 12, 13, 14]
    torch.npu.host_empty_cache()
    before = torch.npu.host_memory_stats()
    source = None
    torch.npu.host_empty_cache()
    after = torch.npu.host_memory_stats()
    assert after["active_requests.current"] == before["active_requests.current"] - 1
    assert after["allocations.current"] == before["allocations.current"]  # The graph still reads it.


def forked(x, joins=True):
    main, side = torch.npu.current_stream(), torch.npu.Stream()
    side.wait_stream(main)
    with torch.npu.stream(side):
        x.mul_(2)
    if joins:
        main.wait_stream(side)


def test_a_stream_is_captured_only_once_it_has_joined(x):
    def work():
        with torch.npu.stream(torch.npu.Stream()):
            x.add_(1)
        forked(x)

    graph, _ = capture(work)
    assert x.tolist() == [2, 3, 4, 5]
    graph.replay()
    assert x.tolist() == [4, 6, 8, 10]


def on_other_stream(x):
    with torch.npu.stream(torch.npu.Stream()):
        x.cpu()


REFUSED = {
    "item": (lambda x: x[0].item(), "makes the host wait"),
    "cpu": (lambda x: x.cpu(), "blocking copy from npu:0 to cpu"),
    "pageable": (lambda x: torch.ones(2).to("npu", non_blocking=True), "blocking copy from cpu"),
    "nonzero": (lambda x: x.nonzero(), "aten::nonzero"),
    "mask": (lambda x: x[x > 0], "makes the host wait"),
    "print": (repr, "makes the host wait"),
    "read on another stream": (on_other_stream, "even on another stream"),
    "synchronize": (lambda x: torch.npu.synchronize(), "cannot synchronize or query npu:0"),
    "stream": (lambda x: torch.npu.current_stream().query(), "cannot synchronize or query stream"),
    "event": (lambda x: torch.npu.current_stream().record_event().synchronize(), "an event that the capture"),
    "unjoined": (lambda x: forked(x, joins=False), "not joined"),
    "outside wait": (lambda x: torch.npu.current_stream().wait_stream(torch.npu.Stream()), "outside its capture"),
    "nested": (lambda x: torch.npu.NPUGraph().capture_begin(), "cannot be nested"),
    "open group": (lambda x: torch.npu.graph_task_group_begin(torch.npu.current_stream()), "open task group"),
    "seed": (lambda x: torch.npu.manual_seed(torch.npu.initial_seed() ^ 1), "same as the original seed"),
    "bad arguments": (lambda x: x + x[:3], "must match the size"),
}


@pytest.mark.parametrize("attempt", REFUSED)
def test_a_capture_refuses_what_a_chip_refuses_and_leaves_no_graph(x, attempt):
    (work, message), graph = REFUSED[attempt], torch.npu.NPUGraph()
    with pytest.raises(RuntimeError, match=message), torch.npu.graph(graph):
        work(x)
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()
    assert torch.npu.current_stream() == torch.npu.default_stream() and x.tolist() == [1, 2, 3, 4]


def test_a_capture_needs_a_side_stream_and_an_empty_graph(x):
    with pytest.raises(RuntimeError, match="non-default stream"):
        torch.npu.NPUGraph().capture_begin()
    graph, _ = capture(lambda: on_other_stream(x), capture_error_mode="relaxed")
    with pytest.raises(RuntimeError, match="already owns"), torch.npu.graph(graph):
        pass


def test_an_error_in_a_replay_names_its_task(x):
    index = x.long()
    graph, _ = capture(lambda: x.index_select(0, index) + 1)
    with pytest.raises(IndexError) as caught:
        graph.replay()
    assert "aten::index_select" in caught.value.__notes__[0]


@operator("graph_tests::_npu_paged_attention(Tensor x, int[] context_lens) -> Tensor")
def sum_of_first(x, context_lens):
    return x[: context_lens[0]].sum() * 2


@pytest.fixture
def attend():
    class Plugin:
        @hookimpl
        def npu_operators(self):
            return [sum_of_first]

    with plugins.registered(Plugin()):
        define_operators()
    return torch.ops.graph_tests._npu_paged_attention


def test_a_replay_and_the_work_after_it_wait_for_the_update(x, attend):
    graph, y = capture(lambda: attend(x, [1]), auto_dispatch_capture=True)
    graph.update([{"context_lens": [2]}])
    graph.replay()
    assert y.item() == 6
    graph.replay()
    later, done = y + 1, torch.npu.current_stream().record_event()
    assert not done.query()
    updater = threading.Timer(0.01, graph.update, [[{"context_lens": [3]}]])
    updater.start()
    assert later.item() == 13 and done.query()
    updater.join()


def test_a_task_group_is_replaced_by_an_update(x, monkeypatch):
    monkeypatch.setattr(streams, "_PATIENCE_SECONDS", 0)
    event, updating, y = torch.npu.ExternalEvent(), torch.npu.Stream(), torch.zeros_like(x)

    def work():
        event.wait(), event.reset()
        torch.npu.graph_task_group_begin(torch.npu.current_stream())
        torch.mul(x, 2, out=y)
        return torch.npu.graph_task_group_end(torch.npu.current_stream())

    def update(*factors):
        with torch.npu.stream(updating):
            torch.npu.graph_task_update_begin(updating, group)
            for factor in factors:
                torch.mul(x, factor, out=y)
            torch.npu.graph_task_update_end(updating)

    graph, group = capture(work)
    graph.replay()
    with pytest.raises(RuntimeError, match="would never return"):
        y.tolist()
    with pytest.raises(RuntimeError, match="as many tasks"):
        update(3, 4)
    update(5)
    event.record(updating)
    assert y.tolist() == [5, 10, 15, 20]


def test_a_collective_is_repeated(x):
    gathered = torch.zeros_like(x)
    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        graph, _ = capture(lambda: (dist.all_reduce(x), dist.all_gather([gathered], x * 2)))
        assert not gathered.any()
        graph.replay()
    finally:
        dist.destroy_process_group()
    assert gathered.tolist() == [2, 4, 6, 8]
