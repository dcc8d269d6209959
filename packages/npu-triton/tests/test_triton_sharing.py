"""Memory that a kernel reaches in more than one way: by two arguments, from both kinds of core, or by a wrapper."""

import types

import pytest
import torch

import npu_triton.standin as triton
import npu_triton.standin.language as tl
from npu_triton.errors import BadLaunchError


@triton.jit
def square():
    return tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]


def test_a_product_sees_a_store_through_another_argument():
    @triton.jit
    def kernel(x, y, out):
        before = tl.load(x + square())
        tl.store(y + square(), 2.0)
        tl.debug_barrier()
        tl.store(out + square(), tl.dot(before, tl.load(x + square())))

    x, y, out = (torch.ones(256, device="npu") for _ in range(3))
    kernel[(1,)](x, y, out)
    assert out.tolist() == [16] * 256
    kernel[(1,)](x, x, out)
    assert out.tolist() == [32] * 256


def test_a_reduction_decides_on_a_store_that_a_product_reads():
    @triton.jit
    def kernel(x, out):
        if tl.sum(tl.load(out + square())) > 0:
            tl.store(x + square(), 2.0)
        tl.store(out + square(), tl.dot(tl.load(x + square()), tl.load(x + square())))

    x, out = torch.ones(256, device="npu"), torch.zeros(256, device="npu")
    for expected in (16, 64):
        kernel[(1,)](x, out)
        assert out.tolist() == [expected] * 256


def test_a_product_starts_where_a_loop_of_reductions_says():
    @triton.jit
    def kernel(x, steps, out, count):
        start = 0
        for _ in range(count):
            start += tl.max(tl.load(steps + start + tl.arange(0, 8)))
        tl.store(out + square(), tl.dot(tl.load(x + start + square()), tl.full([16, 16], 1, tl.float32)))

    x, out = torch.arange(512.0), torch.zeros(16, 16, device="npu")
    kernel[(1,)](x.npu(), torch.arange(64, dtype=torch.int32).npu(), out, 3)
    assert torch.equal(out.cpu(), x[49:305].view(16, 16) @ torch.ones(16, 16))


def test_a_branch_with_only_vector_work_steers_a_later_product():
    @triton.jit
    def kernel(x, out, count):
        turns, total = 0, tl.load(x + square())
        if count > 1:
            total, turns = total * 2, count
        for _ in range(turns):
            total = tl.dot(total, tl.load(x + square())) - 1
        tl.store(out + square(), total)

    x, out = torch.ones(256, device="npu"), torch.zeros(256, device="npu")
    kernel[(1,)](x, out, 2)
    assert out.tolist() == [495] * 256


@triton.jit
def strided(x, out, stride):
    tl.store(out + tl.arange(0, 4), tl.load(x + tl.arange(0, 4) * stride))


@pytest.mark.parametrize("holds_the_tensor", [True, False])
def test_an_object_with_an_address_and_a_dtype_is_a_pointer(holds_the_tensor):
    x, out = torch.arange(8.0).npu(), torch.zeros(4, dtype=torch.int32, device="npu")
    last = types.SimpleNamespace(data_ptr=x[7:].data_ptr, dtype=torch.int32, base=x if holds_the_tensor else None)
    strided[(1,)](last, out, -2)
    assert out.cpu().view(torch.float32).tolist() == [7, 5, 3, 1]


def test_an_address_on_the_host_is_refused(refusal):
    x = torch.zeros(4)
    wrapper = types.SimpleNamespace(data_ptr=x.data_ptr, dtype=x.dtype, base=x)
    assert "`data_ptr()` of `x`" in refusal(BadLaunchError, strided, wrapper, x.npu(), 1)[0]
