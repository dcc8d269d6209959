"""Triton kernels inside functions that `torch.compile` compiles."""

import pytest
import torch

import npu_triton.standin as triton
import npu_triton.standin.language as tl
from npu_core import device


@triton.jit
def scale(x, out, count, factor, BLOCK: tl.constexpr, bias=None):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + index, mask=index < count) * factor
    tl.store(out + index, value if bias is None else value + tl.load(bias), mask=index < count)


tuned = triton.autotune([triton.Config({"BLOCK": 1 << 20}), triton.Config({"BLOCK": 64})], key=["count"])(scale)
guessed = triton.heuristics({"BLOCK": lambda args: 32 if args["count"] < 1000 else 256})(scale)


@pytest.fixture(autouse=True)
def fresh():
    device.ensure_device()
    torch.compiler.reset()


@pytest.mark.parametrize(("kernel", "keywords"), [(scale, {"BLOCK": 128}), (tuned, {}), (guessed, {})])
def test_a_launch_is_part_of_the_graph_at_any_size(kernel, keywords):
    def function(x, bias):
        y = x + 1
        out = torch.empty_like(y)
        kernel[lambda meta: (triton.cdiv(y.numel(), meta["BLOCK"]),)](y, out, y.numel(), 0.5, bias=bias, **keywords)
        return out * y

    compiled, bias = torch.compile(function, fullgraph=True, dynamic=True), torch.tensor([3.0]).npu()
    for count in (100, 777):
        x = torch.randn(count)
        torch.testing.assert_close(compiled(x.npu(), bias).cpu(), ((x + 1) * 0.5 + 3) * (x + 1))


def test_a_write_to_a_view_is_ordered_among_the_graphs_reads():
    @torch.compile(fullgraph=True)
    def function(x):
        before = x * 1
        scale[(1,)](x[8:], x[8:], 8, 2.0, BLOCK=8)
        return before, x + 1

    x = torch.arange(16.0).npu()
    before, after = function(x)
    expected = [*range(8), *range(16, 32, 2)]
    assert (before.tolist(), x.tolist(), (after - 1).tolist()) == ([*range(16)], expected, expected)


def test_a_function_with_kernels_has_its_gradient_compiled():
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(x):
            out = torch.empty_like(x)
            scale[(1,)](x, out, x.numel(), 3.0, BLOCK=64)
            return out

        @staticmethod
        def setup_context(*_):
            pass

        @staticmethod
        def backward(_, gradient):
            return Triple.forward(gradient.contiguous())

    x = torch.arange(50.0).npu().requires_grad_()
    torch.compile(lambda x: (Triple.apply(x) * x).sum(), fullgraph=True)(x).backward()
    assert x.grad.tolist() == [6.0 * n for n in range(50)]


@triton.jit
def copy_after_write(written, read):
    index = tl.arange(0, 8)
    tl.store(written + index, 7.0)
    tl.debug_barrier()
    tl.store(written + 8 + index, tl.load(read + index) + 1)


@pytest.mark.parametrize("alias", [lambda y: y.view(2, 8), lambda y: y.detach()])
def test_arguments_that_share_memory_still_do_in_a_graph(alias):
    @torch.compile(fullgraph=True)
    def function(x):
        y = x * 2
        copy_after_write[(1,)](y, alias(y))
        return y + 1

    assert function(torch.zeros(16).npu()).tolist() == [8] * 8 + [9] * 8


def test_a_kernel_works_in_place_on_a_value_that_was_read_before_at_any_size():
    @torch.compile(fullgraph=True, dynamic=True)
    def function(x):
        y = x * 2
        before = y + 1
        scale[(1,)](y, y, x.numel(), 3.0, BLOCK=64)
        scale[(1,)](y, x, x.numel(), 2.0, BLOCK=64)
        return y + before + x

    assert function(torch.arange(40.0).npu()).tolist() == [20 * n + 1 for n in range(40)]


def test_an_autotuner_clears_its_arguments_in_a_compiled_function_too():
    @triton.autotune([triton.Config({"BLOCK": 8}), triton.Config({"BLOCK": 16})], key=[], reset_to_zero=["total"])
    @triton.jit
    def count(total, BLOCK: tl.constexpr):
        tl.store(total, tl.load(total) + BLOCK)

    def function(total):
        count[(1,)](total)
        return total * 2

    assert torch.compile(function)(torch.full([1], 100.0).npu()).tolist() == [16]
