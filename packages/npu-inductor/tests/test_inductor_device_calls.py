"""Calls of `torch.npu` inside a function that is compiled as one graph."""

import pytest
import torch


def whole(function, backend="eager"):
    return torch.compile(function, fullgraph=True, backend=backend)


def test_queries_are_constants_that_follow_the_current_device():
    def function():
        facts = torch.npu.device_count(), torch.npu.is_available(), torch.npu.get_device_name()
        cores = torch.npu.get_device_properties(0).vector_core_num
        return facts, torch.full((2,), cores, device=torch.npu.current_device())

    compiled = whole(function)
    for index in (0, 1, 0):
        with torch.npu.device(index):
            (facts, found), (expected_facts, expected) = compiled(), function()
        assert facts == expected_facts
        torch.testing.assert_close(found, expected)


def test_a_device_block_places_what_is_made_inside_it():
    def function(x):
        with torch.npu.device(1):
            inside = torch.ones(3, device="npu") + x.to("npu"), x.npu(), torch.npu.current_device()
        return *inside, torch.ones(3, device="npu") + x.npu()

    x = torch.arange(3.0)
    torch.testing.assert_close(whole(function, "inductor")(x), function(x))
    assert torch.npu.current_device() == 0


@pytest.mark.parametrize("backend", ["inductor", "npugraph_ex"])
def test_streams_and_events_are_made_for_each_call(backend):
    def function(x):
        main, side, done = torch.npu.current_stream(), torch.npu.Stream(), torch.npu.Event(True)
        assert isinstance(main, torch.npu.Stream)
        assert isinstance(done, torch.npu.Event)
        side.wait_stream(main)
        with torch.npu.stream(side):
            y, inside = x * 2, torch.npu.current_stream()
            done.record()
        main.wait_event(done)
        torch.npu.synchronize()
        return y + 1, main, side, inside, done

    compiled, outer = whole(function, backend), torch.npu.Stream()
    *_, first_done = compiled(torch.ones(3, device="npu"))
    with torch.npu.stream(outer):
        y, main, side, inside, done = compiled(torch.ones(3, device="npu"))
    assert y.tolist() == [3, 3, 3]
    assert main.npu_stream == outer.npu_stream != side.npu_stream == inside.npu_stream
    assert first_done.elapsed_time(done) > 0


def test_synchronize_waits_at_each_call(monkeypatch):
    waits = []
    monkeypatch.setattr(torch.accelerator, "synchronize", waits.append)

    def function(x):
        y = x + 1
        torch.npu.synchronize(1)
        return y * 2

    assert whole(function, "inductor")(torch.ones(3, device="npu")).tolist() == [4, 4, 4]
    assert waits == [torch.device("npu:1")]


def test_autocast_blocks_and_decorators():
    @torch.npu.amp.autocast(dtype=torch.bfloat16)
    def decorated(x):
        return x @ x

    def function(x):
        with torch.npu.amp.autocast():
            half, is_on = x @ x, torch.npu.is_autocast_enabled()
            with torch.npu.amp.autocast(False):
                full = x @ x
        with torch.autocast("npu", torch.bfloat16):
            return half, is_on, full, decorated(x), x @ x

    x = torch.eye(2, device="npu")
    torch.testing.assert_close(whole(function, "aot_eager")(x), function(x))


def test_a_bare_npu_is_the_device_that_is_current_at_each_call():
    compiled = whole(lambda x: (torch.ones(3, device="npu"), x.to("npu"), x.npu()), "aot_eager")
    for index in (0, 1, 0):
        with torch.npu.device(index):
            assert [tensor.device.index for tensor in compiled(torch.ones(3))] == [index] * 3
