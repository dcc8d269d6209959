"""Triton's blocks are shown under their names, and its NaNs are traced, with nothing in the debugger that knows it."""

import math

import pytest
import torch

import npu_triton.standin as triton
import npu_triton.standin.language as tl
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
