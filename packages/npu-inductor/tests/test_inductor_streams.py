"""Streams inside compiled functions."""

import contextlib

import pytest
import torch
from torch._inductor.codegen.wrapper import PythonWrapperCodegen

import npu_inductor

streams_seen = []


@torch.library.custom_op("streams_test::note", mutates_args=())
def note(x: torch.Tensor) -> torch.Tensor:
    streams_seen.append(torch.npu.current_stream().stream_id)
    if x[0] < 0:
        raise ValueError("negative")
    return x.clone()


note.register_fake(torch.empty_like)
note.register_autograd(lambda ctx, gradient: gradient)

ENTRIES = {
    "function": lambda stream: torch.npu.stream(stream),
    "stream": lambda stream: stream,
    "class": lambda stream: torch.npu.StreamContext(stream),
}
each_entry = pytest.mark.parametrize("enter", ENTRIES.values(), ids=ENTRIES)


def observe(function, *args):
    """The result, the stream of each `note`, and the current stream afterwards."""
    streams_seen.clear()
    try:
        result = function(*args).tolist()
    except ValueError as error:
        result = str(error).splitlines()[0]
    return result, list(streams_seen), torch.npu.current_stream().stream_id


def agree(function, *calls, **options):
    compiled = torch.compile(function, **options)
    for args in calls:
        assert observe(compiled, *args) == observe(function, *args)
        assert torch.npu.current_stream() == torch.npu.default_stream()


def ones():
    return torch.ones(3, device="npu")


@pytest.mark.parametrize("name", ["function", "stream"])
def test_a_block_is_compiled_and_runs_on_the_stream_of_each_call(name):
    enter = ENTRIES[name]

    def function(x, outer, inner):
        x = note(x)
        with enter(outer):
            x = note(x * 2)
            with enter(inner):
                x = note(x)
            x = note(x)
        return note(x * 2)

    first, second = torch.npu.Stream(), torch.npu.Stream()
    with npu_inductor.recording() as statistics:
        agree(function, (ones(), first, second), (ones(), second, first), (-ones(), first, second), fullgraph=True)
    if not hasattr(PythonWrapperCodegen, "codegen_cuda_stream_enter"):
        pytest.skip("this torch's Inductor has no streams, so the graph ran eagerly")
    assert statistics.kernels


@each_entry
def test_a_block_may_end_the_function(enter):
    def function(x, side):
        with enter(side):
            return note(x)

    agree(function, (ones(), torch.npu.Stream()), (-ones(), torch.npu.Stream()))


@each_entry
def test_the_stream_lasts_across_a_graph_break(enter):
    def function(x, side):
        with enter(side):
            x = note(x)
            torch._dynamo.graph_break()
            x = note(x)
        return note(x)

    agree(function, (ones(), torch.npu.Stream()), (-ones(), torch.npu.Stream()))


@each_entry
def test_an_exception_restores_the_stream(enter):
    def function(x, side, is_caught):
        with contextlib.suppress(ValueError if is_caught else KeyError), enter(side):
            x = note(x)
            raise ValueError("raised")
        return note(x)

    agree(function, (ones(), torch.npu.Stream(), True), (ones(), torch.npu.Stream(), False))


def test_no_stream_changes_nothing():
    def function(x):
        with torch.npu.stream(None):
            return note(x)

    agree(function, (ones(),), fullgraph=True)


def test_set_stream_acts_at_each_call():
    def function(x, side):
        before = torch.npu.current_stream()
        torch.npu.set_stream(side)
        x = note(x)
        torch.npu.set_stream(before)
        return note(x)

    agree(function, (ones(), torch.npu.Stream()), (ones(), torch.npu.Stream()))


def test_streams_wait_for_each_other():
    def function(x, side):
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            x = note(x * 2)
            done = side.record_event()
        done.wait()
        torch.npu.current_stream().wait_stream(side)
        return note(x)

    agree(function, (ones(), torch.npu.Stream()), (ones(), torch.npu.Stream()))


def test_gradients_pass_through_a_block_after_other_compiled_calls():
    def function(x, side):
        with torch.npu.stream(side):
            y = note(x * x)
        return y.sum()

    x, side = ones().requires_grad_(), torch.npu.Stream()
    streams_seen.clear()
    loss = torch.compile(function)(x, side)
    assert streams_seen == [side.stream_id]
    torch.compile(lambda x: note(x))(ones())
    loss.backward()
    assert x.grad.tolist() == [2, 2, 2]
