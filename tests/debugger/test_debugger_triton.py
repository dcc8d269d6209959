"""Triton's blocks are shown under their names, and its NaNs are traced, with nothing in the debugger that knows it."""

import math

import pytest
import torch

import npu_triton.standin as triton
import npu_triton.standin.language as tl
from npu_core import ir, pipeline
from npu_debug.debugger import NonFiniteError, record


@triton.jit
def shares(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * width + cols, mask=cols < width, other=float("-inf"))
    x = tl.exp(x)
    total = tl.sum(x, axis=0)
    tl.store(out_ptr + row * width + cols, x / total, mask=cols < width)


def launch(x):
    shares[(len(x),)](x.npu(), out := torch.empty_like(x).npu(), x.shape[1], BLOCK=16)
    return out.cpu()


def test_a_name_that_is_assigned_again_shows_each_of_its_values(type_in, line, monkeypatch):
    monkeypatch.setenv("NPU_BREAK", f"{__file__}:{line('tl.exp(')}, row == 2")
    seen = type_in("seen.extend((cols, x))", "next", "next", "seen.extend((x, total, BLOCK))", "continue")
    x = torch.randn(3, 10)
    with record(line("tl.sum(")) as recording:
        torch.testing.assert_close(launch(x), x.softmax(1))
    cols, loaded, grown, total, block = seen
    padded = torch.nn.functional.pad(x[2], (0, 6), value=-math.inf)
    assert (cols.tolist(), block) == (list(range(16)), 16)
    assert torch.equal(loaded, padded)
    torch.testing.assert_close((grown, float(total)), (padded.exp(), float(x[2].exp().sum())), rtol=1e-5, atol=1e-5)
    assert recording.compare(lambda at: {"total": float(x[at["row"]].exp().sum())}, rtol=1e-5).compared == 3


def test_an_overflow_is_traced_past_the_masks_infinities(line, monkeypatch):
    monkeypatch.setenv("NPU_TRAP_NAN", "1")
    x = torch.zeros(3, 10)
    x[1, 4] = 100.0
    with pytest.raises(NonFiniteError, match=r"`exp` makes the float32 inf .* = 100\. .* out_ptr\[1, ") as caught:
        launch(x)
    assert caught.value.diagnostic.location.line == line("tl.exp(")


@triton.jit
def product(a_ptr, b_ptr, out_ptr, depth, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    offsets = index[:, None] * BLOCK + index[None, :]
    a_ptrs, b_ptrs, sums = a_ptr + offsets, b_ptr + offsets, tl.zeros((BLOCK, BLOCK), tl.float32)
    for step in range(depth):
        a, b = tl.load(a_ptrs + step * BLOCK * BLOCK), tl.load(b_ptrs + step * BLOCK * BLOCK)
        part = tl.dot(a, b)
        sums += part
    tl.store(out_ptr + offsets, sums)


def test_a_product_whose_named_blocks_outgrow_ub_is_recorded_once_and_launched_as_ever(line, monkeypatch):
    built, build = [], pipeline.build_once
    monkeypatch.setattr(pipeline, "build_once", lambda *args: built.append(build(*args)) or built[-1])
    a, b = torch.randn(2, 2, 128, 128).half()
    args = a.npu(), b.npu(), torch.empty(128, 128).npu(), 2
    product.warmup(*args, BLOCK=128)
    with record(line("sums += ")) as recording:
        product[(1,)](*args, BLOCK=128)

    def reference(at):
        step, parts, offsets = at["step"], a.float() @ b.float(), torch.arange(128 * 128).view(128, 128)
        return {"a": a[step], "part": parts[step], "sums": parts.cumsum(0)[step], "a_ptrs": offsets}

    verdict = recording.compare(reference, rtol=1e-4, atol=1e-4)
    assert verdict.ok and verdict.compared == 2, verdict
    plain, watched = ([call.op for call in ir.calls(one.artifact.kernel.body)] for one in built)
    assert watched == plain
